package simulate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/cli/simulate/trace"
)

func defaultPool() *allocator.Policy {
	return &allocator.Policy{KeepWarm: time.Hour, MinResidency: 30 * time.Second, MaxWait: 2 * time.Minute}
}

func services(requests ...[]trace.Request) (all []trace.Service) {
	for i, r := range requests {
		all = append(all, trace.Service{Name: fmt.Sprint(i), Requests: r})
	}
	return all
}

func TestTwoModelsThatAreSeldomCalledHoldBothDevices(t *testing.T) {
	const s = time.Second
	seldom := every(0, 40*s, 20, s/10)
	all := services(seldom, seldom, every(100*s, 0, 1, s/10))
	if r := (Cluster{Devices: 2, Stop: s}).Run(all, setting(0, 0, 0)); r.TimedOut != 1 || r.PodStarts != 2 {
		t.Errorf("without a pool the third model's request should time out: %+v", r)
	}
	// It waits for a stop and a start.
	r := Cluster{Devices: 2, Stop: s, Pool: defaultPool()}.Run(all, setting(0, 0, 0))
	if r.TimedOut != 0 || r.WaitMax > 6 || r.Displacements == 0 {
		t.Errorf("in a pool no request should wait for more than a few seconds: %+v", r)
	}
}

func TestAThirdModelGetsItsTurnAfterMaxWait(t *testing.T) {
	const s = time.Second
	saturated := every(0, s, 200, s)
	r := Cluster{Devices: 2, Stop: s, Pool: defaultPool()}.Run(services(saturated, saturated, every(10*s, 0, 1, s)), setting(1, 0, 1))
	// The victim finishes its request and stops, and the third model starts.
	if least := 120.0 + 1 + 2; r.WaitMax < least || r.WaitMax > least+1 {
		t.Errorf("the longest wait is %v s, want %v and at most a request more", r.WaitMax, least)
	}
}

func TestPendingPodsGetDevicesInOrder(t *testing.T) {
	const s = time.Second
	r := Cluster{Devices: 1, Stop: s}.Run(services(every(0, 0, 1, s), every(2*s, 0, 1, s), every(s, 0, 1, s)), setting(0, 0, 0))
	// Each holds the device for a start, its request, a window and a stop: about 65 s.
	if r.WaitP50 < 63 || r.WaitP50 > 68 || r.WaitMax < 127 || r.WaitMax > 134 || r.MostPods != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestAWarmPodSavesAColdStart(t *testing.T) {
	all := services(every(0, 50*time.Minute, 3, time.Second))
	for keepWarm, want := range map[time.Duration]int{time.Hour: 1, 40 * time.Minute: 3} {
		pool := defaultPool()
		pool.KeepWarm = keepWarm
		if r := (Cluster{Devices: 1, Pool: pool}).Run(all, setting(0, 0, 0)); r.ColdStarts != want {
			t.Errorf("keepWarm %v gives %d cold starts, want %d", keepWarm, r.ColdStarts, want)
		}
	}
}

func TestSharedDevicesAreNeverExceeded(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var requests [][]trace.Request
		for range 5 {
			one, _ := randomTrace(rng, 40)
			requests = append(requests, one)
		}
		s := setting(1, 0, 0)
		s.Timeout = time.Hour
		for _, pool := range []*allocator.Policy{nil, defaultPool()} {
			if r := (Cluster{Devices: 3, Pool: pool}).Run(services(requests...), s); r.Requests != 200 || r.TimedOut > 0 || r.MostPods != 3 {
				t.Fatalf("seed %d, pool %v: %+v", seed, pool, r)
			}
		}
	}
}

func TestBisect(t *testing.T) {
	for _, tt := range []struct {
		enough, filled int32
		want           []int32
	}{{1, 99, []int32{1}}, {6, 99, []int32{1, 2, 4, 8, 6, 5}}, {99, 3, []int32{1, 2, 4}}, {99, 99, []int32{1, 2, 4, 8, 10}}} {
		var tried []int32
		Bisect(1, 10, func(devices int32) (enough, filled bool) {
			tried = append(tried, devices)
			return devices >= tt.enough, devices <= tt.filled
		})
		if !slices.Equal(tried, tt.want) {
			t.Errorf("%+v: it tried %v", tt, tried)
		}
	}
}
