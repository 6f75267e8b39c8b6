package policy

import "time"

// RevisionName is the name of a revision in its namespace.
type RevisionName string

// Strategy says whether a rollout may use more pods than its load needs.
type Strategy string

// The strategies.
const (
	// Availability starts new pods before old ones leave.
	Availability Strategy = "availability"
	// ResourceUtil has old pods leave before new ones start.
	ResourceUtil Strategy = "resourceUtil"
)

// WhenFull is what Availability does when there is no room for a new pod.
type WhenFull string

// The choices of WhenFull.
const (
	Wait WhenFull = "wait"
	// Swap goes on as ResourceUtil would.
	Swap WhenFull = "swap"
)

// Rollout is what the settings say of a rollout.
type Rollout struct {
	Strategy Strategy
	WhenFull WhenFull
	// Ratio is the percentage of the pods that one stage replaces, from 1 to 100.
	Ratio int32
	// StageTimeout is how long a stage may take before it is reported as overdue.
	StageTimeout time.Duration
	// MaxErrorPercent, unless nil, is the share of 5xx answers above which the new
	// revision has failed.
	MaxErrorPercent *float64
	// SkipChecks has a good pod given up without a check of what a new one needs.
	SkipChecks bool
	// SkipPull has a good pod given up before the new images are on its node.
	SkipPull bool
}
