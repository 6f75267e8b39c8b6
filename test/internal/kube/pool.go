package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/client/informers/externalversions"
	"github.com/ebb-serving/ebb/pkg/kube/daemon"
	"github.com/ebb-serving/ebb/pkg/kube/podstate"
	"github.com/ebb-serving/ebb/pkg/protocol/explain"
	"github.com/ebb-serving/ebb/test/internal/repo"
)

// Devices has each pod ask for so many of an extended resource.
func Devices(name corev1.ResourceName, n int64) Edit {
	return func(s *servingv1.Service) {
		s.Spec.Template.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: *resource.NewQuantity(n, resource.DecimalSI)}
	}
}

// Create makes a Service of the sample application, and does not wait for it.
func (n *Namespace) Create(name string, edits ...Edit) {
	n.t.Helper()
	_, err := n.cluster.Serving.ServingV1().Services(n.Name).Create(n.t.Context(), n.NewService(name, edits...), metav1.CreateOptions{})
	n.must(err)
}

// ApplyPool writes a CapacityPool, whose spec is the inside of a YAML flow mapping.
func (c *Cluster) ApplyPool(ctx context.Context, name, spec string) error {
	objects, err := repo.Decode(fmt.Appendf(nil, "---\n{apiVersion: serving.ebb.dev/v1alpha1, kind: CapacityPool, metadata: {name: %s}, spec: {%s}}", name, spec))
	if err != nil {
		return err
	}
	return c.Apply(ctx, objects[0])
}

// SetPool makes or changes a CapacityPool, waits until it is Ready, and deletes it when the test ends.
func (c *Cluster) SetPool(t testing.TB, name, spec string) {
	t.Helper()
	if err := c.ApplyPool(t.Context(), name, spec); err != nil {
		t.Fatal(err)
	}
	pools := c.Serving.PoolV1alpha1().CapacityPools()
	Cleanup(t, func(ctx context.Context) error {
		return pools.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.SingleObject(metav1.ObjectMeta{Name: name}))
	})
	Eventually(t, "the pool to be Ready", func(ctx context.Context) error {
		pool, err := pools.Get(ctx, name, metav1.GetOptions{})
		if err == nil && !pool.IsReady() {
			err = fmt.Errorf("its status is %+v", pool.Status)
		}
		return err
	})
}

// ExplainPool asks the autoscaler as "ebb pool" does.
func (c *Cluster) ExplainPool(ctx context.Context, name string) (view explain.Pool, err error) {
	pool, err := c.Serving.PoolV1alpha1().CapacityPools().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return view, err
	}
	text, err := c.Explain(ctx, explain.PoolPath(name), pool.UID)
	if err != nil {
		return view, err
	}
	return view, json.Unmarshal(text, &view)
}

// Explain returns the autoscaler's answer at a path of package explain.
func (c *Cluster) Explain(ctx context.Context, path string, uid types.UID) ([]byte, error) {
	return c.Kube.CoreV1().Services(SystemNamespace).ProxyGet("", explain.Service, "", path, map[string]string{explain.UIDParam: string(uid)}).DoRaw(ctx)
}

// A History has seen every change to a namespace's Services and Revisions, and to their pods.
type History struct {
	mu       sync.Mutex
	live     map[types.UID]bool
	most     int
	removed  []string
	failures []string
}

// Record begins a History, which ends with the test.
func (n *Namespace) Record() *History {
	h := &History{live: map[types.UID]bool{}}
	ofPods := informers.NewSharedInformerFactoryWithOptions(n.cluster.Kube, 0, informers.WithNamespace(n.Name), daemon.Labelled(RevisionLabel))
	ofEbb := externalversions.NewSharedInformerFactoryWithOptions(n.cluster.Serving, 0, externalversions.WithNamespace(n.Name))
	followers := []cache.DoneChecker{
		daemon.Follow(ofPods.Core().V1().Pods().Informer(), h.seePod),
		daemon.Follow(ofEbb.Serving().V1().Services().Informer(), h.seeStatus),
		daemon.Follow(ofEbb.Serving().V1().Revisions().Informer(), h.seeStatus),
	}
	ofPods.Start(n.t.Context().Done())
	ofEbb.Start(n.t.Context().Done())
	cache.WaitFor(n.t.Context(), "", followers...)
	return h
}

func (h *History) seePod(pod *corev1.Pod, gone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.live[pod.UID] = true
	if gone || podstate.Ended(pod) {
		delete(h.live, pod.UID)
	}
	h.most = max(h.most, len(h.live))
	if (gone || pod.DeletionTimestamp != nil) && pod.Spec.NodeName != "" && !slices.Contains(h.removed, pod.Name) {
		h.removed = append(h.removed, pod.Name)
	}
}

func (h *History) seeStatus(o duckv1.KRShaped, _ bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ready := o.GetStatus().GetCondition(apis.ConditionReady); ready.IsFalse() {
		h.failures = append(h.failures, fmt.Sprintf("%s: %s: %s", o.GetName(), ready.Reason, ready.Message))
	}
}

// MostPods is the most that there have been at once, pending and terminating ones included.
func (h *History) MostPods() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.most
}

// Removed names the pods that were deleted while they had a node.
func (h *History) Removed() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.removed)
}

// Failures has each status with Ready=False.
func (h *History) Failures() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.failures)
}
