package budget

import (
	"math"
	"testing"
	"time"

	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

func TestStepRoundsDownButNeverToNothing(t *testing.T) {
	for _, tt := range []struct{ ratio, pods, want int32 }{
		{10, 0, 1}, {10, 9, 1}, {10, 29, 2}, {30, 7, 2}, {100, 3, 3}, {100, math.MaxInt32, math.MaxInt32},
	} {
		if got := Step(policy.Rollout{Ratio: tt.ratio}, tt.pods); got != tt.want {
			t.Errorf("%d%% of %d pods gives %d, want %d", tt.ratio, tt.pods, got, tt.want)
		}
	}
}

func TestOnlyAvailabilityThatWaitsDoesNotSwap(t *testing.T) {
	for p, want := range map[policy.Rollout]bool{
		{Strategy: policy.Availability, WhenFull: policy.Wait}: false,
		{Strategy: policy.Availability, WhenFull: policy.Swap}: true,
		{Strategy: policy.ResourceUtil, WhenFull: policy.Wait}: true,
	} {
		if Swaps(p) != want {
			t.Errorf("%+v: want %v", p, want)
		}
	}
}

func TestBackoffDoublesToItsBound(t *testing.T) {
	for failures, want := range map[int32]time.Duration{
		0: 30 * time.Second, 1: 30 * time.Second, 2: time.Minute, 5: 8 * time.Minute, 6: 16 * time.Minute, math.MaxInt32: 16 * time.Minute,
	} {
		if got := Backoff(failures); got != want {
			t.Errorf("after %d failures it is %v, want %v", failures, got, want)
		}
	}
}

func TestOutlastIsAsLongAsThePodsServedWithinItsBounds(t *testing.T) {
	now := time.Unix(1e9, 0)
	for servedAt, want := range map[time.Time]time.Duration{
		{}: 20 * time.Second, now.Add(-2 * time.Second): 20 * time.Second, now.Add(-45 * time.Second): 45 * time.Second, now.Add(-time.Hour): 10 * time.Minute,
	} {
		if got := Outlast(servedAt, now); got != want {
			t.Errorf("for pods that served at %v it is %v, want %v", servedAt, got, want)
		}
	}
}

func TestProbationTakesASignOfItsMinuteForAnotherMinute(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(1e9+second, 0) }
	for _, tt := range []struct {
		sign, now int64
		want      bool
	}{{-5, 15, true}, {59, 119, true}, {60, 80, false}, {59, 120, false}} {
		if InProbation(at(0), at(tt.sign), at(tt.now)) != tt.want {
			t.Errorf("a sign at %d that is confirmed at %d: want %v", tt.sign, tt.now, tt.want)
		}
	}
}
