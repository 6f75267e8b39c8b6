//go:build e2e

package rollout

import (
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
)

// life is when each step of a pod was seen.
type life struct{ made, ready, deleted, ended time.Time }

// A census sees every change to a Service's pods. A pod counts from when it is
// made until its containers have ended, whether or not it has a node.
type census struct {
	mu          sync.Mutex
	lives       map[string]*life
	most        int
	fewestReady int
	stopped     bool
}

func takeCensus(t testing.TB, cluster *live.Cluster, ns *kube.Namespace) *census {
	t.Helper()
	c := &census{lives: map[string]*life{}}
	factory := informers.NewSharedInformerFactoryWithOptions(cluster.Kube, 0, informers.WithNamespace(ns.Name),
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = kube.ServiceLabel }))
	handler, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { c.see(obj.(*corev1.Pod), false) },
		UpdateFunc: func(_, obj any) { c.see(obj.(*corev1.Pod), false) },
		DeleteFunc: func(obj any) { c.see(obj.(*corev1.Pod), true) },
	})
	if err != nil {
		t.Fatal(err)
	}
	factory.Start(t.Context().Done())
	cache.WaitForCacheSync(t.Context().Done(), handler.HasSynced)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fewestReady = c.most
	return c
}

func (c *census) see(pod *corev1.Pod, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	if c.lives[pod.Name] == nil {
		c.lives[pod.Name] = &life{made: time.Now()}
	}
	l := c.lives[pod.Name]
	for at, reached := range map[*time.Time]bool{
		&l.ready: kube.PodReady(pod), &l.deleted: pod.DeletionTimestamp != nil || gone,
		&l.ended: gone || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
	} {
		if reached && at.IsZero() {
			*at = time.Now()
		}
	}
	var all, ready int
	for _, l := range c.lives {
		if l.ended.IsZero() {
			all++
			if !l.ready.IsZero() && l.deleted.IsZero() {
				ready++
			}
		}
	}
	c.most, c.fewestReady = max(c.most, all), min(c.fewestReady, ready)
}

// stop keeps the extremes as they are.
func (c *census) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
}

func (c *census) extremes() (most, fewestReady int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.most, c.fewestReady
}

// work sums the starts of the pods that were made since, and the drains of those that were deleted since.
func (c *census) work(since time.Time) (starts, drains time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.lives {
		if l.made.After(since) && !l.ready.IsZero() {
			starts += l.ready.Sub(l.made)
		}
		if l.deleted.After(since) && !l.ended.IsZero() {
			drains += l.ended.Sub(l.deleted)
		}
	}
	return starts, drains
}
