package rollout

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	rt "github.com/ebb-serving/ebb/pkg/kube/kubetest"
	"github.com/ebb-serving/ebb/pkg/protocol/upgraderecord"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// addCrashingPod gives a revision a pod of its Deployment's present template.
func addCrashingPod(c *rt.Cluster, revision, name string) {
	template := rt.Get[*appsv1.Deployment](c, revision+"-deployment").Spec.Template
	rt.Create(c, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: rt.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations},
		Spec:       corev1.PodSpec{NodeName: "node"},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			Name: "app", RestartCount: 2, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 5}},
		}}},
	})
}

func upgradeOf(c *rt.Cluster, revision string) upgraderecord.Phase {
	return upgraderecord.Read(rt.Get[*appsv1.Deployment](c, revision+"-deployment").Annotations).Phase
}

func progressOf(c *rt.Cluster) v1.RolloutProgress {
	return rt.Get[*v1.RolloutOrchestrator](c, "app").Spec.Progress
}

// rollBack has the second revision fail, and leaves it withdrawn.
func rollBack(c *rt.Cluster) {
	update(c)
	obey(c)
	addCrashingPod(c, second, "crashing")
	rt.Delete[*corev1.Pod](c, "crashing")
	for range 2 {
		rt.Edit(c, "app", rt.Serving)
		obey(c)
	}
	expect(c, "- 0", "1:100*")
}

func TestARolloutAndASidecarUpgradeShareOneBudget(t *testing.T) {
	newSidecar := func(c *rt.Cluster) { c.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer") }
	run(t, map[string]func(*rt.Cluster){
		"an upgrade withdraws its new pod when a rollout starts": func(c *rt.Cluster) {
			newSidecar(c)
			rt.Equal(c, "the upgrade", upgradeOf(c, first), upgraderecord.Advancing)
			update(c)
			rt.Equal(c, "the upgrade in the rollout", upgradeOf(c, first), "")
			rt.Equal(c, "the sidecar", rt.Get[*appsv1.Deployment](c, first+"-deployment").Spec.Template.Spec.Containers[1].Image, "sidecar")
		},
		"a trial pod that has no node gives way to an upgrade": func(c *rt.Cluster) {
			rollBack(c)
			c.Wait(time.Minute)
			expect(c, "- 1", "1:100*")
			newSidecar(c)
			c.Wait(2 * time.Minute)
			expect(c, "- 0", "1:100*")
			rt.Equal(c, "the upgrade", upgradeOf(c, first), upgraderecord.Advancing)
		},
		"a bad sidecar does not bring a withdrawn revision back": func(c *rt.Cluster) {
			rollBack(c)
			newSidecar(c)
			c.Wait(time.Minute)
			rt.Delete[*corev1.Pod](c, first)
			addCrashingPod(c, first, "bad-sidecar")
			rt.Equal(c, "the upgrade", upgradeOf(c, first), upgraderecord.Retreating)
			expect(c, "- 0", "1:100*")
			rt.Equal(c, "that the verdict stands", progressOf(c).Verdict != "", true)
		},
		"an upgrade waits for a probation, and its failure leads to no earlier revision": func(c *rt.Cluster) {
			update(c)
			obey(c)
			start(c, second)
			rt.Edit(c, "app", rt.Serving)
			obey(c)
			rt.Delete[*corev1.Pod](c, first)
			obey(c)
			newSidecar(c)
			rt.Expect[*v1.Revision](c, second, v1.RevisionConditionPodsCurrent, "Unknown WaitingForTurn", "probation")
			c.Wait(v1.Probation)
			rt.Equal(c, "the upgrade", upgradeOf(c, second), upgraderecord.Advancing)
			addCrashingPod(c, second, "bad-sidecar")
			rt.Equal(c, "the good revision", progressOf(c).LastGood, second)
			expect(c, "- -", "2:100*")
		},
	})
}
