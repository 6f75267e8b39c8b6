package revision

import (
	"cmp"
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/controller"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling"
	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/revision/preflight"
	"github.com/ebb-serving/ebb/pkg/controller/revision/upgrade"
	"github.com/ebb-serving/ebb/pkg/controller/revision/workload"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/protocol/upgraderecord"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// cacheLag is the pause of a reconcile that has found its Deployment out of date.
const cacheLag = 100 * time.Millisecond

// upgradeSidecar takes rev's Deployment one step towards want, and returns it.
func (r *revisionReconciler) upgradeSidecar(ctx context.Context, rev *v1.Revision, want *appsv1.Deployment, seen childState, m *memory,
	cfg *settings.Snapshot, scaling settings.Scaling,
) (*appsv1.Deployment, error) {
	key, have := loop.KeyOf(rev), seen.deployment
	if have.Labels[serving.DeploymentHashLabel] == want.Labels[serving.DeploymentHashLabel] && !hasUpgradeState(have) {
		r.upgrades.release(key)
		m.freshHistory, m.upgradeCheck = diagnosis.History{}, polled[*diagnosis.Finding]{}
		reportUpgrade(rev, upgrade.Decision{})
		return have, nil
	}

	s, rechecks := upgradeSnapshot(want, seen, m)
	if s.Outdated && s.Scale > 0 && len(rev.Spec.ResourceClaims) > 0 {
		if err := m.upgradeCheck.refresh(seen.Now, func() (*diagnosis.Finding, error) { return preflight.Check(ctx, r.Kube, want, nil) }); err != nil {
			return nil, err
		}
		if found := m.upgradeCheck.value; found != nil {
			s.Missing, rechecks = found.Message(), append(rechecks, m.upgradeCheck.next)
		}
	}
	s.Policy, s.Cappable = workload.RolloutSettings(rev, seen.autoscaler, cfg).Policy, scaling.Class == autoscaling.KPA
	decision := r.upgrades.decide(key, cfg, s)
	written, err := r.editDeployment(ctx, have, func(d *appsv1.Deployment) { applyDecision(d, want, s, decision) })
	if decision.Rewrite == upgrade.ToWanted && diagnosis.Refused(err) {
		s.Refusal = fmt.Sprintf("%.1000v", err)
		decision = r.upgrades.decide(key, cfg, s)
		written, err = r.editDeployment(ctx, have, func(d *appsv1.Deployment) { applyDecision(d, want, s, decision) })
	}
	if err != nil {
		if !s.Record.Active() {
			r.upgrades.release(key) // A namespace that refuses the write must not hold up the others.
		}
		return nil, err
	}

	reportUpgrade(rev, decision)
	r.recordUpgradeEvent(rev, s, decision)
	r.wakeAt(rev, seen.Now, append(rechecks, decision.Recheck)...)
	if decision.State == upgrade.Current && workload.TemplateHash(written) != s.Wanted {
		r.wake(key, 0) // Its upgrade has ended, and it needs another.
	}
	return written, nil
}

// editDeployment reads the Deployment in full first, since the cache has no pod spec.
func (r *revisionReconciler) editDeployment(ctx context.Context, have *appsv1.Deployment, edit func(*appsv1.Deployment)) (*appsv1.Deployment, error) {
	trial := have.DeepCopy()
	edit(trial)
	if equality.Semantic.DeepEqual(trial, have) {
		return have, nil
	}
	client := r.Kube.AppsV1().Deployments(have.Namespace)
	d, err := client.Get(ctx, have.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Deployment %q: %w", have.Name, err)
	}
	if d.UID != have.UID || d.Generation != have.Generation {
		return nil, controller.NewRequeueAfter(cacheLag)
	}
	edit(d)
	d, err = client.Update(ctx, d, metav1.UpdateOptions{})
	if err != nil {
		return nil, fmt.Errorf("updating Deployment %q: %w", have.Name, err)
	}
	r.deployments.Updated(d)
	return d, nil
}

// upgradeSnapshot also returns when time alone may change the snapshot.
func upgradeSnapshot(want *appsv1.Deployment, seen childState, m *memory) (s upgrade.Snapshot, rechecks []time.Time) {
	d, pa := seen.deployment, seen.autoscaler
	s = upgrade.Snapshot{
		Now: seen.Now, Record: upgraderecord.Read(d.Annotations), Wanted: workload.TemplateHash(want), Outdated: workload.TemplateHash(d) != workload.TemplateHash(want),
		Scale: ptr.Deref(d.Spec.Replicas, 1), Desired: ptr.Deref(pa.Status.DesiredScale, -1),
		Staged: seen.role.bounded || pa.Spec.Reachability == v1alpha1.Unreachable,
	}
	var fresh, stale []*corev1.Pod
	for _, pod := range seen.Pods {
		if pod.Annotations[workload.GenerationAnnotation] == d.Spec.Template.Annotations[workload.GenerationAnnotation] {
			fresh = append(fresh, pod)
		} else {
			stale = append(stale, pod)
		}
	}
	s.Fresh, s.Stale = diagnosis.CountPods(fresh, seen.Now), diagnosis.CountPods(stale, seen.Now)

	// An upgrade answers only for the pods that it makes, and asks for some beyond the scale.
	own := seen.Observation
	own.Pods, own.Wanted = fresh, max(s.Fresh.Live, s.Scale-s.Stale.Live)
	if update := d.Spec.Strategy.RollingUpdate; s.Record.Mixed() && update != nil && update.MaxSurge != nil {
		own.Wanted = max(own.Wanted, s.Scale+min(update.MaxSurge.IntVal, s.Stale.Live)-s.Stale.Live)
	}
	if own.Suspect() != seen.Suspect() {
		own.Events = nil
	}
	found, history, changes := diagnosis.Diagnose(own, m.freshHistory)
	m.freshHistory = history
	switch confirmed := diagnosis.Confirmed(found.Record(), seen.Now); confirmed.Class {
	case v1.ClassNoRoom:
		s.NoCapacity = confirmed.Message
	default:
		s.Failure = confirmed.Message
	}
	if all := diagnosis.Confirmed(seen.diagnosis.Record(), seen.Now); all.Class == v1.ClassNoRoom {
		s.NoCapacity = cmp.Or(s.NoCapacity, all.Message)
	}
	return s, []time.Time{changes, diagnosis.NextLoss(seen.Pods, seen.Now)}
}

func reportUpgrade(rev *v1.Revision, decision upgrade.Decision) {
	c := apis.Condition{
		Type: v1.RevisionConditionPodsCurrent, Status: corev1.ConditionUnknown, Severity: apis.ConditionSeverityInfo, Message: decision.Message,
	}
	switch decision.State {
	case upgrade.Current, upgrade.ScaledToZero:
		_ = rev.Conditions().ClearCondition(c.Type) // It fails only for a condition that Ready depends on.
		return
	case upgrade.Queued, upgrade.Deferred:
		c.Reason = v1.ReasonWaitingForTurn
	case upgrade.Upgrading:
		c.Reason = v1.ReasonReplacingPods
	case upgrade.WaitingForCapacity:
		c.Reason = v1.ReasonWaitingForCapacity
	case upgrade.RolledBack:
		c.Status, c.Reason = corev1.ConditionFalse, v1.ReasonRolledBack
	}
	rev.Conditions().SetCondition(c)
}

// recordUpgradeEvent records an Event at the end of an upgrade.
func (r *revisionReconciler) recordUpgradeEvent(rev *v1.Revision, s upgrade.Snapshot, decision upgrade.Decision) {
	switch {
	case decision.Record.Phase == upgraderecord.Withdrawn && decision.Record != s.Record:
		r.Recorder.Event(rev, corev1.EventTypeWarning, "PodsNotReplaced", decision.Message)
	case s.Record.Phase == upgraderecord.Advancing && !decision.Record.Active() && decision.Rewrite == upgrade.Keep:
		r.Recorder.Event(rev, corev1.EventTypeNormal, "PodsReplaced", "All pods have the new sidecar and settings")
	}
}
