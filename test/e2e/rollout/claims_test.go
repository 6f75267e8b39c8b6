//go:build e2e

package rollout

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
)

func claims(source corev1.PodResourceClaim) kube.Edit {
	source.Name = "gpu"
	return func(s *servingv1.Service) { s.Spec.Template.Spec.ResourceClaims[0] = source }
}

func TestAnUpdateWaitsForItsTemplateAndClass(t *testing.T) {
	t.Parallel()
	tr := begin(t, claim, setup{strategy: resourceUtil, slots: 1, pods: 1})
	old, class := tr.ns.Pods(revision(1))[0], "late."+tr.driver.Name
	tr.update(claims(corev1.PodResourceClaim{ResourceClaimTemplateName: new("late")}))
	tr.await("Unknown", `ResourceClaimTemplate "late"`, "does not exist")
	tr.addTemplate("late", class)
	tr.await("Unknown", `DeviceClass "`+class+`"`, "does not exist")
	if now := tr.ns.Pods(revision(1)); len(now) != 1 || now[0].UID != old.UID || now[0].DeletionTimestamp != nil {
		t.Error("the old pod was given up")
	}
	tr.driver.AddClass(t, class)
	tr.completes(2, 1)
	tr.end(1, 0)
}

func TestAFirstRevisionSaysWhatItsClaimLacks(t *testing.T) {
	t.Parallel()
	tr := &trial{TB: t, slots: newSlots(t, claimQuota)}
	tr.driver.Offer(t, 0)
	tr.set(t, 0)
	if _, err := tr.cluster.Serving.ServingV1().Services(tr.ns.Name).Create(t.Context(), tr.ns.NewService(service, tr.takeOne), metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	tr.await("False", "exceeded quota")
	tr.set(t, 1)
	tr.await("False", "cannot allocate all claims")
	tr.driver.Failing.Store(true)
	tr.driver.Offer(t, 1)
	tr.await("Unknown FailedPrepareDynamicResources", live.DriverFault)
	tr.driver.Failing.Store(false)
	// The kubelet would try again only after a minute or more.
	if _, err := tr.cluster.Kubectl(t.Context(), "", "delete", "pods", "--all", "-n", tr.ns.Name, "--wait=false"); err != nil {
		t.Fatal(err)
	}
	kube.Eventually(t, "the Service to recover", tr.serviceSays("True"))
}

// Kubernetes would let the new pod start beside the old one, on the same device.
func TestPodsThatNameOneClaimTakeTurns(t *testing.T) {
	t.Parallel()
	tr := begin(t, claim, setup{strategy: resourceUtil, slots: 1, pods: 1})
	tr.update(claims(corev1.PodResourceClaim{ResourceClaimName: new(theDevice)}), func(s *servingv1.Service) {
		delete(s.Spec.Template.Annotations, strategyAnnotation)
	})
	tr.await("", `ResourceClaim "the-device"`, "does not exist")
	tr.addClaim()
	tr.completes(2, 1)
	tr.update(version("3"))
	tr.completes(3, 1)
	tr.end(1, 0)
}
