package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ebb-serving/ebb/pkg/protocol/buckets"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
)

// gathered has every revision in the bucket of app, as a pool has its members.
type gathered struct{ *buckets.Layout }

func (g gathered) BucketOf(Key) buckets.Bucket { return g.Layout.BucketOf(app) }

func TestAPoolsBucketHearsOfMembersThatHashElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		member := Key{Namespace: "ns", Name: "m"}
		for layout.BucketOf(member) == layout.BucketOf(app) {
			member.Name += "m"
		}
		n := newNetwork(t)
		o := n.newOwner()
		enter(n.activator, app, 4)
		enter(n.activator, member, 3)
		time.Sleep(10*time.Second + 500*time.Millisecond)
		before := o.decide(nil).Input.Load.Stable

		o.mu.Lock()
		o.Layout = gathered{layout}
		o.mu.Unlock()
		o.SetPooled(sets.New(layout.BucketOf(app)))
		synctest.Wait()
		if got, _ := o.Decide(member, Subject{UID: "member", Policy: stock, Initialized: true}); got.Input.Waiting != 3 || !got.Synced {
			t.Errorf("with no time passing, the member has %+v; want 3 waiting", got.Input)
		}
		if after := o.decide(nil).Input.Load.Stable; after != before {
			t.Errorf("the new stream took the load of the bucket's own revision from %v to %v", before, after)
		}
	})
}

func TestAQueueIsNewsThoughNoMorePodsAreWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		o := n.newOwner()
		o.decide(&Record{Pods: 1, Proxy: true}, func(s *Subject) { s.NotifyOnQueue = true })
		time.Sleep(1500 * time.Millisecond)
		enter(n.activator, app, 1)
		n.activator.Meter(names.Revision(app)).Saturated()
		synctest.Wait()
		if got, _ := o.Latest(app); len(o.changed) != 1 || got.Decision.Pods != 1 || got.Input.Waiting != 1 {
			t.Errorf("%d reconciles were asked for at %+v; want one, for the same pod", len(o.changed), got.Decision)
		}
	})
}

func TestAPodBetweenTwoRequestsOfOneClientIsNotIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		steady, brief := n.addPod("steady", 1).Meter(names.Revision(app)), n.addPod("brief", 1).Meter(names.Revision(app))
		o := n.newOwner()
		o.decide(nil)
		time.Sleep(3500 * time.Millisecond)
		brief.Leave()
		time.Sleep(499 * time.Millisecond)
		steady.Leave() // The report at the end of the second finds no request.
		time.Sleep(200 * time.Millisecond)
		if got, _ := o.Latest(app); got.Busyness["steady"] != 1 || got.Busyness["brief"] != 0 {
			t.Errorf("the pods rank as %v, want only the steady one busy", got.Busyness)
		}
		time.Sleep(time.Second)
		if got, _ := o.Latest(app); got.Busyness["steady"] != 0 {
			t.Errorf("a second later they rank as %v, want both idle", got.Busyness)
		}
	})
}

func TestARequestThatReachesItsPodIsKnownToCountTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		o := n.newOwner()
		o.decide(nil)
		enter(n.activator, app, 2)
		time.Sleep(2500 * time.Millisecond)
		n.activator.Meter(names.Revision(app)).Leave()
		n.addPod("new", 1)
		o.decide(nil)
		synctest.Wait()
		if in := o.decide(nil).Input; in.InFlight != 3 || in.HandedOn != 1 {
			t.Errorf("before the activator's next report, the input is %+v", in)
		}
		time.Sleep(time.Second)
		if in := o.decide(nil).Input; in.InFlight != 2 || in.Waiting != 1 || in.HandedOn != 0 {
			t.Errorf("after it, the input is %+v", in)
		}
	})
}
