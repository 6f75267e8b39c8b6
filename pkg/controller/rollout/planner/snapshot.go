// Package planner moves a Service's floating traffic to its newest revision
// inside a budget of pods. It does no I/O and reads no clock.
//
// Plan takes what exists now and returns the Stage to put in force: a share of
// the traffic and a bound on the pods for each revision that takes part. A
// restart, a second update and a rollback are all just another Snapshot.
package planner

import (
	"slices"
	"time"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// Name is a revision's.
type Name = policy.RevisionName

// Policy is what the settings say of a rollout.
type Policy = policy.Rollout

// Snapshot is one Service at one moment. Any part of it may be out of date but
// Stage and, if the result grants a pod, the counts of pods.
type Snapshot struct {
	Now    time.Time
	Policy Policy
	// Unstaged says that the settings or the traffic rule staging out.
	Unstaged bool
	// Pinned is the percentage of the traffic that names its revisions, and so takes no part.
	Pinned int64
	// Paused holds the rollout where it is. Aborted withdraws Newest.
	Paused, Aborted bool
	// Retry changes each time that the user asks for another attempt.
	Retry string
	// Upgrading says that a sidecar upgrade has the part of the budget that a trial pod would take.
	Upgrading bool

	// Stage is the last result of Plan, and zero before the first rollout.
	Stage Stage
	// Routed says that the ingress divides traffic as Stage does.
	Routed bool
	// Applied says that the autoscaler keeps to the bounds of Stage.
	Applied bool
	// Measured says that each revision of Stage has reported its load, and has
	// the activator in its path.
	Measured bool

	// Newest has the Service's template. LatestReady is where traffic goes while
	// Stage names no revision.
	Newest, LatestReady Name
	// Revisions has, oldest first, those two, those that Stage names, and any other that
	// has pods or may get some without being pinned.
	Revisions []Revision
}

// Revision is what is known of one.
type Revision struct {
	Name Name
	// Min and Max are its own bounds. Max is no limit at 0.
	Min, Max int32
	// Reserved is the pods that its pinned traffic needs, and at least 1 if it has
	// any. They are outside the rollout.
	Reserved int32
	// Unpinned says that Reserved is only for the requests from before its pin was removed.
	Unpinned bool
	Demand   Demand

	// Scale is its Deployment's.
	Scale int32
	// Pods hold capacity or wait for it, terminating ones included. Placed of them
	// have a node, and Ready can serve.
	Pods, Placed, Ready int32

	// Prepared says that it can be scaled, and that requests for it are held.
	Prepared bool
	// Retired says that it would start no pod even without a bound.
	Retired bool
	// Diagnosis is the one that it records, confirmed or not.
	Diagnosis v1.Diagnosis
	// Met says that a check has found all that its pods need, and Unmet that it has not.
	Met, Unmet bool
	// ReadySince is since when one of its pods has served without a break.
	ReadySince time.Time
	// HasRoomForNewest says that a pod of Newest fits wherever one of its own does.
	HasRoomForNewest bool
	// Exclusive says that its pod holds something that nothing keeps a second pod from.
	Exclusive bool
	// Errors of its Answers had a 5xx status.
	Answers, Errors int64

	// confirmed is Diagnosis once that is to be acted on.
	confirmed v1.Diagnosis
}

// confirm leaves the caller's Revisions as they are.
func (s *Snapshot) confirm() {
	s.Revisions = slices.Clone(s.Revisions)
	for i := range s.Revisions {
		s.Revisions[i].confirmed = diagnosis.Confirmed(&s.Revisions[i].Diagnosis, s.Now)
	}
}

// lacksRoom reports that a pod waits for room which another might make.
func (r *Revision) lacksRoom() bool { return diagnosis.SwapHelps(r.confirmed.Cause) }

// failing reports a trouble that room would not mend.
func (r *Revision) failing() bool {
	return r.confirmed.Cause != "" && r.confirmed.Class != v1.ClassNoRoom
}

// broken reports that such a trouble leaves it no pod to serve.
func (r *Revision) broken() bool { return r.failing() && r.Ready == 0 }

// Demand is the pods that a revision would need for all of the floating traffic.
type Demand struct {
	// Steady is by the stable window, and Burst by the panic window.
	Steady, Burst int32
	// Burst counts once it is Threshold times the pods that are planned for.
	Threshold float64
	// Hold is how long a size stands before a lower one replaces it.
	Hold time.Duration
}

// floating leaves out the reserved pods.
func (r *Revision) floating(pods int32) int32 { return max(0, pods-r.Reserved) }

// sized returns the floating pods for a load of need pods.
func (r *Revision) sized(need int32) int32 {
	pods := max(need+r.Reserved, r.Min)
	if r.Max > 0 {
		pods = min(pods, r.Max)
	}
	return r.floating(pods)
}

func (s *Snapshot) revision(name Name) *Revision {
	for i := range s.Revisions {
		if s.Revisions[i].Name == name {
			return &s.Revisions[i]
		}
	}
	return nil
}
