package revision

import (
	"errors"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/workload"
	rt "github.com/ebb-serving/ebb/pkg/kube/kubetest"
	"github.com/ebb-serving/ebb/pkg/kube/status"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/pkg/protocol/upgraderecord"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// An upgradeCluster has five revisions with a pod each, and one that is asleep.
type upgradeCluster struct{ *rt.Cluster }

var (
	awake      = []string{"a", "b", "c", "d", "e"}
	podIsReady = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
)

func runUpgrade(t *testing.T, test func(upgradeCluster)) {
	t.Helper()
	rt.Run(t, func(c *rt.Cluster) {
		f := upgradeCluster{c}
		c.Configure(settings.RolloutMap, "pod-replacement-limit", "2")
		for _, name := range append([]string{"asleep"}, awake...) {
			rt.Create(c, &v1.Revision{ObjectMeta: rt.Meta(name, serving.RoutingStateLabel, "active"), Spec: rt.Spec("1")})
			rt.Edit(c, name, func(pa *v1alpha1.PodAutoscaler) { pa.Conditions().MarkTrue(v1alpha1.ConditionScaleTargetInitialized) })
		}
		rt.Edit(c, "asleep-deployment", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
		for _, name := range awake {
			f.addPod(name, "-old", podIsReady)
		}
		c.Wait(status.FirstStatusWait)
		c.Writes()
		test(f)
	}, New)
}

func (f upgradeCluster) deployment(name string) *appsv1.Deployment {
	return rt.Get[*appsv1.Deployment](f.Cluster, name+"-deployment")
}

func (f upgradeCluster) addPod(name, suffix string, status corev1.PodStatus) {
	template := f.deployment(name).Spec.Template
	rt.Create(f.Cluster, &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node"}, Status: status, ObjectMeta: metav1.ObjectMeta{
		Namespace: rt.Namespace, Name: name + suffix, Labels: template.Labels, Annotations: template.Annotations,
	}})
}

func (f upgradeCluster) sidecar(name string) string {
	return f.deployment(name).Spec.Template.Spec.Containers[1].Image
}

func (f upgradeCluster) upgrading(want int) []string {
	f.Helper()
	found := slices.DeleteFunc(slices.Clone(awake), func(name string) bool { return !upgraderecord.Read(f.deployment(name).Annotations).Active() })
	if len(found) != want {
		f.Fatalf("%v hold an upgrade slot, want %d", found, want)
	}
	return found
}

func (f upgradeCluster) finish(name string) {
	f.addPod(name, "-new", podIsReady)
	rt.Equal(f, "the pods that may leave", f.deployment(name).Spec.Strategy.RollingUpdate.MaxUnavailable.IntVal, 1)
	rt.Delete[*corev1.Pod](f.Cluster, name+"-old")
}

func TestANewSidecarReachesAFewRevisionsAtATime(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		first := f.upgrading(1)[0]
		rt.Equal(t, "the sleeper's sidecar before it is verified", f.sidecar("asleep"), "sidecar")
		f.finish(first)
		rt.Equal(t, "the sleeper's sidecar", f.sidecar("asleep"), "newer")
		rt.Equal(t, "the sleeper's writes", slices.DeleteFunc(f.Writes(), func(w string) bool {
			return w != "update deployments asleep-deployment" && w != "update revisions/status asleep"
		}), []string{"update deployments asleep-deployment"})

		before := f.upgrading(2)
		f.Restart()
		rt.Equal(t, "the writes of a restart", f.Writes(), nil)
		for _, name := range awake {
			want := "Unknown WaitingForTurn"
			if name == first {
				want = "absent"
			} else if slices.Contains(before, name) {
				want = "Unknown ReplacingPods"
			}
			rt.Expect[*v1.Revision](f.Cluster, name, v1.RevisionConditionPodsCurrent, want)
		}
		for _, slots := range []int{2, 2, 2, 1} {
			f.finish(f.upgrading(slots)[0])
		}
		for _, name := range awake {
			d := f.deployment(name)
			rt.Equal(t, "the sidecar", f.sidecar(name), "newer")
			rt.Equal(t, "what is left of the upgrade", hasUpgradeState(d) || d.Annotations[workload.PreviousAnnotation] != "", false)
		}
	})
}

func TestABadSidecarIsTriedThreeTimesAndTakenBack(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		crashed := exited(2)
		crashed.ContainerStatuses[0].Name = names.SidecarContainer
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "bad")
		for range 3 {
			name := f.upgrading(1)[0]
			f.addPod(name, "-bad", crashed)
			rt.Delete[*corev1.Pod](f.Cluster, name+"-bad")
			rt.Expect[*v1.Revision](f.Cluster, name, v1.RevisionConditionPodsCurrent, "False RolledBack", "queue-proxy", "out of cheese")
		}
		f.upgrading(0)
		for _, name := range append([]string{"asleep"}, awake...) {
			rt.Equal(t, "the sidecar of "+name, f.sidecar(name), "sidecar")
		}
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "mended")
		f.upgrading(1)
	})
}

func TestASettingThatLeavesThePodsAloneNeedsNoUpgradeSlot(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		before := f.deployment("a").Spec.Template
		f.Configure(settings.DeploymentMap, "progress-deadline", "77s")
		f.upgrading(0)
		rt.Equal(t, "the deadline", *f.deployment("a").Spec.ProgressDeadlineSeconds, 77)
		rt.Equal(t, "the template", f.deployment("a").Spec.Template, before)
	})
}

func TestAFailedWriteOfAnUpgradeIsTriedAgain(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Refuse("update deployments", apierrors.NewConflict(schema.GroupResource{}, "", errors.New("busy")))
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		f.upgrading(0)
		f.Refuse("update deployments", nil)
		f.Wait(status.FirstStatusWait)
		f.upgrading(1)
	})
}

func TestARevisionWhoseWritesFailHoldsUpNoOther(t *testing.T) {
	for _, spared := range awake {
		runUpgrade(t, func(f upgradeCluster) {
			refuse := func(err error) {
				for _, name := range awake {
					if name != spared {
						f.Refuse("update deployments "+name+"-deployment", err)
					}
				}
			}
			refuse(apierrors.NewInternalError(errors.New("a webhook is down")))
			f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
			rt.Equal(t, "who holds the slot", f.upgrading(1)[0], spared)
			refuse(nil)
			f.Wait(2 * time.Minute)
		})
	}
}

func TestACopyOfADeploymentHoldsNoUpgradeSlot(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		copied := &appsv1.Deployment{ObjectMeta: rt.Meta("copy", serving.RevisionLabel, "gone", serving.RevisionUIDLabel, "gone")}
		copied.Annotations = map[string]string{upgraderecord.Annotation: `{"phase":"Advancing"}`}
		rt.Create(f.Cluster, copied)
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		f.upgrading(1)
	})
}

func TestAnUpgradeEndsWithoutAPodThatNeverGoes(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		name := f.upgrading(1)[0]
		f.addPod(name, "-new", podIsReady)
		rt.Edit(f.Cluster, name+"-old", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/never"} })
		rt.Delete[*corev1.Pod](f.Cluster, name+"-old")
		rt.Equal(t, "it holds its slot", upgraderecord.Read(f.deployment(name).Annotations).Active(), true)
		f.Wait(time.Minute + time.Second)
		rt.Equal(t, "it holds its slot later", upgraderecord.Read(f.deployment(name).Annotations).Active(), false)
	})
}

func TestTheBoundsOfAQueueLeaveThePodsAlone(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		rt.Edit(f.Cluster, "a", func(rev *v1.Revision) { metav1.SetMetaDataAnnotation(&rev.ObjectMeta, names.QueueDepthAnnotation, "5") })
		f.upgrading(0)
	})
}
