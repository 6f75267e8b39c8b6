//go:build integration

package integration

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/protocol/explain"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sim"
)

// A poolTest has a kind of GPU to itself, and a pool and a namespace of one name.
type poolTest struct {
	*testing.T

	cluster *sim.Cluster
	ns      *kube.Namespace
	gpu     corev1.ResourceName
}

// newPoolTest gives the node of each zone so many GPUs.
func newPoolTest(t *testing.T, cluster *sim.Cluster, byZone map[string]int) *poolTest {
	t.Helper()
	p := &poolTest{T: t, cluster: cluster, ns: cluster.NewNamespace(t)}
	p.gpu = corev1.ResourceName("example.com/" + p.ns.Name)
	for zone, n := range byZone {
		nodes, err := cluster.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{LabelSelector: corev1.LabelTopologyZone + "=" + zone})
		p.must(err)
		patch := fmt.Appendf(nil, `{"status": {"capacity": {%q: "%d"}, "allocatable": {%[1]q: "%[2]d"}}}`, p.gpu, n)
		_, err = cluster.Kube.CoreV1().Nodes().Patch(t.Context(), nodes.Items[0].Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		p.must(err)
	}
	return p
}

func (t *poolTest) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// spec lets an idle pod go at once, and gives no turns.
func (t *poolTest) spec(more string) string {
	return fmt.Sprintf("resource: %s, minResidency: 0s, maxWait: 1h, %s", t.gpu, more)
}

func (t *poolTest) setPool(more string) {
	t.Helper()
	t.cluster.SetPool(t.T, t.ns.Name, t.spec(more))
}

func (t *poolTest) takes(n int64) kube.Edit { return kube.Devices(t.gpu, n) }

func inZone(zone string) kube.Edit {
	return func(s *servingv1.Service) {
		s.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone}
	}
}

func (t *poolTest) call(ns *kube.Namespace, service string) {
	t.Helper()
	_, err := t.cluster.Gateway.Call(t.Context(), ns.Host(service), 0)
	t.must(err)
}

// holding checks the pool's view: how many pods each Service has, all of them ready.
func (t *poolTest) holding(want map[string]int) kube.Check {
	return func(ctx context.Context) error {
		view, err := t.cluster.ExplainPool(ctx, t.ns.Name)
		if err != nil {
			return err
		}
		got := map[string]int{}
		for _, m := range view.Members {
			for _, pod := range m.Pods {
				if pod.State != explain.PodIdle && pod.State != explain.PodBusy {
					return fmt.Errorf("pod %s is %s", pod.Name, pod.State)
				}
				got[m.Service]++
			}
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("the pods are %v, not %v, in %+v", got, want, view)
		}
		return nil
	}
}

func (t *poolTest) awaitHolding(want map[string]int) {
	t.Helper()
	kube.Eventually(t, "the pool to settle", t.holding(want))
}

func says(c *apis.Condition, words ...string) error {
	if c == nil {
		return fmt.Errorf("there is no such condition to say %q", words)
	}
	text := fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("%s is %q, without %q", c.Type, text, word)
		}
	}
	return nil
}

// awaitGrant waits until CapacityGranted of a Service's first revision has the words.
func (t *poolTest) awaitGrant(ns *kube.Namespace, service string, words ...string) {
	t.Helper()
	kube.Eventually(t, service+"'s grant", func(ctx context.Context) error {
		pa, err := podAutoscaler(ctx, t.cluster, firstRevision(ns, service))
		if err != nil {
			return err
		}
		return says(pa.Status.GetCondition(v1alpha1.ConditionCapacityGranted), words...)
	})
}

func (t *poolTest) awaitPool(condition apis.ConditionType, words ...string) {
	t.Helper()
	kube.Eventually(t, "the pool's status", func(ctx context.Context) error {
		pool, err := t.cluster.Serving.PoolV1alpha1().CapacityPools().Get(ctx, t.ns.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return says(pool.Status.GetCondition(condition), words...)
	})
}
