package upgrade

import (
	"fmt"
	"time"

	"github.com/ebb-serving/ebb/pkg/controller/internal/recheck"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/protocol/upgraderecord"
)

// lookAgain is the pause of a wait whose end nothing announces.
const lookAgain = 30 * time.Second

// Plan replaces a revision's pods with ones of the wanted template, in the
// budget and the order that a rollout keeps to between two revisions. The pods share
// one queue, so there is no traffic to move.
func Plan(s Snapshot) Decision {
	s.confirmed = diagnosis.Confirmed(&s.Diagnosis, s.Now)
	record := s.Record
	s.heedRequest(&record)
	probationEnd := s.reviewProbation(&record)
	var decision Decision
	if record.Active() {
		decision = s.proceed(record)
	} else {
		decision = s.begin(record)
	}
	decision.Recheck = recheck.Earliest(s.Now, decision.Recheck, probationEnd, s.Diagnosis.ConfirmedAt.Time)
	return decision
}

// begin starts an attempt, or says what that waits for.
func (s *Snapshot) begin(last upgraderecord.Record) Decision {
	if last.Phase == upgraderecord.Withdrawn && (last.Template != s.Wanted || !s.Outdated) {
		last = upgraderecord.Record{}
	}
	if !s.Outdated {
		return Decision{Record: last}
	}
	s.reviewUnmet(&last)
	next := upgraderecord.Record{Template: s.Wanted, Sidecar: s.Sidecar, Requested: s.Retry}
	if last.Phase == upgraderecord.Withdrawn {
		next = last
	}
	if TriesSidecar(last) && last.Sidecar == s.Sidecar {
		s.Slots.Trials = 0 // It is one of them.
	}
	wait := func(state State, why string, until time.Time) Decision {
		if s.Scale == 0 && last.Failure == "" {
			return Decision{Record: last, State: ScaledToZero}
		}
		return Decision{Record: last, State: state, Message: "The pods have an earlier sidecar or earlier settings. " + why, Recheck: until}
	}

	pods, due := s.pods(), !next.Unmet && !s.Now.Before(next.RetryAt)
	idle := s.Scale == 0 || pods.Placed == 0 && s.noRoom()
	// These words hold however the queue moves, so that it moves without a write for each who waits.
	queued := fmt.Sprintf("They wait for an upgrade slot: pod-replacement-limit is %d. Until a pod with the new sidecar has served "+
		"for a minute, only %d revisions try it, one at a time.", s.Slots.Limit, trialsPerSidecar)
	switch {
	case s.Refusal != nil:
		return s.block(next, *s.Refusal, false)
	case s.Slots.Limit == 0:
		return wait(Deferred, "They stay while pod-replacement-limit is 0.", time.Time{})
	case due && pods.Ready == 0 && s.failing() && !s.Slots.exhausted(), idle && s.Slots.Verified && !next.Trial && !next.Unmet:
		return Decision{Rewrite: ToWanted} // There is nothing to lose.
	case next.Phase == upgraderecord.Withdrawn && !s.mayRetry(next):
		return s.withdrawn(next)
	case s.Staged:
		return wait(Deferred, "They stay while a rollout or the end of their traffic decides on them.", time.Time{})
	case s.Now.Before(s.ProbationUntil):
		return wait(Deferred, "They stay until the revision has passed its probation.", s.ProbationUntil)
	case s.Slots.Sibling, s.Trial.Placed > 0:
		return wait(Deferred, "They stay while another revision of the Service uses its budget.", s.Now.Add(lookAgain))
	case !s.steady():
		return wait(Deferred, queued, time.Time{})
	case !s.Slots.Free() && next.Failure != "":
		return wait(Queued, queued, s.Now.Add(lookAgain)) // The queue stands still for a sidecar that has had its trials.
	case !s.Slots.Free():
		return wait(Queued, queued, time.Time{})
	}
	next.Phase, next.Gated, next.Spare, next.NoCapacity = upgraderecord.Preparing, true, next.Trial || !s.Swaps(), ""
	next.Since, next.RetryAt = s.Now, time.Time{}
	return s.proceed(next)
}

// steady reports that no pod is on its way in or out.
func (s *Snapshot) steady() bool {
	pods := s.pods()
	return pods.Ready > 0 && pods.Leaving == 0 && (pods.Placed == pods.Ready || s.failing()) && (pods.Placed == s.Scale || s.noRoom())
}
