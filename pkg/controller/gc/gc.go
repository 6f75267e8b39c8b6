// Package gc deletes a Configuration's old Revisions, as config-gc says, once
// they have answered their last request.
package gc

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/reconciler"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	generated "github.com/ebb-serving/ebb/pkg/client/injection/reconciler/serving/v1/configuration"
	autoscalinglisters "github.com/ebb-serving/ebb/pkg/client/listers/autoscaling/v1alpha1"
	listers "github.com/ebb-serving/ebb/pkg/client/listers/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/internal/recheck"
	"github.com/ebb-serving/ebb/pkg/controller/route/referrers"
	"github.com/ebb-serving/ebb/pkg/kube/child"
	"github.com/ebb-serving/ebb/pkg/kube/daemon"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/kube/status"
	"github.com/ebb-serving/ebb/pkg/settings"
)

type collector struct {
	*daemon.Daemon

	revisionsOf   loop.Index[*v1.Revision]
	podsOf        loop.Index[*corev1.Pod]
	referrers     referrers.Index
	orchestrators listers.RolloutOrchestratorLister
	stages        listers.StagePodAutoscalerLister
	autoscalers   autoscalinglisters.PodAutoscalerLister
	idle          idleTimes
}

// New adds the reconciler to g.
func New(d *daemon.Daemon, g *loop.Group) {
	kinds := d.Informers.Ebb.Serving().V1()
	c := &collector{
		Daemon:        d,
		revisionsOf:   loop.IndexByLabel[*v1.Revision](kinds.Revisions().Informer(), serving.ConfigurationLabel),
		podsOf:        loop.IndexByLabel[*corev1.Pod](d.Informers.OfRevisions.Core().V1().Pods().Informer(), serving.RevisionUIDLabel),
		referrers:     referrers.New(kinds.Routes().Informer()),
		orchestrators: kinds.RolloutOrchestrators().Lister(),
		stages:        kinds.StagePodAutoscalers().Lister(),
		autoscalers:   d.Informers.Ebb.Autoscaling().V1alpha1().PodAutoscalers().Lister(),
		idle:          idleTimes{since: map[loop.Key]map[types.UID]time.Time{}},
	}
	// The name is a released value of the work queues' metric label.
	l := g.Add("retention",
		generated.NewReconciler(context.Background(), d.Logger, d.Ebb, kinds.Configurations().Lister(), d.Recorder, c, status.SkipGenerated),
		kinds.Configurations().Informer())
	loop.Watch(l, kinds.Revisions().Informer(), func(rev *v1.Revision) []loop.Key {
		if rev.RoutingState() != v1.RoutingStateReserve {
			return nil
		}
		return loop.In(rev.Namespace, rev.Labels[serving.ConfigurationLabel])
	})
	loop.Watch(l, kinds.RolloutOrchestrators().Informer(), loop.Self)
	d.Settings.OnChange(l.Resync, settings.RetentionMap)
}

// ObserveDeletion implements reconciler.OnDeletionInterface.
func (c *collector) ObserveDeletion(_ context.Context, key loop.Key) error {
	c.idle.observe(key, nil, time.Now())
	return nil
}

func (c *collector) ReconcileKind(ctx context.Context, config *v1.Configuration) reconciler.Event {
	// Until the Configuration has taken in its template, that may name any of its revisions.
	if config.Status.ObservedGeneration != config.Generation {
		return nil
	}
	now, progress := time.Now(), c.progressOf(config)
	revisions := slices.DeleteFunc(c.revisionsOf(loop.KeyOf(config)), func(rev *v1.Revision) bool {
		// A Route that has just named a revision is ahead of that revision's label.
		return len(c.referrers.OfRevision(loop.KeyOf(rev))) > 0 || progress.MayReturnTo(rev.Name, now)
	})
	doomed, staleAt := collect(c.Settings.Load().Retention, config, revisions, now)
	idleSince := c.idle.observe(loop.KeyOf(config), c.idleAmong(doomed), now)
	next := recheck.Earliest(now, staleAt, progress.FallbackUntil())
	for _, rev := range doomed {
		if !drained(rev, idleSince[rev.UID], now) {
			next = now.Add(drainPoll)
			continue
		}
		if err := c.Ebb.ServingV1().Revisions(rev.Namespace).Delete(ctx, rev.Name, child.AsSeen(rev)); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting revision %q: %w", rev.Name, err)
		}
	}
	if next.IsZero() {
		return nil
	}
	return controller.NewRequeueAfter(next.Sub(now))
}

// progressOf is empty for a Configuration that has no rollout.
func (c *collector) progressOf(config *v1.Configuration) *v1.RolloutProgress {
	ro, err := c.orchestrators.RolloutOrchestrators(config.Namespace).Get(config.Name)
	if err != nil {
		return &v1.RolloutProgress{}
	}
	return &ro.Spec.Progress
}

func (c *collector) idleAmong(revisions []*v1.Revision) (idle []types.UID) {
	for _, rev := range revisions {
		// A lister's only error is that the object is missing.
		autoscaler, _ := c.autoscalers.PodAutoscalers(rev.Namespace).Get(rev.Name)
		stage, _ := c.stages.StagePodAutoscalers(rev.Namespace).Get(rev.Name)
		pods := c.podsOf(loop.Key{Namespace: rev.Namespace, Name: string(rev.UID)})
		if (usage{autoscaler, stage != nil, pods}).idle() {
			idle = append(idle, rev.UID)
		}
	}
	return idle
}
