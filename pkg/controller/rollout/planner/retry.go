package planner

import (
	"time"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/budget"
)

// Retry is what decides when, and how, a withdrawn target is tried again.
type Retry struct {
	// Failures counts the attempts that came to nothing, and Cause is of the last verdict.
	Failures int32
	Cause    v1.Cause
	// At is when the next attempt is due, and stays so while that lasts. Zero is never.
	At time.Time
	// Outlast is how long a trial pod must stay ready before it gets traffic.
	Outlast time.Duration
	// Unmet says that a check has found the cause. Until that passes, no attempt is worth making.
	Unmet bool
	// Swap says that the next attempt may take the room of a good pod.
	Swap bool
	// Spare says that the trial pod found room beside the good ones, which the rollout keeps.
	Spare bool
	// Requested is the last Snapshot.Retry.
	Requested string
}

// heedRequest makes the next attempt due if the user has asked for one.
func (s *Snapshot) heedRequest() {
	retry := &s.Stage.Retry
	if s.Retry != "" && s.Retry != retry.Requested && s.Stage.RollbackReason != "" {
		retry.At, retry.Swap, retry.Unmet = s.Now, true, false
	}
	retry.Requested = s.Retry
}

// retry decides on a target that has a verdict against it, once its rollback is over.
// It reports whether that is to have a trial pod: one beside the good pods, with no
// traffic. It clears the verdict when the rollout is to go on.
func (s *Snapshot) retry(stage *Stage) (trial bool) {
	target, good, retry := s.revision(stage.Target), s.revision(stage.Good), &stage.Retry
	if retry.Unmet && !target.Unmet { // If nobody checks any longer, the next attempt does before it swaps.
		retry.Unmet, retry.Swap = false, true
		if retry.Failures == 1 { // One that comes and goes backs off like any other.
			retry.At = s.Now
		}
	}
	if retry.At.IsZero() || s.Now.Before(retry.At) || retry.Unmet || s.Paused || s.Aborted {
		return false
	}
	trying := stage.Share(target.Name).Pods > 0 || target.Reserved > 0
	if !trying {
		stage.Since = s.Now
	}
	if target.Ready > 0 && trying && stage.ServedAt.IsZero() {
		stage.ServedAt = s.Now
	}

	switch {
	case trying && target.failing():
		s.condemn(stage, target.confirmed.Cause, target.confirmed.Message)
	case trying && target.Ready > 0 && !s.Now.Before(target.ReadySince.Add(retry.Outlast)):
		stage.resume(true)
	case good.broken(), retry.Swap && (retry.Outlast == 0 || target.Exclusive || target.lacksRoom() || s.Upgrading):
		stage.resume(false)
	case !trying && good.Placed < good.Scale && good.confirmed.Cause == "":
		// It would race a good pod for the room.
	case s.Upgrading, s.inTheWay(stage):
		if trying {
			s.postpone(stage)
		}
	case target.lacksRoom() && budget.Swaps(s.Policy) && stage.verdict().class != v1.ClassNoRoom:
		// Its pending pod would take the room that another Service's swap frees, and likely for nothing.
		s.postpone(stage)
	default:
		return true
	}
	return false
}

// inTheWay reports that a trial pod costs, or would cost, a good one.
func (s *Snapshot) inTheWay(stage *Stage) bool {
	target, good := s.revision(stage.Target), s.revision(stage.Good)
	if target.Exclusive && budget.Swaps(s.Policy) {
		return good.Scale > 0 || good.Pods > 0
	}
	return good.lacksRoom() && (good.HasRoomForNewest || good.confirmed.Since.After(stage.Since))
}

// postpone ends an attempt.
func (s *Snapshot) postpone(stage *Stage) {
	stage.Retry.Failures++
	stage.Retry.At, stage.ServedAt = s.Now.Add(budget.Backoff(stage.Retry.Failures)), time.Time{}
}

// startBackoff counts the pause from the end of a rollback, however long that has taken.
func (s *Snapshot) startBackoff(stage *Stage) {
	if retry := &stage.Retry; !retry.At.IsZero() && !retry.Swap {
		retry.At = s.Now.Add(budget.Backoff(retry.Failures))
	}
}

func (s *Stage) resume(spare bool) {
	s.RollbackReason, s.Retry.At, s.Retry.Swap, s.Retry.Spare = "", time.Time{}, false, spare
}

// nextAttempt returns a sentence on what will become of a target with a verdict against it, and when time alone may change that.
func (s *Snapshot) nextAttempt(stage *Stage) (sentence string, at time.Time) {
	const byHand = "`ebb rollout retry` tries it at once, in place of a good pod if need be."
	target, retry := s.revision(stage.Target), stage.Retry
	switch trying := stage.Share(stage.Target).Pods > 0; {
	case s.Aborted, retry.At.IsZero():
		return "", time.Time{}
	case retry.Unmet:
		return " It is tried again when that has changed.", time.Time{}
	case s.Paused:
		return " It is not tried again while the rollout is paused.", time.Time{}
	case trying && target.Ready > 0:
		return " A trial pod is ready, and gets traffic once it has been so for " + retry.Outlast.Round(time.Second).String() + ".", target.ReadySince.Add(retry.Outlast)
	case trying && target.confirmed.Class == v1.ClassNoRoom:
		return " A trial pod waits for room beside the good ones. " + byHand, time.Time{}
	case trying:
		return " A trial pod is starting beside the good ones.", time.Time{}
	case s.Now.Before(retry.At):
		return " It is tried again at " + retry.At.UTC().Format(time.RFC3339) + " if that costs no good pod. " + byHand, retry.At
	case s.Upgrading:
		return " It is tried again after the sidecar upgrade that is under way. " + byHand, time.Time{}
	}
	return " It is tried again as soon as that costs no good pod. " + byHand, time.Time{}
}
