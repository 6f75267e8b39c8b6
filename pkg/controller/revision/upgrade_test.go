package revision

import (
	"errors"
	"slices"
	"strings"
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

var awake = []string{"a", "b", "c", "d", "e"}

func readyNow() corev1.PodStatus {
	return corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}}
}

func sidecarExited() corev1.PodStatus {
	crashed := exited(2)
	crashed.ContainerStatuses[0].Name = names.SidecarContainer
	return crashed
}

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
			f.addPod(name, "-old", readyNow())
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

func (f upgradeCluster) record(name string) upgraderecord.Record {
	return upgraderecord.Read(f.deployment(name).Annotations)
}

func (f upgradeCluster) sidecar(name string) string {
	return f.deployment(name).Spec.Template.Spec.Containers[1].Image
}

func (f upgradeCluster) upgrading(want int) []string {
	f.Helper()
	found := slices.DeleteFunc(slices.Clone(awake), func(name string) bool { return !f.record(name).HoldsSlot() })
	if len(found) != want {
		f.Fatalf("%v hold an upgrade slot, want %d", found, want)
	}
	return found
}

func (f upgradeCluster) finish(name string) {
	f.addPod(name, "-new", readyNow())
	rt.Equal(f, "the pods that may leave", f.deployment(name).Spec.Strategy.RollingUpdate.MaxUnavailable.IntVal, 1)
	rt.Delete[*corev1.Pod](f.Cluster, name+"-old")
}

func TestANewSidecarReachesAFewRevisionsAtATime(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		first := f.upgrading(1)[0]
		f.finish(first)
		f.Wait(v1.Probation - time.Second)
		f.upgrading(1)
		rt.Equal(t, "the sleeper's sidecar before it is verified", f.sidecar("asleep"), "sidecar")
		f.Wait(time.Second)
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
		f.Wait(v1.Probation)
		for _, name := range awake {
			d := f.deployment(name)
			rt.Equal(t, "the sidecar", f.sidecar(name), "newer")
			rt.Equal(t, "what is left of the upgrade", hasUpgradeState(d) || d.Annotations[workload.PreviousAnnotation] != "", false)
		}
	})
}

func TestABadSidecarIsTriedThreeTimesAndTakenBack(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "bad")
		for range 3 {
			name := f.upgrading(1)[0]
			f.addPod(name, "-bad", sidecarExited())
			rt.Delete[*corev1.Pod](f.Cluster, name+"-bad")
			rt.Expect[*v1.Revision](f.Cluster, name, v1.RevisionConditionPodsCurrent, "False RolledBack", "queue-proxy", "out of cheese")
		}
		f.upgrading(0)
		for _, name := range append([]string{"asleep"}, awake...) {
			rt.Equal(t, "the sidecar of "+name, f.sidecar(name), "sidecar")
		}

		tried := slices.DeleteFunc(slices.Clone(awake), func(name string) bool { return f.record(name).Failure == "" })
		for range 10 {
			f.Wait(10 * time.Minute)
			name := f.upgrading(1)[0]
			rt.Equal(t, name+" has tried it before", slices.Contains(tried, name), true)
			f.addPod(name, "-bad", sidecarExited())
			rt.Delete[*corev1.Pod](f.Cluster, name+"-bad")
		}
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "mended")
		f.upgrading(1)
	})
}

func TestASidecarThatExitsOnProbationIsTakenBack(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "bad")
		var tried []string
		for range 3 {
			tried = append(tried, f.upgrading(1)[0])
			f.finish(tried[len(tried)-1])
		}
		f.upgrading(0)
		f.Wait(40 * time.Second)
		for _, name := range tried {
			rt.Edit(f.Cluster, name+"-new", func(pod *corev1.Pod) { pod.Status = sidecarExited() })
			rt.Delete[*corev1.Pod](f.Cluster, name+"-new")
			rt.Expect[*v1.Revision](f.Cluster, name, v1.RevisionConditionPodsCurrent, "False RolledBack", "A container exits", "out of cheese")
			f.addPod(name, "-old", readyNow())
			rt.Equal(t, "what a trial pod must outlast", f.record(name).Outlast.Truncate(10*time.Second), 40*time.Second)
		}
		f.Wait(time.Hour)
		for _, name := range append([]string{"asleep"}, awake...) {
			rt.Equal(t, name+" has been spared", f.sidecar(name) == "sidecar" && f.record(name).Phase == "", !slices.Contains(tried, name))
		}
	})
}

// pull has the node answer a revision's pull pod.
func (f upgradeCluster) pull(name, reason string) {
	f.Helper()
	for _, write := range f.Writes() {
		if pod, found := strings.CutPrefix(write, "create pods "+name+"-pull-"); found {
			rt.Edit(f.Cluster, name+"-pull-"+pod, func(pod *corev1.Pod) {
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "pull-0", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
			})
			return
		}
	}
	f.Fatalf("%s has no new pull pod", name)
}

func TestOnlyARevisionWithASlotIsCheckedAndPulledFor(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.RolloutMap, "progressive-rollout-strategy", "resourceUtil")
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		first := f.upgrading(1)[0]
		rt.Expect[*v1.Revision](f.Cluster, first, v1.RevisionConditionPodsCurrent, "Unknown ReplacingPods", "is being pulled", "newer")
		rt.Equal(t, "its pod may leave", f.record(first).Capped, false)

		f.pull(first, "ErrImagePull")
		rt.Expect[*v1.Revision](f.Cluster, first, v1.RevisionConditionPodsCurrent, "Unknown ImageMissing", "Unable to fetch an image")
		second := f.upgrading(1)[0]
		rt.Equal(t, "the one that waits holds the slot", second == first, false)
		f.pull(second, "RunContainerError")
		rt.Equal(t, "the pod may leave after the pull", f.record(second).Capped, true)

		f.Wait(time.Minute)
		for _, write := range f.Writes() {
			if strings.HasPrefix(write, "create pods") && !strings.HasPrefix(write, "create pods "+first) {
				t.Errorf("one that is in the queue, or past its check, has done this: %s", write)
			}
		}
	})
}

func TestARevisionThatWaitsForRoomHoldsUpNoOther(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		var waiting []string
		for range 3 {
			name := f.upgrading(1)[0]
			waiting = append(waiting, name)
			f.addPod(name, "-new", corev1.PodStatus{Conditions: []corev1.PodCondition{{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "no GPU", LastTransitionTime: metav1.Now(),
			}}})
			rt.Edit(f.Cluster, name+"-new", func(pod *corev1.Pod) { pod.Spec.NodeName = "" })
			f.Wait(3 * time.Second)
		}
		rt.Delete[*corev1.Pod](f.Cluster, waiting[2]+"-new")
		f.Wait(4 * time.Minute)
		for i, name := range waiting {
			rt.Expect[*v1.Revision](f.Cluster, name, v1.RevisionConditionPodsCurrent, "Unknown WaitingForCapacity", "No node has room", "no GPU")
			rt.Equal(t, name+" keeps its pending pod", f.sidecar(name) == "newer", i < 2)
		}
	})
}

func TestAServiceUpgradesOneRevisionAtATimeAndRetriesOnRequest(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		rt.Create(f.Cluster, &v1.Configuration{ObjectMeta: rt.Meta("service")})
		f.Configure(settings.RolloutMap, "pod-replacement-limit", "0")
		for _, name := range awake[:2] {
			rt.Edit(f.Cluster, name, func(rev *v1.Revision) { rev.Labels[serving.ConfigurationLabel] = "service" })
		}
		f.Wait(v1.Probation)
		f.Configure(settings.RolloutMap, "pod-replacement-limit", "5")
		first := f.upgrading(1)[0]
		f.addPod(first, "-bad", sidecarExited())
		rt.Delete[*corev1.Pod](f.Cluster, first+"-bad")
		second := f.upgrading(1)[0]
		rt.Equal(t, "the same again", second == first, false)
		f.finish(second)
		f.upgrading(0)

		rt.Edit(f.Cluster, "service", func(c *v1.Configuration) { c.Annotations = map[string]string{serving.RetryRolloutAnnotation: "1"} })
		rt.Equal(t, "who is tried again", f.upgrading(1)[0], first)
	})
}

func TestBrokenPodsOnALostNodeHoldUpNoReplacement(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		rt.Edit(f.Cluster, "a-old", func(pod *corev1.Pod) { pod.Finalizers, pod.Status = []string{"example.com/never"}, sidecarExited() })
		f.Configure(settings.DeploymentMap, "queue-sidecar-image", "newer")
		rt.Delete[*corev1.Pod](f.Cluster, "a-old")
		rt.Equal(t, "the strategy", f.deployment("a").Spec.Strategy.Type, appsv1.RecreateDeploymentStrategyType)
		f.Wait(time.Minute)
		// Under Recreate, Kubernetes would wait for that pod for ever.
		rt.Equal(t, "the strategy later", f.deployment("a").Spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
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
		f.addPod(name, "-new", readyNow())
		rt.Edit(f.Cluster, name+"-old", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/never"} })
		rt.Delete[*corev1.Pod](f.Cluster, name+"-old")
		rt.Equal(t, "it holds its slot", f.record(name).Active(), true)
		f.Wait(time.Minute + time.Second)
		rt.Equal(t, "it holds its slot later", f.record(name).Active(), false)
	})
}

func TestTheBoundsOfAQueueLeaveThePodsAlone(t *testing.T) {
	runUpgrade(t, func(f upgradeCluster) {
		rt.Edit(f.Cluster, "a", func(rev *v1.Revision) { metav1.SetMetaDataAnnotation(&rev.ObjectMeta, names.QueueDepthAnnotation, "5") })
		f.upgrading(0)
	})
}
