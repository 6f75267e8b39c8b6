package simulate

import (
	"compress/gzip"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ebb-serving/ebb/pkg/cli/simulate/trace"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// stock is what a revision with this hard limit and no annotation gets.
func stock(concurrency int, start time.Duration) Setting {
	s := setting(concurrency, 0, 0)
	s.Start, s.Timeout = start, time.Hour
	s.Policy.Backlog, s.Policy.Grace = policy.Drain, 30*time.Second
	s.Policy.Capacity, s.Policy.Target = float64(concurrency), 0.7*float64(concurrency)
	return s
}

func counting(s Setting) Setting {
	s.Policy.Backlog = policy.CountEach
	return s
}

// every returns n requests, a gap apart from a first moment.
func every(from, gap time.Duration, n int, takes time.Duration) (requests []trace.Request) {
	for i := range n {
		requests = append(requests, trace.Request{At: from + time.Duration(i)*gap, Takes: takes})
	}
	return requests
}

func TestABacklogGetsThePodsThatClearIt(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	for rule, tt := range map[string]struct {
		requests   []trace.Request
		setting    Setting
		pods, wait float64 // at most
	}{
		"brief requests that came at once": {every(0, 0, 100, 100*ms), stock(2, 40*s), 8, 45},
		"and again after a sleep":          {slices.Concat(every(0, 0, 100, 100*ms), every(time.Hour, 0, 100, 100*ms)), stock(2, 40*s), 8, 46},
		"a light, steady rate":             {every(0, 500*ms, 1200, s), stock(1, 60*s), 16, 60},
		"a start of ten seconds":           {every(0, 0, 100, 100*ms), stock(2, 10*s), 8, 15},
		"a start of five minutes":          {every(0, 500*ms, 2400, s), stock(1, 300*s), 16, 300},
		"a rate that grows tenfold":        {slices.Concat(every(0, 500*ms, 600, s), every(300*s, 50*ms, 6000, s)), stock(1, 30*s), 90, 31},
	} {
		got, before := Run(tt.requests, tt.setting), Run(tt.requests, counting(tt.setting))
		if float64(got.MostPods) > tt.pods || got.WaitMax > tt.wait || float64(before.MostPods) < 4*tt.pods {
			t.Errorf("%s: %d pods and a wait of %.1f s, want at most %g and %g; counting each request gives %d pods",
				rule, got.MostPods, got.WaitMax, tt.pods, tt.wait, before.MostPods)
		}
	}
}

func TestLongJobsStillGetAPodEach(t *testing.T) {
	jobs := every(time.Hour, 0, 50, 30*time.Minute)
	for _, start := range []time.Duration{6 * time.Second, 10 * time.Second, 40 * time.Second, 3 * time.Minute} {
		// After brief requests there is one pod, and one long request may be an exception.
		for starts, requests := range map[float64][]trace.Request{2: jobs, 3: slices.Concat(every(0, 0, 100, 100*time.Millisecond), jobs)} {
			s := stock(1, start)
			got, before := Run(requests, s), Run(requests, counting(s))
			if late := got.WaitMax - before.WaitMax; late > starts*start.Seconds()+10 || got.MostPods < len(jobs) || got.MostPods > before.MostPods {
				t.Errorf("%d requests with a start of %v: %d pods, the last %.0f s later than the %d of counting each",
					len(requests), start, got.MostPods, late, before.MostPods)
			}
		}
	}
}

func TestOneLongRequestSaysNothingOfABacklog(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	for rule, tt := range map[string]struct {
		requests    []trace.Request
		concurrency int
	}{
		"among brief ones":     {slices.Concat(every(0, 100*ms, 3000, 10*ms), every(300*s, 0, 1, 60*s), every(300*s, 100*ms, 3000, 10*ms)), 1},
		"beside a burst":       {slices.Concat(every(0, 0, 1, time.Hour), every(1800*s, 0, 100, 100*ms)), 2},
		"as the only one seen": {slices.Concat(every(0, 0, 1, 60*s), every(time.Hour, 0, 100, 100*ms)), 2},
	} {
		if got := Run(tt.requests, stock(tt.concurrency, 40*s)); got.MostPods > 8 {
			t.Errorf("%s, it brings %d pods", rule, got.MostPods)
		}
	}
}

func TestRecurringBurstsDoNotStartPodsInVain(t *testing.T) {
	var requests []trace.Request
	for at := time.Duration(0); at < time.Hour; at += time.Minute {
		requests = append(requests, every(at, 0, 40, 2*time.Second)...)
	}
	s := stock(1, time.Minute)
	s.Policy.ScaleDownDelay = 15 * time.Minute
	if got := Run(requests, s); got.PodStarts > 30 || got.WaitP50 > 6 {
		t.Errorf("%d pods were started, and the median wait is %.1f s", got.PodStarts, got.WaitP50)
	}
}

func TestQuickStartersCountEachWaitingRequest(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 1))
		requests, _ := randomTrace(rng, 500)
		s := stock(1+rng.IntN(4), time.Duration(rng.IntN(6))*time.Second)
		if diff := cmp.Diff(Run(requests, counting(s)), Run(requests, s)); diff != "" {
			t.Fatalf("seed %d, with a start of %v (-counting +draining):\n%s", seed, s.Start, diff)
		}
	}
}

func TestTheAzureCodeTrace(t *testing.T) {
	file, err := os.Open("testdata/AzureLLMInferenceTrace_code.csv.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	azure, err := trace.Read(text, trace.Options{PerGeneratedToken: 25 * time.Millisecond, PerContextToken: 200 * time.Microsecond})
	if err != nil {
		t.Fatal(err)
	}
	if r := Run(azure.Requests, stock(4, 30*time.Second)); r.Requests != 8819 || r.MostPods > 60 || r.PodSeconds > 31_000 || r.WaitP99 > 33 {
		t.Errorf("%d requests took %d pods and %.0f pod-seconds, with a p99 wait of %.1f s", r.Requests, r.MostPods, r.PodSeconds, r.WaitP99)
	}
}

// secondPod returns when a revision with one pod and no hard limit asks for another.
func secondPod(metric policy.Metric, requests []trace.Request) time.Duration {
	s := setting(0, 1, 0)
	s.Policy.Metric, s.Policy.Target = metric, 20
	if metric == policy.Concurrency {
		s.Policy.Target *= requests[0].Takes.Seconds()
	}
	for c := newCluster([]trace.Service{{Requests: requests}}, s, Cluster{}); c.unanswered > 0; c.advance() {
		if len(c.revisions[0].pods) > 1 {
			return c.now
		}
	}
	return never
}

func TestRPSReactsAsFastAsConcurrency(t *testing.T) {
	const ms = time.Millisecond
	calm := every(0, 100*ms, 600, 50*ms)
	for _, offset := range []time.Duration{0, 300 * ms, 700 * ms} {
		jump := time.Minute + offset
		requests := slices.Concat(calm, every(jump, 2*ms, 2000, 50*ms))
		if rps, concurrency := secondPod(policy.RPS, requests), secondPod(policy.Concurrency, requests); rps > concurrency+50*ms || rps > jump+300*ms {
			t.Errorf("a jump at %v asks for a pod at %v by rps, and at %v by concurrency", jump, rps, concurrency)
		}
	}
	// A sixth of these is no more than one pod's load.
	if at := secondPod(policy.RPS, slices.Concat(calm, every(time.Minute, 0, 50, 50*ms), every(62*time.Second, 0, 1, ms))); at != never {
		t.Errorf("50 requests at once were taken for a rate, and asked for a pod at %v", at)
	}
}
