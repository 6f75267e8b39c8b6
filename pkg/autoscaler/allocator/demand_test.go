package allocator

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ebb-serving/ebb/pkg/autoscaler/scaling"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

func TestDemandOf(t *testing.T) {
	p := scaling.Policy{
		Metric: policy.Concurrency, Capacity: 1, Target: 0.7, StableWindow: time.Minute, PanicWindow: 6 * time.Second,
		PanicThreshold: 2, UpRate: 1000, DownRate: 2, Initial: 1, ScaleToZero: true, ProgressDeadline: time.Minute,
	}
	load := func(n float64) scaling.Load { return scaling.Load{Stable: n, Panic: n, Seen: true} }
	const all = math.MaxInt32
	for name, tt := range map[string]struct {
		in   scaling.Input
		want Demand
	}{
		"headroom is wanted and not needed": {
			scaling.Input{Load: load(2), InFlight: 2, Replicas: 2, Ready: 2, Initialized: true}, Demand{Wanted: 3, Needed: 2, Max: all, InFlight: 2},
		},
		"a request that has just reached its pod needs no second one": {
			scaling.Input{Load: load(1), InFlight: 2, Waiting: 1, HandedOn: 1, Replicas: 1, Ready: 1, Initialized: true}, Demand{Wanted: 2, Needed: 1, Max: all, InFlight: 1},
		},
		"warm pods do not keep each other wanted": {scaling.Input{Replicas: 8, Ready: 8, Initialized: true}, Demand{Max: all}},
		"a first start is required":               {scaling.Input{}, Demand{Wanted: 1, Required: 1, Max: all}},
		"an unrouted revision keeps no warm pod":  {scaling.Input{Replicas: 1, Ready: 1, Initialized: true, Unrouted: true}, Demand{}},
		"a stage bounds it":                       {scaling.Input{Stage: &scaling.Bounds{Min: 2, Max: 3}}, Demand{Wanted: 2, Required: 2, Max: 3}},
		"and counts its leaving pods":             {scaling.Input{Stage: &scaling.Bounds{Min: 1, Max: 1, Pods: 1}}, Demand{}},
	} {
		_, d := scaling.Decide(p, scaling.State{}, tt.in, epoch)
		step := scaling.Apply(p, d, tt.in, scaling.Handover{Phase: scaling.Active, Since: epoch}, epoch)
		if diff := cmp.Diff(tt.want, DemandOf(p, tt.in, d, step)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAnUpdateDoesNotClaimItsMinScaleTwice(t *testing.T) {
	p := scaling.Policy{Metric: policy.Concurrency, Capacity: 1, Target: 1, UpRate: 1000, DownRate: 2, Min: 2, ScaleToZero: true}
	for initialized, want := range map[bool]int32{false: 0, true: 1} {
		in := scaling.Input{Stage: &scaling.Bounds{Min: 1, Max: 1}, Initialized: initialized}
		_, d := scaling.Decide(p, scaling.State{}, in, epoch)
		if got := DemandOf(p, in, d, scaling.Apply(p, d, in, scaling.Handover{}, epoch)); got.Min != want || got.Required != 1 {
			t.Errorf("a staged revision that has started (%t) has %+v, want a Min of %d", initialized, got, want)
		}
	}
}
