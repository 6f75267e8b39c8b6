package podautoscaler

import (
	"testing"
	"testing/synctest"
	"time"

	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/engine"
	"github.com/ebb-serving/ebb/pkg/autoscaler/pool"
	"github.com/ebb-serving/ebb/pkg/autoscaler/scaling"
)

func TestAMembersStep(t *testing.T) {
	type outcome struct {
		replicas, desired int32
		phase             scaling.Phase
	}
	full := pool.Grant{Reason: v1alpha1.ReasonPoolFull}
	for name, c := range map[string]struct {
		alone     outcome
		grant     pool.Grant
		in        scaling.Input
		unproxied bool
		want      outcome
	}{
		"a warm pod keeps it active": {
			alone: outcome{0, 0, scaling.Idle}, grant: pool.Grant{Pods: 1}, in: scaling.Input{Replicas: 1, Ready: 1}, want: outcome{1, 1, scaling.Active},
		},
		"one that was displaced sleeps, whatever its window says": {
			alone: outcome{1, 1, scaling.Activating}, want: outcome{0, 0, scaling.Idle},
		},
		"one that waits shows what it wants": {
			alone: outcome{3, 3, scaling.Activating}, grant: full, in: scaling.Input{Waiting: 3}, want: outcome{0, 3, scaling.Activating},
		},
		"the last pod stays until an activator is in the path": {
			alone: outcome{2, 2, scaling.Active}, grant: full, in: scaling.Input{Replicas: 2, Ready: 2}, unproxied: true, want: outcome{1, 2, scaling.Active},
		},
		"so does a warm one whose time is up": {
			alone: outcome{1, 0, scaling.Idle}, in: scaling.Input{Replicas: 1, Ready: 1}, unproxied: true, want: outcome{1, 1, scaling.Active},
		},
		"but not one that nothing routes to": {
			alone: outcome{0, 0, scaling.Idle}, in: scaling.Input{Replicas: 1, Ready: 1, Unrouted: true}, unproxied: true, want: outcome{0, 0, scaling.Idle},
		},
	} {
		h := scaling.Handover{Phase: scaling.Active}
		if !c.unproxied {
			h.ActivatorSince = time.Unix(1, 0)
		}
		c.in.Initialized = true
		step := withGrant(scaling.Step{Replicas: c.alone.replicas, Desired: c.alone.desired, Phase: c.alone.phase}, c.grant, engine.Result{Input: c.in, Synced: true}, h)
		if got := (outcome{step.Replicas, step.Desired, step.Phase}); got != c.want || !step.Proxy {
			t.Errorf("%s: the step is %+v, want %+v through the activator", name, step, c.want)
		}
	}
}

func TestTimeInTheQueueCountsAgainstNoDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pa, sks := newSnapshot(nil, nil).pa, &netv1alpha1.ServerlessService{}
		report := func(grant pool.Grant) (written bool) {
			before := pa.Status.DeepCopy()
			reportScale(pa, sks, scaling.Activating, false, 1, 0)
			new(Controller).reportGrant(pa, grant, true)
			return reportOutcome(pa, before, nil)
		}
		waits := pool.Grant{Pool: "gpus", Reason: v1alpha1.ReasonPoolFull, Message: "It is full.", Since: time.Now().Add(-briefWait)}
		report(waits)
		if isStarting(pa) {
			t.Error("the status of a first start that waits is held back")
		}
		time.Sleep(time.Hour)
		if report(waits) {
			t.Error("a wait that goes on is written again")
		}
		if report(pool.Grant{Pool: "gpus", Reason: v1alpha1.ReasonPoolDraining, Since: waits.Since}) {
			t.Error("the end of a wait changes its reason, for which a rollout would take back its swap")
		}
		if age := time.Since(handoverOf(pa, sks, time.Now()).Since); age != 0 {
			t.Errorf("%v in the queue count as its start", age)
		}
		report(pool.Grant{Pool: "gpus", Pods: 1})
		time.Sleep(time.Minute)
		if age := time.Since(handoverOf(pa, sks, time.Now()).Since); age != time.Minute {
			t.Errorf("a minute after the grant, its start has taken %v", age)
		}
	})
}
