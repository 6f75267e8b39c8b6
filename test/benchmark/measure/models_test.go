package measure

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/test/benchmark/plan"
)

func at(second int) time.Time { return time.Unix(1000+int64(second), 0) }

func TestStartsAndStopsLeaveOutThePodsOwnWaits(t *testing.T) {
	pods := lifetimes{
		"awaited": {placed: at(1), removed: at(8), ended: at(12)},
		"spare":   {placed: at(1), removed: at(30), ended: at(31)},
		"unused":  {placed: at(1), removed: at(2), ended: at(7)},
		"staying": {placed: at(1)},
	}
	calls := []call{
		{pod: "awaited", sent: at(2), answered: at(10), hold: 3 * time.Second},
		{pod: "awaited", sent: at(0), answered: at(7), hold: 3 * time.Second},
		{pod: "spare", sent: at(20), answered: at(21), hold: time.Second},
	}
	if got, want := pods.starts(calls), []time.Duration{3 * time.Second}; !slices.Equal(got, want) {
		t.Errorf("the starts are %v, want %v", got, want)
	}
	got, want := slices.Sorted(slices.Values(pods.stops(calls))), []time.Duration{time.Second, 2 * time.Second, 5 * time.Second}
	if !slices.Equal(got, want) {
		t.Errorf("the stops are %v, want %v", got, want)
	}
}

func TestAFailedRequestWaitedUntilItFailed(t *testing.T) {
	var b bench
	b.addWaits([]call{
		{sent: at(0), answered: at(5), hold: 3 * time.Second},
		{sent: at(0), answered: at(10), hold: 3 * time.Second, err: errors.New("status 504")},
	})
	samples := b.outcome.Samples
	if mean, failed := samples[0].Value, samples[len(samples)-1].Value; mean != 6000 || failed != 1 {
		t.Errorf("the mean is %v ms with %v failed, want 6000 and 1", mean, failed)
	}
}

func TestThePoolIsSpedUpLikeTheTrace(t *testing.T) {
	want := poolv1alpha1.CapacityPoolSpec{Resource: device, KeepWarm: "6m0s", MinResidency: "3s", MaxWait: "12s"}
	if diff := cmp.Diff(want, Job{Sizes: plan.Full()}.modelPool(t.Context())); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestAModelTraceThatCannotBeReplayedSaysWhy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(path, []byte("time_s,duration_s,model\n0,1,a\n60,1,b\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for part, want := range map[ModelTrace]string{
		{Path: path, From: "noon"}: `-from is "noon"`,
		{Path: path, Until: "30s"}: "has one Service",
	} {
		if _, err := part.Read(10); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %s", part, err, want)
		}
	}
}
