// Package budget has the rules by which new pods take the place of old ones, in a
// rollout and in a sidecar upgrade alike.
package budget

import (
	"time"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// Step returns how many of so many pods are replaced at a time.
func Step(p policy.Rollout, pods int32) int32 { return max(1, int32(int64(pods)*int64(p.Ratio)/100)) }

// Swaps reports whether an old pod leaves for a new one that finds no capacity.
func Swaps(p policy.Rollout) bool {
	return p.Strategy == policy.ResourceUtil || p.WhenFull == policy.Swap
}

const (
	firstBackoff = 30 * time.Second
	// doublings take the back-off to 16 minutes.
	doublings = 5

	// LongestOutlast bounds how long a trial pod must stay ready, however late the earlier failure came.
	LongestOutlast = 10 * time.Minute
)

// Backoff returns the pause after so many attempts that came to nothing.
func Backoff(failures int32) time.Duration { return firstBackoff << min(max(failures-1, 0), doublings) }

// Outlast returns how long a trial pod must stay ready after a fault of pods that first served at servedAt, or never.
func Outlast(servedAt, now time.Time) time.Duration {
	if servedAt.IsZero() {
		return diagnosis.GracePeriod // A pod may have listened too briefly for anybody to see it ready.
	}
	return min(max(now.Sub(servedAt), diagnosis.GracePeriod), LongestOutlast)
}

// InProbation reports whether a trouble counts against a probation that began at since.
// Its first sign must fall within that, and it may be confirmed a little later.
func InProbation(since, firstSign, now time.Time) bool {
	return firstSign.Before(since.Add(v1.Probation)) && now.Before(since.Add(2*v1.Probation))
}
