package pool

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/reconciler"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/kube/status"
)

const (
	// promotionWait is the pause of a reconcile that has overtaken a promotion.
	promotionWait = 10 * time.Millisecond
	// listingTime is how long the inventory may take to fill before the status says so.
	listingTime = 30 * time.Second
)

// kindReconciler allocates a pool, and reports what seldom changes.
type kindReconciler struct{ pools *Pools }

func (k kindReconciler) ObserveDeletion(_ context.Context, key loop.Key) error {
	k.pools.Forget(func(other loop.Key) bool { return other == key })
	return nil
}

func (k kindReconciler) ReconcileKind(ctx context.Context, stored *poolv1alpha1.CapacityPool) reconciler.Event {
	k.pools.reload()
	d, one := k.pools.directory.find(stored.Name), k.pools.ownedPool(stored.Name)
	var report func(*poolv1alpha1.CapacityPool)
	switch {
	case d == nil || d.UID != stored.UID || d.Generation != stored.Generation:
		return nil // It has changed again, which brings the next reconcile.
	case d.fault != nil:
		k.pools.Forget(func(other loop.Key) bool { return other == d.key() })
		report = d.reportFault
	case one == nil:
		return controller.NewRequeueAfter(promotionWait)
	default:
		report = one.tick()
	}
	if report == nil {
		return controller.NewRequeueAfter(time.Second)
	}
	return status.Reconcile(ctx, k.pools.daemon.Ebb.PoolV1alpha1().CapacityPools(), stored,
		func(_ context.Context, p *poolv1alpha1.CapacityPool) error { report(p); return nil }, nil)
}

func (d *definition) reportFault(p *poolv1alpha1.CapacityPool) {
	p.Status.Capacity, p.Status.Nodes, p.Status.Members = nil, nil, new(int32(0))
	p.Conditions().MarkUnknown(poolv1alpha1.ConditionCapacitySufficient, d.reason, "The pool is not active.")
	p.Conditions().MarkFalse(poolv1alpha1.ConditionActive, d.reason, "%.1000s", strings.ReplaceAll(d.fault.Error(), "\n", "; "))
	reportOversized(p, nil)
}

// tick allocates, and returns what fills in the status. That is nil while there is nothing to say yet.
func (p *pool) tick() func(*poolv1alpha1.CapacityPool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	allocated := p.allocateLocked(loop.Key{})
	switch {
	case allocated:
		return p.summaryLocked().report
	case p.allocated.IsZero() && time.Since(p.opened) > listingTime:
		return reportUnlisted
	default:
		return nil
	}
}

func reportUnlisted(p *poolv1alpha1.CapacityPool) {
	p.Conditions().MarkTrue(poolv1alpha1.ConditionActive)
	p.Conditions().MarkFalse(poolv1alpha1.ConditionCapacitySufficient, poolv1alpha1.ReasonDevicesUnknown,
		"The autoscaler cannot list what the nodes have, so no member is scaled. Its log says why; spec.deviceClass needs the API resource.k8s.io/v1.")
}

// A summary is the part of an allocation that goes into the status.
type summary struct {
	capacity, nodes, services int32
	// oversized has a sentence for each member whose pod fits nowhere.
	oversized []string
}

func (p *pool) summaryLocked() summary {
	s, services := summary{nodes: int32(len(p.survey.Nodes))}, sets.New[serviceKey]()
	s.capacity, _ = p.capacityLocked()
	for _, m := range p.members {
		if !m.granted {
			continue
		}
		services.Insert(m.service())
		if m.grant.Wait.Reason == allocator.WaitTooLarge {
			s.oversized = append(s.oversized, fmt.Sprintf("A pod of %s asks for %d devices in %s, and can get at most %d.",
				m.key, m.devices, p.requestFieldLocked(), p.largestLocked(m)))
		}
	}
	s.services = int32(len(services))
	return s
}

func (s summary) report(p *poolv1alpha1.CapacityPool) {
	const sufficient = poolv1alpha1.ConditionCapacitySufficient
	p.Status.Capacity, p.Status.Nodes, p.Status.Members = &s.capacity, &s.nodes, &s.services
	conditions := p.Conditions()
	conditions.MarkTrue(poolv1alpha1.ConditionActive)
	switch guaranteed := p.Spec.Guaranteed(); {
	case s.nodes == 0 && p.Spec.Capacity == nil:
		field := "spec.resource"
		if p.Spec.DeviceClass != "" {
			field = "spec.deviceClass"
		}
		conditions.MarkFalse(sufficient, poolv1alpha1.ReasonNoDevices,
			"No ready node has %s. Check %s and spec.nodeSelector, or set spec.capacity if pending pods bring new nodes.", p.Spec.Devices(), field)
	case guaranteed > int64(s.capacity):
		conditions.MarkFalse(sufficient, poolv1alpha1.ReasonGuaranteesExceedCapacity,
			"The guarantees in spec.shares add up to %d, and other workloads leave the nodes %d devices. Lower the guarantees, or add nodes.", guaranteed, s.capacity)
	default:
		conditions.MarkTrue(sufficient)
	}
	reportOversized(p, s.oversized)
}

func reportOversized(p *poolv1alpha1.CapacityPool, oversized []string) {
	if len(oversized) == 0 {
		_ = p.Conditions().ClearCondition(poolv1alpha1.ConditionMembersFit) // It fails only for a condition that Ready depends on.
		return
	}
	message := slices.Min(oversized) + " Ask for fewer, or add a larger node."
	if len(oversized) > 1 {
		message += fmt.Sprintf(" In all, %d revisions are too large.", len(oversized))
	}
	p.Conditions().SetCondition(apis.Condition{
		Type: poolv1alpha1.ConditionMembersFit, Status: corev1.ConditionFalse, Severity: apis.ConditionSeverityWarning,
		Reason: poolv1alpha1.ReasonPodTooLarge, Message: message,
	})
}
