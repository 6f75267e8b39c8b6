package planner

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The model is a cluster in which each actor works in its own time, from what it last
// read. An actor runs only when it is woken or has asked to be, and time jumps between those.

// A second counts from the start of a history.
type second = int

const never second = math.MaxInt32

// epoch is not a whole second, so that the API's times are cut as they really are.
var epoch = time.Unix(1e9, 3e8)

func timeOf(s second) time.Time { return epoch.Add(time.Duration(s) * time.Second) }

// secondOf returns the first that is not before t, which is never for zero.
func secondOf(t time.Time) second {
	if t.IsZero() {
		return never
	}
	return second((t.Sub(epoch) + time.Second - 1) / time.Second)
}

type cluster struct {
	rng *rand.Rand
	// lag is the longest that an actor takes to hear of a change.
	lag second
	t   second
	// next is the earliest that anything has asked for in this step.
	next second

	// slots are refused by quota if there is one, and else by the scheduler. Other workloads have stolen some.
	slots, stolen int32
	quota         bool

	services []*service
	faults   []*fault
	// pending are the pods without a node, oldest first.
	pending []*pod
	made    int

	// verbose keeps a log, which only a history that has failed is played again for.
	verbose bool
	log     strings.Builder
	broken  error
}

func newCluster(slots int32) *cluster {
	return &cluster{rng: rand.New(rand.NewPCG(0, 0)), slots: slots}
}

func (c *cluster) now() time.Time { return timeOf(c.t) }

func (c *cluster) stamp() metav1.Time { return metav1.NewTime(c.now().Truncate(time.Second)) }

func (c *cluster) note(format string, args ...any) {
	if c.verbose {
		fmt.Fprintf(&c.log, "\n%4d %s", c.t, fmt.Sprintf(format, args...))
	}
}

func (c *cluster) fail(format string, args ...any) {
	if c.broken == nil {
		c.broken = fmt.Errorf("at %d, %s%s", c.t, fmt.Sprintf(format, args...), c.log.String())
	}
}

// reached reports whether a moment has come, and else sees to it that time stops there.
func (c *cluster) reached(at second) bool {
	if c.t < at {
		c.next = min(c.next, at)
	}
	return c.t >= at
}

// An actor is a reconciler's place in its queue.
type actor struct {
	woken        bool
	due, recheck second
}

func (c *cluster) wake(a *actor) {
	if !a.woken {
		a.woken, a.due = true, c.t+c.rng.IntN(c.lag+1)
	}
	c.next = min(c.next, a.due)
}

// turn takes an actor out of the queue if its time has come.
func (c *cluster) turn(a *actor) bool {
	due := a.woken && c.reached(a.due) || a.recheck > 0 && c.reached(a.recheck)
	if due {
		*a = actor{}
	}
	return due
}

func (c *cluster) requeue(a *actor, at second) { a.recheck, c.next = at, min(c.next, at) }

func (c *cluster) free() int32 {
	free := c.slots - c.stolen
	for _, s := range c.services {
		free -= s.held()
	}
	return free
}

// step runs one second.
func (c *cluster) step() {
	c.next = never
	for _, f := range c.faults {
		c.reached(f.until)
	}
	for i := range c.services {
		s := c.services[(i+c.t)%len(c.services)] // None is always first at the quota.
		s.control()
		s.route()
		for _, r := range s.revisions {
			r.autoscale()
			for _, p := range r.pods {
				p.run()
			}
			r.replicate()
		}
	}
	c.pending = slices.DeleteFunc(c.pending, (*pod).schedule)
	for _, s := range c.services {
		for _, r := range s.revisions {
			r.examine()
		}
		s.watch()
	}
}

// runUntil runs for at most so long, and reports whether done has come true. It first
// wakes everybody, since the caller may have changed anything.
func (c *cluster) runUntil(most second, done func() bool) bool {
	for _, s := range c.services {
		c.wake(&s.rollout)
	}
	for end := c.t + most; c.t < end && c.broken == nil; {
		to := min(max(c.t+1, c.next), end)
		if to > c.t+3 {
			c.t = to - 1
			for _, s := range c.services {
				s.checkSettled()
			}
		}
		c.t = to
		c.step()
		if done() {
			return true
		}
	}
	return false
}

func (c *cluster) pass(seconds second) { c.runUntil(seconds, func() bool { return false }) }

// replicate is the revision's ReplicaSet, and the admission of its pods.
func (r *revision) replicate() {
	r.pods = slices.DeleteFunc(r.pods, func(p *pod) bool { return p.state == gone })
	live := r.count((*pod).live)
	for ; live > r.scale; live-- {
		r.leastWorth().remove("")
	}
	refusal := ""
	for live < r.scale && refusal == "" && r.reached(r.replaceAt) {
		if f := r.fault(atAdmission); f != nil {
			refusal = f.words
			f.shows()
		} else if r.quota && r.free() < r.size {
			refusal = quotaWords
		} else {
			r.pending = append(r.pending, r.newPod())
			r.checkBudget(r)
			live++
		}
	}
	if refusal != r.refusal {
		r.refusal = refusal
		r.changed()
	}
}

// leastWorth returns the live pod that a ReplicaSet deletes first: the youngest of those that have come least far.
func (r *revision) leastWorth() (least *pod) {
	for _, p := range r.pods {
		if p.live() && (least == nil || p.state <= least.state) {
			least = p
		}
	}
	return least
}

// schedule reports that a pod has left the scheduler's queue.
func (p *pod) schedule() bool {
	if p.state != pending {
		return true
	}
	switch f := p.fault(atScheduler); {
	case f != nil:
		p.block(f)
	case !p.quota && p.free() < p.size:
		if p.setCondition(corev1.PodScheduled, false, corev1.PodReasonUnschedulable, "the cluster is full") {
			p.changed()
		}
	default:
		p.bind()
	}
	return p.state != pending
}
