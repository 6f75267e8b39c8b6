package loop

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"knative.dev/pkg/reconciler"

	"github.com/ebb-serving/ebb/pkg/kube/ratelimit"
)

// summaryDelay joins the resyncs of buckets that arrive one after another into
// one line of the log.
const summaryDelay = time.Second

// While users' work is going on, which is for lull after each such reconcile, the
// resync queue rests restFactor times as long as it works. It then takes a fifth of a
// core and still ends. maxRest is for reconciles that only waited for a write.
const (
	lull       = 250 * time.Millisecond
	restFactor = 4
	maxRest    = 40 * time.Millisecond
)

// A Group is a process's loops, which share ownership and a resync queue.
type Group struct {
	logger   *zap.SugaredLogger
	loops    []*Loop
	watches  watches
	resync   *resyncQueue
	progress flowcontrol.PassiveRateLimiter
	// lastUrgent is when a reconcile from outside the resync queue last began.
	lastUrgent atomic.Pointer[time.Time]
	// checked is the resync queue's objects, skipped those that needed no write, and written its writes.
	checked, skipped, written atomic.Int64
	// terminating has the namespaces that are being deleted.
	terminating cache.Store
}

var _ reconciler.LeaderAware = (*Group)(nil)

// NewGroup returns an empty Group that owns nothing.
func NewGroup(logger *zap.SugaredLogger) *Group {
	return &Group{
		logger: logger, watches: watches{of: map[cache.SharedInformer][]func(metav1.Object){}}, resync: newResyncQueue(),
		progress: ratelimit.NewProgressBudget(), terminating: cache.NewStore(cache.MetaNamespaceKeyFunc),
	}
}

// Promote starts reconciling a bucket's objects. The informers must have synced.
// The Group does its own queueing, so the second argument is not used.
func (g *Group) Promote(bucket reconciler.Bucket, _ func(reconciler.Bucket, Key)) (err error) {
	for _, l := range g.loops {
		err = errors.Join(err, l.reconciler.Promote(bucket, l.inherit))
	}
	return err
}

// Demote stops reconciling a bucket's objects. A reconcile that is running
// sends no further write.
func (g *Group) Demote(bucket reconciler.Bucket) {
	for _, l := range g.loops {
		l.reconciler.Demote(bucket)
	}
}

// Run works until ctx ends and the running reconciles have returned.
func (g *Group) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, l := range g.loops {
		running.Go(l.dispatch)
	}
	g.feed(ctx)
	for _, l := range g.loops {
		l.queue.ShutDown()
	}
	running.Wait()
}

// feed hands the resync queue to the work queues, one object at a time. It does not wait for a slow one.
func (g *Group) feed(ctx context.Context) {
	var checked, unchanged, writes int64 // as of the last summary
	var began, ended time.Time
	for {
		next, done, ok := g.resync.next()
		if ok {
			fed := time.Now()
			if began.IsZero() {
				began = fed
			}
			next.loop.queue.Add(next.key)
			select {
			case <-ctx.Done():
				return
			case <-done:
			case <-time.After(slowAfter):
			}
			ended = time.Now()
			if urgent := g.lastUrgent.Load(); urgent != nil && time.Since(*urgent) < lull {
				time.Sleep(min(restFactor*time.Since(fed), maxRest))
			}
			continue
		}
		var summary <-chan time.Time
		if !began.IsZero() {
			summary = time.After(summaryDelay)
		}
		select {
		case <-ctx.Done():
			return
		case <-g.resync.added:
		case <-summary:
			g.logger.Infow("Resync finished", "checked", g.checked.Load()-checked, "skippedWrites", g.skipped.Load()-unchanged,
				"writes", g.written.Load()-writes, "took", ended.Sub(began))
			checked, unchanged, writes, began = g.checked.Load(), g.skipped.Load(), g.written.Load(), time.Time{}
		}
	}
}

// resynced counts an object of the resync queue.
func (g *Group) resynced(writes int) {
	g.checked.Add(1)
	g.written.Add(int64(writes))
	if writes == 0 {
		g.skipped.Add(1)
	}
}

// quieter passes warnings and errors, and the rest only while debugging.
// Generated reconcilers log each of their Events at info.
type quieter struct{ logger *zap.SugaredLogger }

func (q quieter) Enabled(level zapcore.Level) bool {
	current := q.logger.Level()
	return level >= current && (level >= zapcore.WarnLevel || current == zapcore.DebugLevel)
}
