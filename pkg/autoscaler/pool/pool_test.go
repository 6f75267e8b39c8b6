package pool

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/autoscaler/pool/inventory"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/observability/metric"
)

var epoch = time.Unix(1_000_000, 0)

func stored(name string, age time.Duration, kind string) *poolv1alpha1.CapacityPool {
	p := &poolv1alpha1.CapacityPool{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(epoch.Add(-age))},
		Spec:       poolv1alpha1.CapacityPoolSpec{Resource: "a.io/gpu"},
	}
	if kind != "" {
		p.Spec.NodeSelector = map[string]string{"kind": kind}
	}
	return p
}

func TestWhichPoolARevisionJoins(t *testing.T) {
	broken := stored("broken", 4*time.Hour, "tiny")
	broken.Spec.MaxWait = "soon"
	pools, _ := define(t.Context(), []*poolv1alpha1.CapacityPool{stored("all", time.Hour, ""), stored("big", 2*time.Hour, "big"), stored("small", 3*time.Hour, "small"), broken})
	for _, d := range pools {
		if want := map[string]string{"all": poolv1alpha1.ReasonOverlap, "broken": poolv1alpha1.ReasonInvalid}[d.Name]; d.reason != want {
			t.Errorf("pool %s has the fault %q, want %q", d.Name, d.reason, want)
		}
	}
	for _, c := range []struct {
		asks       corev1.ResourceName
		kind, want string
	}{
		{"a.io/gpu", "big", "big"}, {"a.io/gpu", "", "small"}, {"a.io/gpu", "tiny", ""}, {"a.io/tpu", "big", ""}, {"cpu", "big", ""},
	} {
		spec := &corev1.PodSpec{
			NodeSelector: stored("", 0, c.kind).Spec.NodeSelector,
			Containers:   []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{c.asks: resource.MustParse("2")}}}},
		}
		got, known := choose(pools, inventory.New(nil, nil, nil), loop.Key{}, Template{Spec: spec}, membership{})
		if !known || got.pool != c.want || c.want != "" && got.devices != 2 {
			t.Errorf("a pod of %s on %q nodes has %+v, want pool %q", c.asks, c.kind, got, c.want)
		}
	}
}

func TestThePhaseOfAPod(t *testing.T) {
	pod := func(age time.Duration, waiting string, restarts int32) *corev1.Pod {
		p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node"}}
		p.CreationTimestamp = metav1.NewTime(epoch.Add(-24 * time.Hour))
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, LastTransitionTime: metav1.NewTime(epoch.Add(-age))}}
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: restarts, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: waiting}}}}
		return p
	}
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		want allocator.Phase
	}{
		"a long pull":       {pod(9*time.Minute, "ContainerCreating", 0), allocator.Starting},
		"past its deadline": {pod(11*time.Minute, "ContainerCreating", 0), allocator.Failing},
		"a first crash":     {pod(20*time.Second, "CrashLoopBackOff", 1), allocator.Starting},
		"a crash loop":      {pod(50*time.Second, "CrashLoopBackOff", 3), allocator.Failing},
		"a missing image":   {pod(2*time.Minute, "ImagePullBackOff", 0), allocator.Failing},
	} {
		if got, _ := (&Request{ProgressDeadline: 10 * time.Minute}).phaseOf(c.pod, epoch); got != c.want {
			t.Errorf("%s is %s, want %s", name, got, c.want)
		}
	}
}

// twoTenants has a member that holds two pods of 2 devices, one of them busy, and another namespace's that holds none.
func twoTenants(t *testing.T) (p *pool, holder, waiter *member) {
	t.Helper()
	pools, _ := define(t.Context(), []*poolv1alpha1.CapacityPool{stored("gpus", 0, "")})
	p = newPool(nil, pools[0])
	p.def, p.allocated = pools[0], epoch
	holder = &member{key: loop.Key{Namespace: "hidden-team", Name: "hidden-00001"}, request: Request{Service: "hidden"}, pods: []allocator.Pod{
		{Node: "a", Phase: allocator.Ready, Busyness: 2}, {Node: "a", Phase: allocator.Ready}, {Phase: allocator.Pending},
	}}
	waiter = &member{key: loop.Key{Namespace: "team", Name: "model-00001"}, request: Request{Service: "model"}}
	for _, m := range []*member{holder, waiter} {
		m.devices, m.granted, p.members[m.key] = 2, true, m
	}
	return p, holder, waiter
}

func TestATenantIsToldNoNameFromAnotherNamespace(t *testing.T) {
	p, holder, waiter := twoTenants(t)
	waiter.displaced = &displacement{reason: allocator.ClaimTurn, by: p.partyLocked(allocator.Key(holder.key)), standing: true}
	for _, reason := range []allocator.WaitReason{allocator.WaitDraining, allocator.WaitMinResidency, allocator.WaitBusy, allocator.WaitQueued, allocator.WaitReserved} {
		waiter.grant.Wait = allocator.Wait{Reason: reason, Behind: []allocator.Key{allocator.Key(holder.key)}}
		_, message := p.conditionLocked(waiter)
		view := p.memberLocked(waiter, reader{namespace: "team"}, epoch)
		text, _ := json.Marshal(view)
		if told := string(text) + message + p.becauseLocked(waiter); strings.Contains(told, "hidden") || !strings.Contains(view.Wait.Because, "another namespace") {
			t.Errorf("while %s, the tenant is told %s", reason, told)
		}
		if whole := p.memberLocked(waiter, reader{administrator: true}, epoch); !strings.Contains(whole.Wait.Because, "hidden-team/hidden") {
			t.Errorf("while %s, the administrator is told %q", reason, whole.Wait.Because)
		}
	}
}

func TestDeviceSecondsAndWaitsAreCounted(t *testing.T) {
	p, _, waiter := twoTenants(t)
	p.chargeLocked(epoch.Add(10 * time.Second))
	p.countWaitLocked(waiter, allocator.Grant{Wait: allocator.Wait{Reason: allocator.WaitBusy}}, epoch)
	p.countWaitLocked(waiter, allocator.Grant{Wait: allocator.Wait{Reason: allocator.WaitDraining}}, epoch.Add(5*time.Second))
	p.countWaitLocked(waiter, allocator.Grant{Pods: 1}, epoch.Add(7*time.Second))

	var registry metric.Registry
	registry.Add(p.collect)
	got := map[string]float64{}
	for _, family := range registry.Gather(metric.Current) {
		for _, series := range family.Series {
			got[family.Name+" "+strings.Join(series.Labels, " ")] = series.Value
		}
	}
	for series, want := range map[string]float64{
		"ebb.pool.held.devices gpus hidden-team hidden":        4,
		"ebb.pool.held.device_seconds gpus hidden-team hidden": 40,
		"ebb.pool.busy.device_seconds gpus hidden-team hidden": 20,
		"ebb.pool.held.device_seconds gpus team model":         0,
		"ebb.pool.displacements gpus team model Turn":          0,
		"ebb.pool.wait.duration gpus team model":               7,
	} {
		if value, exists := got[series]; !exists || value != want {
			t.Errorf("%s is %v (it exists: %t), want %v", series, value, exists, want)
		}
	}
}

func TestAServicesWaitOutlastsARevisionAndAnAutoscaler(t *testing.T) {
	old := &member{key: loop.Key{Name: "old"}, request: Request{Service: "s", AwaitingSince: epoch, Demand: allocator.Demand{Partial: true}}}
	next := &member{key: loop.Key{Name: "new"}, request: Request{Service: "s"}}
	var queues map[serviceKey]time.Time
	expect := func(when string, want time.Time) {
		t.Helper()
		queues = followQueues(queues, []*member{old, next}, epoch.Add(time.Minute))
		old.granted, next.granted = true, true
		if got := queues[old.service()]; !got.Equal(want) {
			t.Errorf("%s, it has waited since %v, want %v", when, got, want)
		}
	}
	expect("before a new owner has heard the activators", epoch)
	old.request.Demand = allocator.Demand{Waiting: 1}
	expect("once it has", epoch)
	old.request.Demand.Waiting, next.request.Demand.Waiting = 0, 1
	expect("after the requests have moved", epoch)
	next.pods = []allocator.Pod{{Node: "a", Phase: allocator.Starting}}
	expect("with a pod", time.Time{})
	next.pods[0].Phase = allocator.Leaving
	expect("after it has lost that", epoch.Add(time.Minute))
}

func TestAPodThatIsNotHeardYetIsNotCalledBusy(t *testing.T) {
	p, holder, waiter := twoTenants(t)
	holder.pods = []allocator.Pod{{Node: "a", Phase: allocator.Ready, Busyness: 1}}
	holder.request.Demand.Partial, holder.request.Busyness = true, map[types.UID]int{"pod": 1}
	waiter.grant.Wait = allocator.Wait{Reason: allocator.WaitBusy, Behind: []allocator.Key{allocator.Key(holder.key)}, Until: epoch.Add(time.Minute)}
	if _, busy := holder.held(); busy != 0 {
		t.Errorf("%d devices count as busy", busy)
	}
	if because := p.memberLocked(waiter, reader{administrator: true}, epoch).Wait.Because; !strings.Contains(because, "still starting") {
		t.Errorf("the one behind it is told %q", because)
	}
}
