package diagnosis

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// at returns a second of a test's story.
func at(second int) time.Time { return time.Unix(1e9+int64(second), 0) }

func stamp(second int) metav1.Time { return metav1.NewTime(at(second)) }

// A change is something that Kubernetes does to a pod.
type change func(*corev1.Pod)

func newPod(name string, made int, changes ...change) *corev1.Pod {
	return changed(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: stamp(made)}}, changes...)
}

// onNode returns a pod that got its node and its sandbox as soon as it was made.
func onNode(name string, made int, changes ...change) *corev1.Pod {
	return changed(newPod(name, made, bound(made), condition(corev1.PodReadyToStartContainers, corev1.ConditionTrue, made, "", "")), changes...)
}

func changed(pod *corev1.Pod, changes ...change) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, c := range changes {
		c(pod)
	}
	return pod
}

func all(changes ...change) change { return func(p *corev1.Pod) { *p = *changed(p, changes...) } }

func condition(t corev1.PodConditionType, status corev1.ConditionStatus, since int, reason, message string) change {
	return func(p *corev1.Pod) {
		p.Status.Conditions = append(slices.DeleteFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == t }),
			corev1.PodCondition{Type: t, Status: status, LastTransitionTime: stamp(since), Reason: reason, Message: message})
	}
}

func bound(second int) change {
	return all(func(p *corev1.Pod) { p.Spec.NodeName = "node" }, condition(corev1.PodScheduled, corev1.ConditionTrue, second, "", ""),
		condition(corev1.PodReadyToStartContainers, corev1.ConditionFalse, second, "", ""), unready(second), waiting("ContainerCreating", ""))
}

func unscheduled(second int, reason, message string) change {
	return condition(corev1.PodScheduled, corev1.ConditionFalse, second, reason, message)
}

func ready(second int) change {
	return all(condition(corev1.PodReady, corev1.ConditionTrue, second, "", ""), condition(corev1.ContainersReady, corev1.ConditionTrue, second, "", ""))
}

func unready(second int) change {
	const words = "containers with unready status: [app]"
	return all(condition(corev1.PodReady, corev1.ConditionFalse, second, "", words), condition(corev1.ContainersReady, corev1.ConditionFalse, second, "", words))
}

func container(edit func(*corev1.ContainerStatus)) change {
	return func(p *corev1.Pod) {
		if len(p.Status.ContainerStatuses) == 0 {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app"}}
		}
		edit(&p.Status.ContainerStatuses[0])
	}
}

func waiting(reason, message string) change {
	return container(func(c *corev1.ContainerStatus) {
		c.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	})
}

func running(since int) change {
	return container(func(c *corev1.ContainerStatus) {
		if c.LastTerminationState.Terminated != nil {
			c.RestartCount++
		}
		c.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: stamp(since)}}
	})
}

// exited ends a run, and leaves the container in its back-off.
func exited(from, to int, reason, lastWords string) change {
	return all(running(from), unready(to), waiting("CrashLoopBackOff", "back-off 10s restarting failed container"), container(func(c *corev1.ContainerStatus) {
		c.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: reason, Message: lastWords, StartedAt: stamp(from), FinishedAt: stamp(to)}
	}))
}

func ended(second int, reason, message string) change {
	return all(unready(second), func(p *corev1.Pod) {
		p.Status.Phase, p.Status.Reason, p.Status.Message = corev1.PodFailed, reason, message
	})
}

// deleted takes the reason of the condition DisruptionTarget, or none.
func deleted(second int, disruption string) change {
	return func(p *corev1.Pod) {
		p.DeletionTimestamp, p.DeletionGracePeriodSeconds = new(stamp(second+30)), new(int64(30))
		if disruption != "" {
			condition(corev1.DisruptionTarget, corev1.ConditionTrue, second, disruption, "by "+disruption)(p)
		}
	}
}

func warning(second int, reason, message string) corev1.Event {
	return corev1.Event{Type: corev1.EventTypeWarning, Reason: reason, Message: message, FirstTimestamp: stamp(second), LastTimestamp: stamp(second)}
}

const deadline = 600

// observe returns a Revision that wants one pod.
func observe(second int, pods ...*corev1.Pod) Observation {
	return Observation{Now: at(second), Spec: &corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}, Deadline: deadline * time.Second, Wanted: 1, Pods: pods}
}

// firstLook diagnoses with no History.
func firstLook(o Observation) Diagnosis {
	d, _, _ := Diagnose(o, History{})
	return d
}
