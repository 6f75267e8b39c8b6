//go:build e2e

package rollout

import (
	"context"
	"strings"
	"testing"
	"time"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/sample"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

type scenario struct {
	name string
	// usual is the limit that it runs under without -every-limit, if any.
	usual limit
	setup setup
	play  func(*trial)
}

var scenarios = []scenario{
	{"four in four", quota, setup{strategy: resourceUtil, slots: 4, pods: 4}, func(tr *trial) {
		tr.update(version("2"))
		tr.completes(2, 4)
		tr.end(4, 3)
	}},
	{"four in five", device, setup{strategy: availability, slots: 5, pods: 4}, func(tr *trial) {
		tr.update(version("2"))
		tr.completes(2, 4)
		tr.end(5, 4)
	}},
	{"one slot", claim, setup{strategy: resourceUtil, slots: 1, pods: 1}, swap},
	{"one slot, crash", device, setup{strategy: resourceUtil, slots: 1, pods: 1}, func(tr *trial) {
		tr.update(startsIn("5s"), broken(sample.Crash))
		tr.rests(2, "False RevisionRolloutFailed", "Rolled back to "+revision(1), "exited with code 1")
		tr.census.stop() // A trial pod is to come.
		tr.await("False RevisionFailed", "exited with code 1")
		tr.settlesOn(1, 1)
		tr.end(1, 0)
	}},
	{"200, growth", "", setup{strategy: availability, slots: 2, pods: 1}, func(tr *trial) {
		tr.update(size(2))
		tr.completes(2, 2)
		tr.end(3, 1)
	}},
	{"202, two updates", "", setup{strategy: resourceUtil, slots: 2, pods: 1}, func(tr *trial) {
		tr.update(size(2), startsIn("10s"))
		time.Sleep(3 * time.Second)
		tr.update(size(1))
		tr.completes(3, 1)
		tr.end(2, 0)
	}},
	{"203, beyond room", quota, setup{strategy: resourceUtil, slots: 1, pods: 1}, func(tr *trial) {
		tr.update(size(2))
		tr.await("Unknown WaitingForCapacity", "1 of 2 pods ready and 100%", tr.words())
		tr.answeredBy(2)
		tr.set(tr, 2)
		tr.completes(2, 2)
		tr.end(2, 0)
	}},
	{"203, availability", claimQuota, setup{strategy: availability, slots: 1, pods: 1}, func(tr *trial) {
		tr.update(size(2))
		tr.await("Unknown WaitingForCapacity", "0 of 2 pods ready", tr.words())
		tr.answeredBy(1)
		if _, err := tr.cluster.Kubectl(tr.Context(), "", "annotate", "-n", tr.ns.Name, "revision", revision(2), "ebb.dev/when-full=swap"); err != nil {
			tr.Fatal(err)
		}
		tr.answeredBy(2)
		tr.set(tr, 2)
		tr.completes(2, 2)
		tr.end(2, 0)
	}},
	{"three updates", device, setup{strategy: resourceUtil, slots: 3, pods: 3}, func(tr *trial) {
		tr.update(version("2"))
		time.Sleep(2500 * time.Millisecond)
		tr.update(broken(sample.Crash))
		time.Sleep(2500 * time.Millisecond)
		tr.update(broken(""), version("4"))
		tr.completes(4, 3)
		tr.end(3, 1)
	}},
	{"back to the old", "", setup{strategy: resourceUtil, slots: 3, pods: 3}, func(tr *trial) {
		tr.update(version("2"))
		tr.answeredBy(2)
		tr.update(version("1"))
		tr.completes(3, 3)
		tr.end(3, 1)
	}},
	{"a slot is taken", device, setup{strategy: resourceUtil, slots: 4, pods: 4}, func(tr *trial) {
		leave := tr.queueRival(tr, 4)
		tr.update(version("2"))
		tr.await("Unknown WaitingForCapacity", "another workload", tr.words())
		tr.ns.WaitForPods(revision(1), 3)
		kube.Consistently(tr, 5*time.Second, "no further pod to leave", tr.ns.HasPods(revision(1), 3))
		leave()
		tr.completes(2, 4)
		tr.end(4, 3)
	}},
	{"pause and abort", "", setup{strategy: availability, slots: 4, pods: 3}, func(tr *trial) {
		tr.update(version("2"), startsIn("3s"))
		tr.await("Unknown RolloutInProgress", "to become ready")
		tr.update(onService("ebb.dev/pause-rollout", "true"))
		tr.await("Unknown RolloutPaused", "1 of 3 pods ready")
		tr.ns.WaitForPods(revision(1), 2)
		tr.update(onService("ebb.dev/abort-rollout", revision(2)))
		tr.await("False RolledBack", "aborted")
		tr.settlesOn(1, 3)
		tr.update(onService("ebb.dev/pause-rollout", "false"), func(s *servingv1.Service) { delete(s.Annotations, "ebb.dev/abort-rollout") })
		tr.completes(2, 3)
		tr.end(4, 2)
	}},
	{"no such image", "", setup{strategy: resourceUtil, slots: 1, pods: 1}, func(tr *trial) {
		repository, _, _ := strings.Cut(tr.cluster.SampleImage, "@")
		tr.update(kube.Image(repository + "@sha256:" + strings.Repeat("0", 64)))
		tr.rests(2, "Unknown WaitingForPrerequisite", revision(1)+" serves while", "not found")
		tr.settlesOn(1, 1)
		tr.end(1, 1)
	}},
	{"past the deadline", "", setup{strategy: resourceUtil, slots: 1, pods: 1}, func(tr *trial) {
		tr.update(startsIn("1h"), onTemplate("serving.knative.dev/progress-deadline", "10s"))
		tr.rests(2, "False RevisionRolloutFailed", "progress deadline")
		tr.census.stop()
		tr.settlesOn(1, 1)
		tr.end(1, 0)
	}},
	{"beside a pin", "", setup{strategy: resourceUtil, slots: 2, pods: 1}, func(tr *trial) {
		tr.update(version("2"), func(s *servingv1.Service) {
			s.Spec.Traffic = []servingv1.TrafficTarget{{RevisionName: revision(1), Percent: new(int64(50))}, {Percent: new(int64(50)), Tag: "next"}}
		})
		tr.rests(2, "True RolloutComplete")
		pinned := tr.ns.Pods(revision(1))
		tr.update(version("3"))
		tr.rests(3, "True RolloutComplete")
		tr.answeredBy(3)
		if answer, err := tr.cluster.Gateway.Call(tr.Context(), tr.ns.Host("next-"+service), 0); err != nil || answer.Revision != revision(3) {
			tr.Errorf("the floating tag answers %+v, %v", answer, err)
		}
		if now := tr.ns.Pods(revision(1)); len(now) != 1 || now[0].UID != pinned[0].UID {
			tr.Errorf("the pinned revision has lost its pod")
		}
		tr.end(2, 1)
	}},
}

func swap(tr *trial) {
	tr.update(version("2"), startsIn("5s"))
	tr.completes(2, 1)
	tr.end(1, 0)
}

func limitsOf(usual limit) []limit {
	switch {
	case *everyLimit:
		return []limit{device, quota, claim, claimQuota}
	case usual != "":
		return []limit{usual}
	}
	return nil
}

func TestUpdate(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		for _, limit := range limitsOf(s.usual) {
			t.Run(s.name+"/"+string(limit), func(t *testing.T) {
				t.Parallel()
				s.play(begin(t, limit, s.setup))
			})
		}
	}
}

func TestOneSlotThroughTraefik(t *testing.T) {
	t.Parallel()
	through := setup{resourceUtil, 1, 1, func(ns *kube.Namespace) *traffic.Client { return live.Get(t).StartTraefik(t, ns) }}
	swap(begin(t, device, through, onService("networking.knative.dev/ingress-class", live.TraefikClass)))
}

func TestErrorsRollBack(t *testing.T) {
	t.Parallel()
	tr := begin(t, quota, setup{strategy: availability, slots: 3, pods: 2})
	tr.update(broken(sample.Errors), onTemplate("ebb.dev/max-error-percent", "10"))
	tr.await("False RolledBack", "had a 5xx status")
	tr.settlesOn(1, 2)
	report := tr.load.Stop()
	if most, fewest := tr.census.extremes(); most > 3 || fewest < 2 || report.Failed == 0 {
		t.Errorf("%v; at most %d pods, at least %d ready", report, most, fewest)
	}
	kube.Consistently(t, time.Second, "the old revision's answers", func(ctx context.Context) error {
		_, err := tr.cluster.Gateway.Call(ctx, tr.ns.Host(service), 0)
		return err
	})
}

func TestComponentsDieMidway(t *testing.T) {
	for _, limit := range limitsOf("") {
		t.Run(string(limit), func(t *testing.T) {
			tr := begin(t, limit, setup{strategy: resourceUtil, slots: 4, pods: 4})
			tr.update(version("2"), startsIn("2s"))
			for i, component := range []string{"controller", "autoscaler"} {
				tr.ns.WaitForPods(revision(2), i+1)
				tr.cluster.Kill(t, component)
			}
			tr.completes(2, 4)
			tr.end(4, 3)
		})
	}
}

// BenchmarkThreeInThree sets a rollout's time against the part of it that is the pods' own.
func BenchmarkThreeInThree(b *testing.B) {
	tr := begin(b, device, setup{strategy: resourceUtil, slots: 3, pods: 3})
	generation, began := 1, time.Now()
	for b.Loop() {
		generation++
		tr.update(version(revision(generation)))
		tr.rests(generation, "True RolloutComplete")
	}
	starts, drains := tr.census.work(began)
	b.ReportMetric(starts.Seconds()/float64(b.N), "start-s/op")
	b.ReportMetric(drains.Seconds()/float64(b.N), "drain-s/op")
	b.ReportMetric(float64(b.Elapsed())/float64(starts+drains), "ratio")
	tr.end(3, 2)
}
