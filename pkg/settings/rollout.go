package settings

import (
	"fmt"
	"strings"
	"time"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// Rollout is config-rolloutorchestrator, or a revision's annotations laid over it.
type Rollout struct {
	Enabled bool
	Policy  policy.Rollout
}

var stockRollout = Rollout{Enabled: true, Policy: policy.Rollout{
	Strategy: policy.Availability, WhenFull: policy.Wait, Ratio: 10, StageTimeout: 2 * time.Minute,
}}

// readRollout reads the keys of the progressive-rollout extension behind one
// prefix, and Ebb's own behind another.
func readRollout(r *reader, base Rollout, theirs, ours string) Rollout {
	const minutesInAWeek = 7 * 24 * 60
	p := base.Policy
	minutes := get(r, key{theirs + "stage-rollout-timeout-minutes"}, int32(p.StageTimeout/time.Minute), whole[int32](1, minutesInAWeek))
	return Rollout{
		Enabled: get(r, key{theirs + "progressive-rollout-enabled"}, base.Enabled, boolean),
		Policy: policy.Rollout{
			Strategy:        get(r, key{theirs + "progressive-rollout-strategy"}, p.Strategy, oneOf(policy.Availability, policy.ResourceUtil)),
			Ratio:           get(r, key{theirs + "over-consumption-ratio"}, p.Ratio, whole[int32](1, 100).inPercent()),
			StageTimeout:    time.Duration(minutes) * time.Minute,
			WhenFull:        get(r, key{ours + "when-full"}, p.WhenFull, oneOf(policy.Wait, policy.Swap)),
			MaxErrorPercent: get(r, key{ours + "max-error-percent"}, p.MaxErrorPercent, orDisabled(percent(0, 100))),
			SkipChecks:      !get(r, key{ours + "check-prerequisites"}, !p.SkipChecks, boolean),
			SkipPull:        !get(r, key{ours + "pull-before-swap"}, !p.SkipPull, boolean),
		},
	}
}

func readReplacementLimit(r *reader) int {
	return int(get(r, key{"pod-replacement-limit"}, 5, whole[int32](0, 1000)))
}

// RolloutOf returns how a revision is rolled out. A bad annotation is reported
// and counts as unset.
func (s *Snapshot) RolloutOf(annotations map[string]string) (Rollout, []Problem) {
	return readAnnotations(annotations, s.readRolloutAnnotations)
}

func (s *Snapshot) readRolloutAnnotations(r *reader) Rollout {
	return readRollout(r, s.Rollout, serving.RolloutAnnotationPrefix, "ebb.dev/")
}

// Steering is what a Service's own annotations ask of its rollout.
type Steering struct {
	Paused bool
	// Abort names the revision that is not to be rolled out.
	Abort policy.RevisionName
	// Retry has the newest revision tried again each time that it changes.
	Retry string
}

// SteeringOf reads a Service's annotations. A bad one is reported and counts as unset.
func SteeringOf(annotations map[string]string) (Steering, []Problem) {
	return readAnnotations(annotations, readSteering)
}

// maxRetryLength bounds what the RolloutOrchestrator repeats.
const maxRetryLength = 128

var retryValue = anyText("").where(fmt.Sprintf("any text of up to %d bytes, such as the time", maxRetryLength),
	func(value string) bool { return len(value) <= maxRetryLength })

func readSteering(r *reader) Steering {
	// A yes or no here would name no revision, and so do nothing without a word.
	revision := text[policy.RevisionName]("the name of the revision to withdraw")
	revision = revision.where(revision.want, func(name policy.RevisionName) bool { return strings.Contains(string(name), "-") })
	return Steering{
		Paused: get(r, key{serving.PauseRolloutAnnotation}, false, boolean),
		Abort:  get(r, key{serving.AbortRolloutAnnotation}, "", revision),
		Retry:  get(r, key{serving.RetryRolloutAnnotation}, "", retryValue),
	}
}
