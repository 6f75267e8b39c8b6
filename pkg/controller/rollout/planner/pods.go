package planner

import (
	"math"
	"slices"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/budget"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// resize follows the load. A size rises at once, and falls when it has stood
// for its Hold.
func (p *stagePlan) resize() {
	sizedAt := p.stage.SizedAt
	for _, m := range p.participants {
		if p.Measured && (m == p.to || slices.Contains(p.olds, m)) {
			d, was := m.Demand, m.need
			recent := max(d.Steady, d.Burst)
			switch {
			case float64(d.Burst) >= d.Threshold*float64(was):
				m.need = max(was, recent)
			case d.Steady > was:
				m.need = d.Steady
			case !p.Now.Before(sizedAt.Add(d.Hold)):
				m.need = min(was, recent)
			}
			if m.sized(m.need) != m.sized(was) {
				p.stage.SizedAt = p.Now
			}
			if m.sized(m.need) > m.sized(was) {
				p.stage.Full = false // There may be more capacity by now.
			}
		}
		// Only a new revision may be rolled out without a pod, by initial-scale.
		m.size = m.sized(m.need)
		if m.Name != p.stage.Target || !p.forward() || m.Name == p.stage.Good && m.Min > 0 {
			m.size = max(m.size, 1)
		}
	}

	p.base, p.full = p.to.size, p.to.size
	if len(p.olds) > 0 {
		p.base = slices.MaxFunc(p.olds, func(a, b *participant) int { return int(a.size - b.size) }).size
		// Growth to a larger minimum comes after the old pods have left.
		p.full = min(p.to.size, max(p.to.need, p.base))
	}
	p.step = budget.Step(p.Policy, p.base)
}

// observe notes how far the rollout has come, and how much capacity it has.
func (p *stagePlan) observe() {
	stage, to := &p.stage, p.to
	ready := to.ready()
	trusted := ready
	if p.onTrial() && (ready != stage.Ready || !p.overdue()) {
		trusted = min(ready, max(stage.Trusted, int32(min(to.Answers/answersPerPod, math.MaxInt32))))
	}
	if ready != stage.Ready || trusted != stage.Trusted {
		stage.Ready, stage.Trusted, stage.Since = ready, trusted, p.Now
	}

	stage.Peak = max(stage.Peak, p.placed())
	switch {
	case to.lacksRoom() && budget.Swaps(p.Policy) && p.cleared():
		stage.Full = true
	case !p.cleared() && !to.Unmet && to.Placed == 0:
		stage.Full = false // No check is under way, and it takes a pod that finds no room to start one.
	}
	p.budget = max(p.base, p.full)
	switch {
	case stage.Full && len(p.olds) > 0:
		p.budget = max(1, min(p.base, stage.Peak))
	case !stage.Full && p.Policy.Strategy == policy.Availability:
		p.budget += p.step
	case !stage.Full && stage.Retry.Spare:
		p.budget++
	}
	p.pause()
}

// cleared reports that an old pod may make room for the revision that gains. A pod
// that only has a node proves nothing yet.
func (p *stagePlan) cleared() bool { return !p.forward() || p.to.Met || p.to.Ready > 0 }

// unchecked reports that the rollout would give up an old pod if only it were cleared.
func (p *stagePlan) unchecked() bool {
	return (p.stage.Full || p.Policy.Strategy == policy.ResourceUtil) && len(p.olds) > 0 && !p.cleared()
}

func (p *stagePlan) onTrial() bool {
	return p.Policy.MaxErrorPercent != nil && p.forward() && p.stage.Good != p.stage.Target
}

func (p *stagePlan) overdue() bool { return !p.Now.Before(p.stage.Since.Add(p.Policy.StageTimeout)) }

func (p *stagePlan) placed() (pods int32) {
	for _, m := range p.participants {
		pods += m.floating(m.Placed)
	}
	return pods
}

func (p *stagePlan) oldLimits() (pods int32) {
	for _, m := range p.olds {
		pods += m.limit
	}
	return pods
}

func (p *stagePlan) oldClaims() (pods int32) {
	for _, m := range p.participants {
		if m != p.to {
			pods += m.claim()
		}
	}
	return pods
}

// pause fixes the part of the pods that is new. It includes those that are
// starting, and those that old pods have already made room for.
func (p *stagePlan) pause() {
	held := &p.stage.Held
	switch {
	case !p.Paused || !p.forward() || len(p.olds) == 0:
		*held, p.goal = Fraction{}, p.full
		return
	case held.Of == 0:
		pods := p.to.limit
		if p.Stage.Target == p.stage.Target && p.to.before.Bounded {
			pods = max(pods, min(p.budget, p.base)-p.oldLimits())
		}
		*held = Fraction{min(pods, p.full), max(p.full, 1)}
	}
	p.goal = ceil(float64(held.Pods) * float64(p.full) / float64(held.Of))
}

// apportion decides what each participant should be allowed.
func (p *stagePlan) apportion() {
	to := p.to
	if p.forward() && (!to.Prepared || !p.Measured || p.unchecked()) {
		// Nothing is given up for a revision that could not start.
		to.want = to.limit
		for _, m := range p.olds {
			m.want = m.limit
		}
		return
	}

	trusted := min(p.stage.Trusted, p.goal)
	to.want = p.goal
	if p.forward() && len(p.olds) > 0 && (to.Ready == 0 || trusted < p.stage.Ready) {
		to.want = min(to.want, max(trusted+p.step, p.stage.Ready)) // It has yet to earn more.
	}

	if p.stage.Full && to.Placed == 0 && p.oldClaims() >= p.budget {
		to.want = 0 // Its wait for capacity is timed from when an old pod has made some.
	}

	// left is the part of the load that has no pod yet, and capacity the pods that
	// the olds may have.
	left, capacity := 0.0, p.budget-trusted-min(p.step, p.goal-trusted)
	if p.full > 0 {
		left = 1 - float64(trusted)/float64(p.full)
	} else if p.stage.Held.Of > 0 {
		left = 1
	}
	if p.oldClaims() > p.oldLimits() {
		// The room that one more would make could not be used until the last has left.
		capacity = max(capacity, min(p.oldLimits(), p.base-trusted))
	}
	if to.confirmed.Class == v1.ClassNoRoom {
		if p.capacityLost() {
			capacity = max(capacity, p.oldLimits())
		}
		// Each new pod frees an old one, even if it takes less load.
		capacity = min(capacity, p.base-trusted)
	}
	capacity = max(capacity, 0)
	allow := func(m *participant, most int32) {
		pods := min(ceil(left*float64(m.size)), most, capacity)
		m.want += pods
		left, capacity = max(0, left-float64(pods)/float64(m.size)), capacity-pods
	}
	for _, m := range p.olds {
		if m.Name == p.stage.Good {
			allow(m, m.limit)
		} else {
			allow(m, min(m.limit, m.ready()))
		}
	}
	// More load goes to the revision that gains, once that has shown that it can serve.
	if len(p.olds) > 0 && p.olds[0].Name == p.stage.Good && (to.Ready == 0 || p.stage.Held.Of > 0) {
		allow(p.olds[0], math.MaxInt32)
	}
}

// capacityLost reports that capacity which the Service once had is no longer its own.
func (p *stagePlan) capacityLost() bool { return p.placed() < min(p.stage.Peak, p.base) }

// ceil does not round up for the last bits of a quotient.
func ceil(pods float64) int32 { return int32(max(0, math.Ceil(pods-1e-9))) }

// bound takes each limit as far towards its want as is safe now. A ready pod
// leaves only after its traffic has, and a pod is granted only out of the budget
// that no other participant can still claim.
func (p *stagePlan) bound() {
	moved := p.Routed && !slices.ContainsFunc(p.participants, func(m *participant) bool { return m.percent != m.before.Percent })
	// A lower limit frees nothing until the autoscaler has it, so claims come first.
	free, settled := p.budget, p.Applied
	for _, m := range p.participants {
		free -= m.claim()
		settled = settled && m.before.Bounded
	}
	for _, m := range slices.Concat([]*participant{p.to}, p.participants) {
		switch {
		case m.want < m.limit && moved:
			m.limit = m.want
		case m.want < m.limit:
			m.limit = max(m.want, min(m.limit, m.ready()))
			if m.limit > m.want {
				p.wait = "the ingress to move the traffic"
			}
		case m.want > m.limit && settled && free >= 0 && m.claim()+free > m.limit:
			// The autoscaler counts the pods that are leaving against the limit too.
			had := m.claim()
			m.limit = min(m.want, had+free)
			free -= m.claim() - had
			if m == p.to {
				p.stage.Since = p.Now
			}
		}
	}
	if p.forward() && p.to.Prepared && p.oldLimits() == 0 && (p.stage.Trusted > 0 || p.full == 0) {
		p.stage.promote()
	}
}
