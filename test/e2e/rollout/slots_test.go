//go:build e2e

package rollout

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
)

// A limit is what refuses a pod when the slots are taken.
type limit string

const (
	// device is an extended resource of one node, as a GPU is.
	device limit = "device"
	quota  limit = "quota"
	// claim is the devices of a ResourceSlice, of which each pod claims one.
	claim limit = "claim"
	// claimQuota is a quota on the devices of a class that has plenty.
	claimQuota limit = "claim-quota"
	// sharedClaim is one ResourceClaim that all pods name. Nothing but Ebb limits them.
	sharedClaim limit = "shared-claim"
)

const (
	// oneDevice names the ResourceClaimTemplate of a namespace's pods.
	oneDevice = "one-device"
	// theDevice names the ResourceClaim that they share.
	theDevice = "the-device"
	plenty    = 16
)

// slots are the room that one namespace has for pods.
type slots struct {
	cluster *live.Cluster
	ns      *kube.Namespace
	limit   limit
	// driver is nil unless pods have claims.
	driver *live.Driver
}

func newSlots(t testing.TB, limit limit) slots {
	t.Helper()
	s := slots{cluster: live.Get(t), limit: limit}
	if limit == device || limit == quota {
		s.ns = s.cluster.NewNamespace(t)
		return s
	}
	s.driver = s.cluster.StartDriver(t)
	s.driver.Offer(t, plenty)
	s.ns = s.cluster.NewNamespace(t)
	s.addTemplate(oneDevice, s.driver.Name)
	if limit == sharedClaim {
		s.addClaim()
	}
	return s
}

// claimSpec asks for one device.
func claimSpec(class string) string {
	return "{devices: {requests: [{name: gpu, exactly: {deviceClassName: " + class + "}}]}}"
}

func (s slots) addTemplate(name, class string) {
	s.ns.Apply("---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: " + name + "}, spec: {spec: " + claimSpec(class) + "}}")
}

func (s slots) addClaim() {
	s.ns.Apply("---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: " + theDevice + "}, spec: " + claimSpec(s.driver.Name) + "}")
}

// resource is what a node or a quota has so many of.
func (s slots) resource() corev1.ResourceName {
	switch s.limit {
	case quota:
		return corev1.ResourcePods
	case claimQuota:
		return corev1.ResourceName(s.driver.Name + ".deviceclass.resource.k8s.io/devices")
	default:
		return corev1.ResourceName("example.com/" + s.ns.Name)
	}
}

func (s slots) byQuota() bool { return s.limit == quota || s.limit == claimQuota }

// fit has a pod take a slot.
func (s slots) fit(pod *corev1.PodSpec) {
	switch s.limit {
	case device:
		pod.Containers[0].Resources.Limits = corev1.ResourceList{s.resource(): resource.MustParse("1")}
	case claim, claimQuota:
		pod.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new(oneDevice)}}
	case sharedClaim:
		pod.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new(theDevice)}}
	case quota:
	}
	for _, entry := range pod.ResourceClaims {
		pod.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: entry.Name}}
	}
}

func (s slots) takeOne(service *servingv1.Service) { s.fit(&service.Spec.Template.Spec.PodSpec) }

// words are in the message of a refusal.
func (s slots) words() string {
	switch s.limit {
	case device:
		return "Insufficient " + string(s.resource())
	case claim:
		return "cannot allocate all claims"
	default:
		return "exceeded quota"
	}
}

func (s slots) set(t testing.TB, n int) {
	t.Helper()
	switch s.limit {
	case device:
		s.setCapacity(t, n)
	case claim, sharedClaim:
		s.driver.Offer(t, n)
	default:
		s.setQuota(t, n)
	}
}

func (s slots) setQuota(t testing.TB, n int) {
	t.Helper()
	s.ns.Apply(fmt.Sprintf("---\n{apiVersion: v1, kind: ResourceQuota, metadata: {name: slots}, spec: {hard: {%s: %d}}}", s.resource(), n))
	kube.Eventually(t, "the quota to be in force", func(ctx context.Context) error {
		q, err := s.cluster.Kube.CoreV1().ResourceQuotas(s.ns.Name).Get(ctx, "slots", metav1.GetOptions{})
		if err == nil && q.Status.Hard.Name(s.resource(), resource.DecimalSI).Value() != int64(n) {
			err = fmt.Errorf("its status is %v", q.Status)
		}
		return err
	})
}

func (s slots) setCapacity(t testing.TB, n int) {
	t.Helper()
	nodes, err := s.cluster.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	patch := func(ctx context.Context, amount string) error {
		_, err := s.cluster.Kube.CoreV1().Nodes().Patch(ctx, nodes.Items[len(nodes.Items)-1].Name, types.MergePatchType,
			fmt.Appendf(nil, `{"status": {"capacity": {%q: %s}, "allocatable": {%[1]q: %[2]s}}}`, s.resource(), amount), metav1.PatchOptions{}, "status")
		return err
	}
	if err := patch(t.Context(), fmt.Sprintf(`"%d"`, n)); err != nil {
		t.Fatal(err)
	}
	kube.Cleanup(t, func(ctx context.Context) error { return patch(ctx, "null") })
}

// queueRival has another workload take the next slot that is freed, out of n, until leave is called.
func (s slots) queueRival(t testing.TB, n int) (leave func()) {
	t.Helper()
	if s.byQuota() { // Nothing can wait for quota, so the rival gets in first and the quota is then overdrawn.
		s.set(t, n+1)
		defer s.set(t, n)
	}
	pods := s.cluster.Kube.CoreV1().Pods(s.ns.Name)
	rival := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "rival"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: s.cluster.SampleImage}}},
	}
	s.fit(&rival.Spec)
	if _, err := pods.Create(t.Context(), rival, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	kube.Eventually(t, "the rival's claims", func(ctx context.Context) error {
		pod, err := pods.Get(ctx, rival.Name, metav1.GetOptions{})
		if err == nil && len(pod.Status.ResourceClaimStatuses) < len(pod.Spec.ResourceClaims) {
			err = fmt.Errorf("its status is %v", pod.Status)
		}
		return err
	})
	return func() {
		if err := pods.Delete(t.Context(), rival.Name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
	}
}
