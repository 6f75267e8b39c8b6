package prepull

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/kube/daemon"
	"github.com/ebb-serving/ebb/pkg/kube/kubetest"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
)

func runningOn(node string, statuses ...corev1.ContainerStatus) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}, ContainerStatuses: statuses,
	}}
}

func podOfImages(images ...string) *corev1.PodSpec {
	spec := &corev1.PodSpec{}
	for _, image := range images {
		spec.Containers = append(spec.Containers, corev1.Container{Image: image})
	}
	return spec
}

func revision() *v1.Revision {
	return &v1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: kubetest.Namespace, Name: "app-2", UID: "2"}}
}

// A trial is the pull of one image to the node "a". The test plays the kubelet.
type trial struct {
	*kubetest.Cluster
	puller *Puller
	events *record.FakeRecorder
	good   []*corev1.Pod
	// wakeAt is the latest wake-up that the last call of Ensure asked for.
	wakeAt time.Time
}

const deadline = 10 * time.Minute

func run(t *testing.T, play func(*trial)) {
	tr := &trial{good: []*corev1.Pod{runningOn("a")}}
	kubetest.Run(t, func(c *kubetest.Cluster) { tr.Cluster = c; play(tr) }, func(d *daemon.Daemon, _ *loop.Group) {
		tr.events = record.NewFakeRecorder(10)
		d.Recorder = tr.events
		tr.puller = New(d, func(_ loop.Key, after time.Duration) {
			if after > 0 {
				tr.wakeAt = time.Now().Add(after)
			}
		})
	})
}

// ensure expects a finding, read as "Cause: detail", and the reason of an Event. Either may be empty.
func (tr *trial) ensure(finding, skipped string) {
	tr.Helper()
	d := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{ProgressDeadlineSeconds: new(int32(deadline / time.Second))}}
	d.Spec.Template.Spec = *podOfImages("model:2")
	got, err := tr.puller.Ensure(tr.Context(), revision(), d, tr.good)
	var said, event string
	if got != nil {
		said = fmt.Sprintf("%s: %s", got.Cause, got.Detail)
	}
	if len(tr.events.Events) > 0 {
		event = <-tr.events.Events
	}
	if err != nil || said != finding || (event == "") != (skipped == "") || !strings.Contains(event, skipped) {
		tr.Errorf("got %q, the Event %q and %v; want %q and %q", said, event, err, finding, skipped)
	}
	tr.Wait(0)
}

func (tr *trial) podName() string {
	return pull{"a", []image{{reference: "model:2"}}}.podName(revision())
}

func (tr *trial) report(phase corev1.PodPhase, status corev1.ContainerStatus) {
	status.Name = "pull-0"
	kubetest.Edit(tr.Cluster, tr.podName(), func(pod *corev1.Pod) {
		pod.Status = corev1.PodStatus{Phase: phase, StartTime: new(metav1.Now()), ContainerStatuses: []corev1.ContainerStatus{status}}
	})
}

func (tr *trial) waits(reason, message string) {
	tr.report(corev1.PodPending, corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}})
}

func (tr *trial) wrote(verbs ...string) {
	tr.Helper()
	for i := range verbs {
		verbs[i] += " pods " + tr.podName()
	}
	kubetest.Equal(tr, "the writes", tr.Writes(), verbs)
}

const pulling = `ImagePulling: node "a" is fetching model:2`

func TestEnsure(t *testing.T) {
	for name, play := range map[string]func(*trial){
		"one pod pulls, across restarts, and is removed": func(tr *trial) {
			tr.ensure(pulling, "")
			tr.waits("ContainerCreating", "")
			tr.Restart()
			tr.Wait(deadline / 2)
			tr.ensure(pulling, "")
			tr.report(corev1.PodFailed, corev1.ContainerStatus{ContainerID: "made"})
			tr.ensure("", "")
			tr.ensure("", "")
			tr.wrote("create")
			tr.Restart()
			for range 2 {
				kubetest.Equal(tr, "the error", tr.puller.Release(tr.Context(), revision()), nil)
				tr.Wait(0)
			}
			tr.wrote("delete")
		},
		"an image that would run as root is there all the same": func(tr *trial) {
			tr.ensure(pulling, "")
			tr.waits("CreateContainerConfigError", "container has runAsNonRoot and image will run as root")
			tr.ensure("", "")
		},
		"a failure reads the same in its back-off, and is tried afresh": func(tr *trial) {
			const missing = `ImageMissing: node "a" says: not found`
			tr.ensure(pulling, "")
			tr.waits("ErrImagePull", "not found")
			tr.ensure(missing, "")
			tr.waits("ImagePullBackOff", `Back-off pulling image "model:2": ErrImagePull: not found`)
			tr.ensure(missing, "")
			tr.wrote("create")
			tr.Wait(time.Until(tr.wakeAt))
			tr.ensure(missing, "")
			tr.ensure(pulling, "")
			tr.wrote("create", "delete")
		},
		"a pull that hangs ends at the deadline": func(tr *trial) {
			tr.ensure(pulling, "")
			tr.waits("ContainerCreating", "")
			tr.ensure(pulling, "")
			tr.Wait(time.Until(tr.wakeAt))
			tr.ensure("", "within the progress deadline of 10m0s")
		},
		"a silent node": func(tr *trial) {
			tr.ensure(pulling, "")
			tr.Wait(silence)
			tr.ensure("", "the node does not answer")
		},
		"a node that is lost during the pull": func(tr *trial) {
			tr.ensure(pulling, "")
			tr.waits("ContainerCreating", "")
			tr.good[0].Status.Conditions[0].Status = corev1.ConditionFalse
			tr.ensure("", "no longer has a ready pod")
			tr.wrote("create", "delete")
		},
		"an eviction is no success": func(tr *trial) {
			tr.ensure(pulling, "")
			tr.report(corev1.PodFailed, corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "ContainerStatusUnknown"}}})
			tr.ensure("", "the node has ended the pod")
		},
		"a quota refuses the pod": func(tr *trial) {
			tr.Refuse("create pods", apierrors.NewForbidden(corev1.Resource("pods"), "p", errors.New("exceeded quota: team")))
			tr.ensure("", "exceeded quota: team")
		},
		"a webhook refuses the pod with a status of its own": func(tr *trial) {
			tr.Refuse("create pods", &apierrors.StatusError{ErrStatus: metav1.Status{Code: 409, Message: `admission webhook "a.io" denied the request: no`}})
			tr.ensure("", "denied the request: no")
		},
		"another's pod has the name": func(tr *trial) {
			kubetest.Create(tr.Cluster, &corev1.Pod{ObjectMeta: kubetest.Meta(tr.podName(), Label, "app-2")})
			tr.ensure("", "belongs to something else")
			kubetest.Equal(tr, "the error", tr.puller.Release(tr.Context(), revision()), nil)
			tr.wrote()
		},
	} {
		t.Run(name, func(t *testing.T) { run(t, play) })
	}
}

func TestPlan(t *testing.T) {
	template := podOfImages("mirror.io/sidecar:v1@sha256:aa", "nginx", "model:2", "model:2", "local:1")
	template.Containers[4].ImagePullPolicy = corev1.PullNever
	template.InitContainers = podOfImages("fetch:1").Containers
	sidecar := corev1.ContainerStatus{Image: "sha256:ff", ImageID: "a.io/sidecar@sha256:aa"}
	good := []*corev1.Pod{
		runningOn("b", sidecar, corev1.ContainerStatus{Image: "docker.io/library/nginx:latest"}, corev1.ContainerStatus{Image: "docker.io/library/model:1"}),
		runningOn("b", corev1.ContainerStatus{Image: "fetch:1"}),
		runningOn("a", sidecar),
		runningOn("has-all", sidecar, corev1.ContainerStatus{Image: "nginx"}, corev1.ContainerStatus{Image: "model:2"}, corev1.ContainerStatus{Image: "fetch:1"}),
		{Spec: corev1.PodSpec{NodeName: "not-ready"}},
	}
	var got []string
	for _, p := range plan(template, good) {
		for _, i := range p.images {
			got = append(got, p.node+" "+i.reference)
		}
	}
	kubetest.Equal(t, "the pulls", got, []string{"a fetch:1", "a nginx", "a model:2", "b model:2"})

	for i := range 2 * maxNodes {
		good = append(good, runningOn(fmt.Sprint("node-", i)))
	}
	pulls := plan(template, good)
	slices.Reverse(good)
	kubetest.Equal(t, "the number of pulls", len(pulls), maxNodes)
	kubetest.Equal(t, "the pulls for the same pods in another order", fmt.Sprint(plan(template, good)), fmt.Sprint(pulls))
}
