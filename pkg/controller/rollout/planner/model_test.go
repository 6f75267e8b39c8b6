package planner

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/scaling"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// A template is what a user asks for, and how its pods then behave.
type template struct {
	min, max int32
	// start and drain are in ticks.
	start, drain int
	crashes      bool
}

func sized(pods int32) template { return template{min: pods, max: pods, start: 3, drain: 2} }

type modelPod struct {
	placed bool
	// age is the ticks since it got a node, and leaving those since it was deleted.
	age, leaving int
}

func anyPod(*modelPod) bool { return true }

type modelRevision struct {
	template

	name     Name
	prepared bool
	scale    int32
	pods     []*modelPod
	// bound is the share that its autoscaler last took in.
	bound   Share
	refused bool
}

func (r *modelRevision) isReady(p *modelPod) bool {
	return p.placed && p.leaving == 0 && p.age >= r.start && !r.crashes
}

func (r *modelRevision) count(is func(*modelPod) bool) (n int32) {
	for _, p := range r.pods {
		if is(p) {
			n++
		}
	}
	return n
}

func (r *modelRevision) wanted(load int32) int32 {
	if r.max > 0 {
		load = min(load, r.max)
	}
	return max(load, r.min)
}

// A model is a cluster in which each actor works in its own time, from what it last read.
type model struct {
	rng *rand.Rand
	// lag is the chance that an actor misses a tick, and that a read is stale.
	lag float64

	policy Policy
	// slots are refused by quota if there is one, and else by the scheduler.
	slots, stolen int32
	quota         bool
	// alike says that the revisions are known to need the same room.
	alike bool
	// load is the pods that the traffic needs.
	load            int32
	paused, aborted bool

	now       time.Time
	revisions []*modelRevision
	stage     Stage
	report    StageStatus
	ingress   map[Name]int32
	reads     [][]Revision

	// largest is the most pods that any revision has needed since the Service was last at rest.
	largest               int32
	mostPods, fewestReady int32
	// steps are the percents that the newest revision has had.
	steps  []int32
	log    []func() string
	broken error
}

// newModel returns a Service at rest. It has room for so many pods.
func newModel(policy Policy, slots int32, first template, load int32) *model {
	m := &model{rng: rand.New(rand.NewPCG(0, 0)), policy: policy, slots: slots, load: load, now: time.Unix(1e9, 0)}
	r := m.update(first)
	r.prepared, r.scale, m.ingress = true, r.wanted(load), map[Name]int32{r.name: 100}
	for range r.scale {
		r.pods = append(r.pods, &modelPod{placed: true, age: r.start})
	}
	m.fewestReady = r.scale
	return m
}

func (m *model) update(t template) *modelRevision {
	r := &modelRevision{template: t, name: Name(fmt.Sprintf("r%d", len(m.revisions)+1))}
	m.revisions, m.aborted = append(m.revisions, r), false
	m.note("update to %s %+v", r.name, t)
	return r
}

func (m *model) newest() *modelRevision { return m.revisions[len(m.revisions)-1] }

func (m *model) note(format string, args ...any) {
	tick := m.now.Unix() - 1e9
	m.log = append(m.log, func() string { return fmt.Sprintf("\n%4d ", tick) + fmt.Sprintf(format, args...) })
}

func (m *model) demand(holds bool, format string, args ...any) {
	if !holds && m.broken == nil {
		m.broken = fmt.Errorf(format, args...)
		for _, line := range m.log {
			m.broken = fmt.Errorf("%w%s", m.broken, line())
		}
	}
}

func (m *model) total(is func(*modelRevision, *modelPod) bool) (n int32) {
	for _, r := range m.revisions {
		n += r.count(func(p *modelPod) bool { return is(r, p) })
	}
	return n
}

func (m *model) pods() int32 { return m.total(func(*modelRevision, *modelPod) bool { return true }) }

func (m *model) free() int32 {
	return m.slots - m.stolen - m.total(func(_ *modelRevision, p *modelPod) bool { return p.placed })
}

func (m *model) acts() bool { return m.rng.Float64() >= m.lag }

func (m *model) tick() {
	m.now = m.now.Add(time.Second)
	if m.acts() {
		m.control()
	}
	if m.acts() && len(m.stage.Shares) > 0 {
		m.ingress = m.split()
	}
	for _, r := range m.revisions {
		if m.acts() {
			m.autoscale(r)
		}
		m.runPods(r)
	}
	m.mostPods, m.fewestReady = max(m.mostPods, m.pods()), min(m.fewestReady, m.total((*modelRevision).isReady))
}

func (m *model) split() map[Name]int32 {
	split := map[Name]int32{}
	for _, s := range m.stage.Shares {
		if s.Percent > 0 {
			split[s.Name] = s.Percent
		}
	}
	return split
}

func (m *model) autoscale(r *modelRevision) {
	share := m.stage.Share(r.name)
	if !r.prepared && !share.Bounded {
		return
	}
	r.prepared, r.bound = true, share
	own := ceil(float64(m.load) * float64(m.ingress[r.name]) / 100)
	switch {
	case share.Bounded:
		bounds := scaling.Bounds{Min: share.Least, Max: share.Most(), Pods: r.count(anyPod)}
		r.scale = bounds.Allow(max(min(own, r.wanted(own)), share.Least), r.scale)
	case share.Percent > 0 || len(m.stage.Shares) == 0:
		r.scale = r.wanted(m.load)
	default:
		r.scale = 0
	}
}

func (m *model) runPods(r *modelRevision) {
	for _, p := range r.pods {
		if p.leaving > 0 {
			p.leaving++
		} else if p.placed {
			p.age++
		}
	}
	live := r.count(func(p *modelPod) bool { return p.leaving == 0 })
	for _, p := range slices.Backward(r.pods) {
		if live > r.scale && p.leaving == 0 {
			p.leaving, live = 1, live-1
		}
	}
	r.pods = slices.DeleteFunc(r.pods, func(p *modelPod) bool { return p.leaving > r.drain || p.leaving > 0 && !p.placed })
	for r.refused = false; live < r.scale && !r.refused; live++ {
		r.refused = m.quota && m.free() <= 0
		if !r.refused {
			r.pods = append(r.pods, &modelPod{placed: m.quota})
			m.checkBudget(r)
		}
	}
	for _, p := range r.pods {
		if !p.placed {
			p.placed = m.free() > 0
			r.refused = r.refused || !p.placed
		}
	}
}

func (m *model) read() (revisions []Revision) {
	for _, r := range m.revisions {
		seen := Revision{
			Name: r.name, Min: r.min, Max: r.max, Scale: r.scale, Prepared: r.prepared, Met: r.prepared, HasRoomForNewest: m.alike,
			Demand: Demand{Steady: m.load, Burst: m.load, Threshold: 2, Hold: 20 * time.Second},
			Pods:   r.count(anyPod), Placed: r.count(func(p *modelPod) bool { return p.placed }), Ready: r.count(r.isReady),
			Retired: r != m.newest() && r.name != m.stage.Good && m.ingress[r.name] == 0,
		}
		if r == m.newest() {
			seen.Min = max(r.min, 1)
		}
		if r.refused {
			seen.Diagnosis = v1.Diagnosis{Cause: v1.CauseUnschedulable, Class: v1.ClassNoRoom, Message: "the cluster is full"}
		}
		if r.count(func(p *modelPod) bool { return r.crashes && p.leaving == 0 && p.age > r.start+3 }) > 0 {
			seen.Diagnosis = v1.Diagnosis{Cause: v1.CauseCrashed, Class: v1.ClassFault, Message: "it crashes"}
		}
		revisions = append(revisions, seen)
	}
	return revisions
}

// control does what the reconciler does: it plans from its caches, and counts the pods anew before it grants one.
func (m *model) control() {
	fresh := m.read()
	if len(m.reads) > 0 && (len(m.reads[0]) != len(fresh) || m.acts()) {
		m.reads = nil
	}
	m.reads = append(m.reads[max(0, len(m.reads)-3):], fresh)
	s := Snapshot{
		Now: m.now, Policy: m.policy, Paused: m.paused, Aborted: m.aborted, Stage: m.stage, Newest: m.newest().name, LatestReady: m.revisions[0].name,
		Revisions: slices.Clone(m.reads[0]), Applied: true, Measured: m.stage.Moving(), Routed: maps.Equal(m.ingress, m.split()),
	}
	for _, r := range m.revisions {
		if share := m.stage.Share(r.name); share.Bounded && r.prepared {
			s.Applied = s.Applied && r.bound.Bounded && r.bound.Least == share.Least && r.bound.Most() == share.Most()
		}
	}
	stage, report := Plan(s)
	if stage.Grants(&m.stage) {
		for i, r := range fresh {
			s.Revisions[i].Pods, s.Revisions[i].Placed, s.Revisions[i].Ready = r.Pods, r.Placed, r.Ready
		}
		stage, report = Plan(s)
	}
	if !slices.Equal(stage.Shares, m.stage.Shares) || report.Phase != m.report.Phase {
		m.note("%s %v good=%s free=%d: %s", report.Phase, stage.Shares, stage.Good, m.free(), report.Message)
	}
	m.checkStage(&s, &stage, report)
	m.stage, m.report = stage, report
	if percent := stage.Share(s.Newest).Percent; percent > 0 && !slices.Contains(m.steps, percent) {
		m.steps = append(m.steps, percent)
	}
}

// checkBudget works the budget out by itself, whenever a pod is made.
func (m *model) checkBudget(r *modelRevision) {
	if !r.bound.Bounded {
		return
	}
	if !m.stage.Moving() && r.name == m.stage.Target {
		m.demand(r.count(anyPod) == 1, "%s has %d trial pods", r.name, r.count(anyPod))
		return
	}
	budget := m.largest
	if m.stage.Retry.Spare {
		budget++
	}
	if m.policy.Strategy == policy.Availability {
		budget += max(1, m.largest*m.policy.Ratio/100)
	}
	m.demand(m.pods() <= budget, "a pod of %s makes %d, with a budget of %d", r.name, m.pods(), budget)
}

func (m *model) checkStage(s *Snapshot, stage *Stage, report StageStatus) {
	if !m.stage.Moving() {
		m.largest = 1
	}
	var total int32
	for _, r := range m.revisions {
		was, now, seen := m.stage.Share(r.name), stage.Share(r.name), s.revision(r.name)
		if was == now && !now.Bounded && now.Percent == 0 {
			continue
		}
		if now.Bounded {
			m.largest = max(m.largest, r.wanted(m.load))
			if !was.Bounded {
				m.largest = max(m.largest, seen.Scale)
			}
		}
		total += now.Percent
		central := r.name == stage.Target || r.name == stage.Good
		m.demand(now.Percent <= was.Percent || central || seen.Ready > 0, "%s gains traffic, but has no ready pod and is not being started", r.name)
		m.demand(central || was.Percent > 0 || now.Percent == 0, "%s gains traffic after it was superseded", r.name)
		m.demand(!now.Bounded || now.Most() > 0 || seen.Ready == 0 || was.Bounded && was.Most() == 0 || m.ingress[r.name] == 0 || now.Percent == 0,
			"%s loses its last pod while requests would wait for it", r.name)
		m.demand(now.Least <= now.Most(), "%s has bounds that cross: %+v", r.name, now)
	}
	m.demand(total == 100 || report.Phase == Idle, "the shares total %d%%", total)
	m.demand(!stage.Moving() || report.Message != "" && (report.Overdue || report.Phase == Paused || !report.Recheck.IsZero()), "a wait has no reason or no deadline: %+v", report)
}

// run ticks until the rollout is at rest, and reports whether it came to that.
func (m *model) run(ticks int) bool {
	for range ticks {
		m.tick()
		if m.broken != nil || m.stage.Target == m.newest().name && !m.stage.Moving() && (m.report.Phase == RolledBack || !m.aborted || m.stage.Good == m.stage.Target) {
			return true
		}
	}
	return false
}

// state is the ready pods and the traffic of each revision that has either a pod or traffic.
func (m *model) state() string {
	var parts []string
	for _, r := range m.revisions {
		if percent := m.stage.Share(r.name).Percent; len(r.pods) > 0 && r.pods[0].placed || percent > 0 {
			parts = append(parts, fmt.Sprintf("%s=%d@%d%%", r.name, r.count(r.isReady), percent))
		}
	}
	return string(m.report.Phase) + " " + strings.Join(parts, " ")
}
