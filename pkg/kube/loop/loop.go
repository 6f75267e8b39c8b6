// Package loop runs generated reconcilers so that a restart delays nobody.
//
// It differs from knative.dev/pkg's controller.Impl in three ways. Ownership comes
// from outside, through Group.Promote and Group.Demote. The objects that are checked
// only because ownership or settings changed wait in a resync queue, which enters
// the work queues one key at a time, behind all that users wait for. And an object
// is not reconciled from a status that we have replaced.
//
// No object can stop or starve the others, whether its reconcile panics, hangs or never rests.
package loop

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/logging/logkey"
	"knative.dev/pkg/reconciler"

	"github.com/ebb-serving/ebb/pkg/kube/mutation"
	"github.com/ebb-serving/ebb/pkg/kube/ratelimit"
)

// Key names an object.
type Key = types.NamespacedName

// Retries back off between these. The longest is how soon a repaired cause,
// such as a freed name, is noticed without an event.
const firstRetry, lastRetry = 10 * time.Millisecond, time.Minute

// A Reconciler is what the NewReconciler functions of pkg/client return.
type Reconciler interface {
	controller.Reconciler
	reconciler.LeaderAware
	IsLeaderFor(Key) bool
}

// A Loop reconciles one kind.
type Loop struct {
	name       string
	group      *Group
	logger     *zap.SugaredLogger
	reconciler Reconciler
	objects    cache.Store
	statuses   *mutation.Cache[metav1.Object]
	tries      *lru.Cache // see IsFirstTry
	queue      workqueue.TypedRateLimitingInterface[Key]
	metrics    *queueMetrics
}

// Add makes a Loop of r, which must be a Reconciler, and
// has it follow the informer of its kind. Call it before Run and Promote.
func (g *Group) Add(name string, r controller.Reconciler, informer cache.SharedInformer) *Loop {
	l := &Loop{
		name: name, group: g, logger: g.logger.Named(name).WithOptions(zap.IncreaseLevel(quieter{g.logger})),
		reconciler: r.(Reconciler), // Else a wiring mistake, found at start.
		objects:    informer.GetStore(), statuses: mutation.NewCache[metav1.Object](informer.GetStore()), metrics: newQueueMetrics(),
		tries: lru.New(mostTries),
	}
	// Only the innermost queue has a name, and so metrics. The delaying queue would count every timer as a retry.
	ready := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[Key]{Name: name, MetricsProvider: l.metrics, Clock: samplingClock{}})
	l.queue = workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](firstRetry, lastRetry),
		workqueue.TypedRateLimitingQueueConfig[Key]{
			DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[Key]{Queue: ready}),
		})
	g.loops = append(g.loops, l)
	Watch(l, informer, Self)
	return l
}

// Enqueue has the object reconciled ahead of the resync queue.
func (l *Loop) Enqueue(key Key) {
	if l.reconciler.IsLeaderFor(key) {
		l.group.resync.withdraw(resyncItem{l, key})
		l.queue.Add(key)
	}
}

// Owns reports whether the object is this process's to reconcile.
func (l *Loop) Owns(key Key) bool { return l.reconciler.IsLeaderFor(key) }

// EnqueueAfter has the object reconciled after a delay.
func (l *Loop) EnqueueAfter(key Key, delay time.Duration) { l.queue.AddAfter(key, delay) }

// Resync puts every owned object into the resync queue.
func (l *Loop) Resync() { l.ResyncIn(metav1.NamespaceAll) }

// ResyncIn is Resync for one namespace.
func (l *Loop) ResyncIn(namespace string) {
	for _, id := range l.objects.ListKeys() {
		if key := ParseKey(id); (namespace == metav1.NamespaceAll || key.Namespace == namespace) && l.reconciler.IsLeaderFor(key) {
			l.group.resync.add(resyncItem{l, key})
		}
	}
}

// inherit queues an object that this process has just come to own.
func (l *Loop) inherit(bucket reconciler.Bucket, key Key) {
	if !bucket.Has(key) {
		return
	}
	stored, _, _ := l.objects.GetByKey(storeKey(key))
	if o, ok := stored.(duckv1.KRShaped); ok && inProgress(o) {
		l.Enqueue(key)
		return
	}
	l.group.resync.add(resyncItem{l, key})
}

// recent is how long a user is taken to be waiting for an undecided object.
const recent = 5 * time.Minute

// inProgress tells an object that a user waits for from a settled one.
func inProgress(o duckv1.KRShaped) bool {
	ready := o.GetStatus().GetCondition(apis.ConditionReady)
	return o.GetStatus().ObservedGeneration != o.GetGeneration() || ready == nil ||
		ready.IsUnknown() && time.Since(ready.LastTransitionTime.Inner.Time) < recent
}

func storeKey(key Key) string { return cache.NamespacedNameAsObjectName(key).String() }

// ParseKey reads a key as a store or a work queue has it. A malformed one names nothing.
func ParseKey(id string) Key {
	name, _ := cache.ParseObjectName(id)
	return name.AsNamespacedName()
}

// process reconciles a key from the queue, and has it come again if need be.
func (l *Loop) process(key Key) {
	logger := l.logger.With(logkey.TraceID, string(uuid.NewUUID()), logkey.Key, storeKey(key))
	err := l.reconcile(logging.WithLogger(context.Background(), logger), key)
	switch requeue, delay := controller.IsRequeueKey(err); {
	case err == nil, controller.IsSkipKey(err), l.queue.ShuttingDown():
		l.queue.Forget(key)
	case requeue:
		l.queue.AddAfter(key, delay)
	case apierrors.IsConflict(err):
		logger.Debugw("Reconcile conflict", zap.Error(err))
		l.queue.AddRateLimited(key)
	default:
		logger.Errorw("Reconcile error", zap.Error(err))
		l.queue.AddRateLimited(key)
	}
}

func (l *Loop) reconcile(ctx context.Context, key Key) error {
	began := time.Now()
	finish, background := l.group.resync.claim(resyncItem{l, key})
	if !background {
		l.group.lastUrgent.Store(&began)
	}
	job := &ratelimit.Job{Background: background, Progress: l.group.progress, Owned: func() bool { return l.Owns(key) }}
	ctx, cancel := context.WithTimeout(ratelimit.WithJob(ctx, job), reconciler.DefaultTimeout)
	defer cancel()

	err := l.reconcileIfCurrent(ctx, key)
	requeued, _ := controller.IsRequeueKey(err)
	l.metrics.reconciled(time.Since(began), err == nil || requeued)
	if background {
		l.group.resynced(job.Writes())
		finish()
	}
	// Neither is a fault: ownership has moved, or the cache is about to show a deletion.
	if errors.Is(err, ratelimit.ErrFenced) || apierrors.IsNotFound(err) {
		return controller.NewRequeueAfter(time.Second)
	}
	return err
}

// cacheWait bounds the wait for a write of our own to come back.
const cacheWait = time.Second

// reconcileIfCurrent does not work from a status that we know to be out of date.
// The write would only conflict, and Events would be recorded twice. It waits rather
// than read our own write, so that the children's caches have time to catch up too.
// A panic becomes an error: to restart would only meet the same object again.
func (l *Loop) reconcileIfCurrent(ctx context.Context, key Key) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if l.awaitsDeletion(key) {
		return controller.NewRequeueAfter(terminatingRecheck)
	}
	if wait := time.Until(l.statuses.PendingSince(key).Add(cacheWait)); wait > 0 {
		return controller.NewRequeueAfter(wait)
	}
	return l.reconciler.Reconcile(context.WithValue(ctx, loopKey{}, l), storeKey(key))
}

// loopKey leads from a context to its Loop, since a generated reconciler passes nothing else to its client.
type loopKey struct{}

// RecordStatus takes the object of the reconcile under ctx, as a write of its status has returned it.
func RecordStatus(ctx context.Context, stored metav1.Object) {
	if l, ok := ctx.Value(loopKey{}).(*Loop); ok {
		l.statuses.Updated(stored)
	}
}
