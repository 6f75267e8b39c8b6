package loop

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/reconciler"
)

// tenants is a Loop of ConfigMaps in which each reconcile outside the namespace "good" misbehaves.
type tenants struct {
	reconciler.LeaderAwareFuncs
	*Loop

	client    *fake.Clientset
	misbehave func(context.Context) error

	mu    sync.Mutex
	calls map[string]int // by namespace
}

func startTenants(t *testing.T, misbehave func(context.Context) error, prepare func(*Loop, informers.SharedInformerFactory)) *tenants {
	t.Helper()
	r := &tenants{client: fake.NewClientset(), misbehave: misbehave, calls: map[string]int{}}
	factory, group := informers.NewSharedInformerFactory(r.client, 0), NewGroup(zap.NewNop().Sugar())
	r.Loop = group.Add("test", r, factory.Core().V1().ConfigMaps().Informer())
	if prepare != nil {
		prepare(r.Loop, factory)
	}
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	if err := group.Promote(reconciler.UniversalBucket(), nil); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { group.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return r
}

func (r *tenants) Reconcile(ctx context.Context, id string) error {
	key := ParseKey(id)
	r.mu.Lock()
	r.calls[key.Namespace]++
	r.mu.Unlock()
	if key.Namespace == "good" {
		return nil
	}
	return r.misbehave(ctx)
}

func (r *tenants) callsIn(namespace string) int {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[namespace]
}

func (r *tenants) create(t *testing.T, namespace string, n int) {
	t.Helper()
	for i := range n {
		o := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("o-", i)}}
		if _, err := r.client.CoreV1().ConfigMaps(namespace).Create(t.Context(), o, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
	}
}

func TestNoObjectStopsOrStarvesTheOthers(t *testing.T) {
	for name, misbehave := range map[string]func(context.Context) error{
		"it panics":      func(context.Context) error { panic("out of range") },
		"it hangs":       func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"it never rests": func(context.Context) error { return controller.NewRequeueImmediately() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const bad, good = 40, 5
				r := startTenants(t, misbehave, nil)
				r.create(t, "bad", bad)
				r.create(t, "good", good)
				time.Sleep(2*slowAfter + time.Millisecond)
				if n := r.callsIn("good"); n != good {
					t.Errorf("%d of the %d new objects behind them have been reconciled", n, good)
				}

				r.group.resync.add(resyncItem{r.Loop, Key{Namespace: "team/a", Name: "claimed.example"}})
				r.group.resync.add(resyncItem{r.Loop, Key{Namespace: "bad", Name: "o-0"}})
				r.group.resync.add(resyncItem{r.Loop, Key{Namespace: "good", Name: "o-0"}})
				time.Sleep(3 * slowAfter)
				if r.callsIn("good") != good+1 {
					t.Error("the resync queue has stopped")
				}
				if n, most := r.callsIn("bad"), bad*2*(hotAfter+int(paceWindow/hotPause)); n < workers || n > most {
					t.Errorf("the bad objects were reconciled %d times, want %d to %d", n, workers, most)
				}
			})
		})
	}
}

func TestAPanicOverAnEventCostsOnlyThatEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var index Index[*corev1.ConfigMap]
		concerns := func(o *corev1.ConfigMap) []Key {
			if o.Namespace == "bad" {
				panic("nil map")
			}
			return In("good", "other")
		}
		r := startTenants(t, func(context.Context) error { return nil }, func(l *Loop, f informers.SharedInformerFactory) {
			index = NewIndex(f.Core().V1().ConfigMaps().Informer(), "test", concerns)
			Watch(l, f.Core().V1().ConfigMaps().Informer(), concerns)
			Watch(l, f.Core().V1().ConfigMaps().Informer(), func(o *corev1.ConfigMap) []Key { return In("after-"+o.Namespace, "other") })
		})
		r.create(t, "bad", 1)
		if n := r.callsIn("after-bad"); n != 1 {
			t.Errorf("the next watch of the same informer brought %d reconciles, want 1", n)
		}
		r.create(t, "good", 1)
		if calls, indexed := r.callsIn("good"), len(index(Key{Namespace: "good", Name: "other"})); calls != 2 || indexed != 1 {
			t.Errorf("the next event brought %d reconciles and %d entries of the index, want 2 and 1", calls, indexed)
		}
	})
}

func TestPacesAreForgottenWithoutAFurtherReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s shares
		s.admit(Key{Name: "last"}, time.Now())
		time.Sleep(paceWindow)
		synctest.Wait()
		if len(s.paces) != 0 {
			t.Errorf("after the window, it keeps %v", s.paces)
		}
	})
}

func TestOnlyDeletionsAreReconciledInATerminatingNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startTenants(t, nil, nil)
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "good"}}
		_ = r.group.terminating.Add(namespace)
		r.create(t, "good", 2)
		if err := r.client.CoreV1().ConfigMaps("good").Delete(t.Context(), "o-0", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		if n := r.callsIn("good"); n != 1 {
			t.Errorf("there were %d reconciles, want only that of the deletion", n)
		}
		_ = r.group.terminating.Delete(namespace)
		time.Sleep(terminatingRecheck)
		if n := r.callsIn("good"); n != 3 {
			t.Errorf("there were %d reconciles, want both objects again once the namespace is a new one", n)
		}
	})
}
