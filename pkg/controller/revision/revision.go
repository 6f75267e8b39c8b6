// Package revision gives each Revision a Deployment and a PodAutoscaler, and
// reports whether its pods can serve.
package revision

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/network"
	"knative.dev/pkg/reconciler"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	generated "github.com/ebb-serving/ebb/pkg/client/injection/reconciler/serving/v1/revision"
	autoscalinglisters "github.com/ebb-serving/ebb/pkg/client/listers/autoscaling/v1alpha1"
	listers "github.com/ebb-serving/ebb/pkg/client/listers/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/revision/digest"
	"github.com/ebb-serving/ebb/pkg/controller/revision/workload"
	"github.com/ebb-serving/ebb/pkg/kube/child"
	"github.com/ebb-serving/ebb/pkg/kube/daemon"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/kube/mutation"
	"github.com/ebb-serving/ebb/pkg/kube/status"
	"github.com/ebb-serving/ebb/pkg/protocol/peer"
	"github.com/ebb-serving/ebb/pkg/protocol/sidecarconfig"
	"github.com/ebb-serving/ebb/pkg/settings"
)

type revisionReconciler struct {
	*daemon.Daemon

	configurations listers.ConfigurationLister
	services       listers.ServiceLister
	orchestrators  listers.RolloutOrchestratorLister
	deployments    *mutation.Cache[*appsv1.Deployment]
	autoscalers    autoscalinglisters.PodAutoscalerLister
	podsOf         loop.Index[*corev1.Pod]
	quotasIn       loop.Index[*corev1.ResourceQuota]
	digests        *digest.Resolver
	upgrades       *upgradeLimiter
	wake           func(loop.Key, time.Duration)
}

// New adds the reconciler to g.
func New(d *daemon.Daemon, g *loop.Group) { add(d, g, digest.Registries(d.Kube)) }

func add(d *daemon.Daemon, g *loop.Group, lookup digest.Lookup) {
	kinds := d.Informers.Ebb.Serving().V1()
	autoscalers := d.Informers.Ebb.Autoscaling().V1alpha1().PodAutoscalers()
	deployments := d.Informers.OfRevisions.Apps().V1().Deployments()
	pods := d.Informers.OfRevisions.Core().V1().Pods().Informer()
	quotas := d.Informers.Everywhere.Core().V1().ResourceQuotas().Informer()
	r := &revisionReconciler{
		Daemon:         d,
		configurations: kinds.Configurations().Lister(),
		services:       kinds.Services().Lister(),
		orchestrators:  kinds.RolloutOrchestrators().Lister(),
		deployments:    mutation.NewCache[*appsv1.Deployment](deployments.Informer().GetStore()),
		autoscalers:    autoscalers.Lister(),
		podsOf:         loop.IndexByLabel[*corev1.Pod](pods, serving.RevisionUIDLabel),
		quotasIn:       loop.NewIndex(quotas, "namespaces", func(q *corev1.ResourceQuota) []loop.Key { return []loop.Key{namespaceKey(q.Namespace)} }),
	}
	l := g.Add("revision",
		generated.NewReconciler(context.Background(), d.Logger, d.Ebb, kinds.Revisions().Lister(), d.Recorder, r, status.SkipGenerated),
		kinds.Revisions().Informer())
	r.wake, r.digests = l.EnqueueAfter, digest.NewResolver(lookup, l.EnqueueAfter)
	r.upgrades = newUpgradeLimiter(l, d.Settings, deployments.Informer(), pods)
	loop.Watch(l, autoscalers.Informer(), loop.Self)
	loop.Watch(l, deployments.Informer(), loop.Label(serving.RevisionLabel))
	loop.Watch(l, pods, loop.Label(serving.RevisionLabel))
	loop.Watch(l, kinds.Configurations().Informer(), func(c *v1.Configuration) []loop.Key {
		return loop.In(c.Namespace, c.Status.LatestCreatedRevisionName)
	})
	revisionsOf := loop.IndexByLabel[*v1.Revision](kinds.Revisions().Informer(), serving.ConfigurationLabel)
	loop.Watch(l, kinds.RolloutOrchestrators().Informer(), func(ro *v1.RolloutOrchestrator) []loop.Key {
		return loop.Keys(slices.DeleteFunc(revisionsOf(loop.KeyOf(ro)), func(rev *v1.Revision) bool {
			return rev.IsReady() && rev.Status.GetCondition(v1.RevisionConditionPodsCurrent) == nil
		}))
	})
	watchQuotas(l, quotas, deployments.Informer(), kinds.Revisions().Informer())
	d.Settings.OnChange(l.Resync, settings.DeploymentMap, settings.AutoscalerMap, settings.FeaturesMap, settings.ObservabilityMap, settings.RolloutMap)
}

// ObserveDeletion implements reconciler.OnDeletionInterface.
func (r *revisionReconciler) ObserveDeletion(_ context.Context, key loop.Key) error {
	r.digests.Forget(key)
	r.upgrades.release(key)
	return nil
}

func (r *revisionReconciler) ReconcileKind(ctx context.Context, rev *v1.Revision) reconciler.Event {
	return status.Reconcile(ctx, r.Ebb.ServingV1().Revisions(rev.Namespace), rev, r.reconcile,
		func(rev *v1.Revision) bool { return rev.Conditions().GetTopLevelCondition().Message != "" })
}

func (r *revisionReconciler) reconcile(ctx context.Context, rev *v1.Revision) error {
	cfg, wasReady := r.Settings.Load(), rev.Conditions().IsHappy()
	scaling, _ := cfg.Scaling(rev.Annotations, ptr.Deref(rev.Spec.ContainerConcurrency, 0))
	rev.Status.LogURL = strings.ReplaceAll(cfg.Observability.LogURLTemplate, "${REVISION_UID}", string(rev.UID))
	resolved := r.resolveImages(rev, cfg.Deployment)
	if !resolved {
		return nil
	}

	role := r.roleOf(rev)
	if _, err := r.deployments.In(rev.Namespace).Get(workload.DeploymentName(rev.Name)); err != nil && !wasReady {
		if role.unplanned {
			rev.Conditions().MarkUnknown(v1.RevisionConditionResourcesAvailable, v1.ReasonDeploying, "")
			return nil
		}
		waits, err := r.awaitClaims(ctx, rev)
		if waits {
			return err
		}
	}
	deployment, wanted, err := r.ensureDeployment(ctx, rev, cfg, scaling, role)
	if err != nil {
		r.upgrades.release(loop.KeyOf(rev))
		return reportWriteFailure(rev, err)
	}
	pods := r.podsOf(loop.Key{Namespace: rev.Namespace, Name: string(rev.UID)})
	seen := childState{
		Observation:       diagnosis.Observe(rev, pods, scaling.Policy.ProgressDeadline, time.Now()),
		deployment:        deployment,
		autoscaler:        &v1alpha1.PodAutoscaler{},
		role:              role,
		alwaysSchedulable: cfg.Deployment.AlwaysSchedulable,
	}
	if pa, err := r.autoscalers.PodAutoscalers(rev.Namespace).Get(rev.Name); err == nil && metav1.IsControlledBy(pa, rev) {
		seen.autoscaler = pa
	}
	claims, err := r.checkClaims(ctx, rev, seen, workload.TemplateHash(deployment) != workload.TemplateHash(wanted))
	if err != nil {
		r.upgrades.release(loop.KeyOf(rev))
		return err
	}
	seen.ClaimFault = claims.fault
	recordClaimFault(rev, claims.fault)
	reportState(rev, seen)
	if at := seen.NextDue(); !at.IsZero() {
		r.wake(loop.KeyOf(rev), at.Sub(seen.Now))
	}

	want := makeAutoscaler(rev, scaling, reachability(rev, r.isNewest(rev), seen))
	if role.bounded && !seen.autoscaler.IsInitialized() {
		want.Annotations[serving.StagedAnnotation] = "true"
	}
	if _, err := child.Ensure(ctx, r.autoscalers.PodAutoscalers(rev.Namespace), r.Ebb.AutoscalingV1alpha1().PodAutoscalers(rev.Namespace),
		want, func(have *v1alpha1.PodAutoscaler) {
			have.Labels, have.Annotations, have.Spec = want.Labels, want.Annotations, want.Spec
		}); err != nil {
		r.upgrades.release(loop.KeyOf(rev))
		return reportWriteFailure(rev, err)
	}
	if !wasReady && rev.Conditions().IsHappy() {
		r.Recorder.Event(rev, corev1.EventTypeNormal, "RevisionReady", "The revision can serve")
	}
	deployment, err = r.upgradeSidecar(ctx, rev, wanted, seen, cfg, scaling)
	if err != nil {
		return reportWriteFailure(rev, err)
	}
	return errors.Join(r.retryQuota(ctx, deployment), r.retryClaims(ctx, claims))
}

// ensureDeployment makes one that is missing. Changing one is for upgradeSidecar.
func (r *revisionReconciler) ensureDeployment(ctx context.Context, rev *v1.Revision, cfg *settings.Snapshot, scaling settings.Scaling, role rolloutRole) (have, want *appsv1.Deployment, err error) {
	want, err = workload.Deployment(rev, cfg, scaling.Policy, workload.Credentials{
		Announce: sidecarconfig.Announce{
			Namespace:     r.Namespace,
			ClusterDomain: network.GetClusterDomainName(),
			Token:         r.PeerKey().Token(peer.Announce, string(rev.UID)),
		},
		LoadToken: r.PeerKey().Token(peer.Read, string(rev.UID)),
	})
	if err != nil {
		return nil, nil, err
	}
	// This is no part of the hash: a setting that the revision overrides must not replace its pods.
	want.Spec.Template.Annotations[workload.SidecarAnnotation] = r.upgrades.sidecarOf(cfg)
	if role.bounded || role.passedOver {
		want.Spec.Replicas = new(int32(0)) // The autoscaler raises it to the stage's count.
	}
	have, err = child.Ensure(ctx, r.deployments.In(rev.Namespace), r.Kube.AppsV1().Deployments(rev.Namespace), want, func(*appsv1.Deployment) {})
	return have, want, err
}

// superseded reports that nobody waits for rev to get what it lacks.
func (r *revisionReconciler) superseded(rev *v1.Revision) bool {
	return rev.RoutingState() == v1.RoutingStateReserve && !r.isNewest(rev)
}

// isNewest is true without a Configuration too: nothing has superseded rev then.
func (r *revisionReconciler) isNewest(rev *v1.Revision) bool {
	c, err := r.configurations.Configurations(rev.Namespace).Get(rev.Labels[serving.ConfigurationLabel])
	return err != nil || c.IsNewest(rev)
}
