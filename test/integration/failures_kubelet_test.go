//go:build integration

package integration

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sim"
)

// A kubeletReport is what a kubelet tells the API server of each pod that meets a cause.
type kubeletReport struct {
	cause servingv1.Cause
	// status is a patch, as YAML. NOW is the time.
	status string
	// event is a reason.
	event, words string
}

const (
	lastWords  = "the weights are corrupt"
	unready    = `{type: Ready, status: "False", lastTransitionTime: NOW}`
	unprepared = `conditions: [{type: PodReadyToStartContainers, status: "False", lastTransitionTime: NOW}]`
)

func containerIn(state string) string {
	return `conditions: [` + unready + `, {type: ContainersReady, status: "False", lastTransitionTime: NOW}],
		containerStatuses: [{name: user-container, image: app, imageID: "", ready: false, ` + state + `}]`
}

func exitedWith(reason string) string {
	return containerIn(`restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}},
		lastState: {terminated: {exitCode: 137, reason: ` + reason + `, message: ` + lastWords + `, startedAt: NOW, finishedAt: NOW}}`)
}

func waitingFor(reason string) string {
	return containerIn(`restartCount: 0, state: {waiting: {reason: ` + reason + `, message: ` + lastWords + `}}`)
}

func endedFor(reason string) string {
	return `phase: Failed, reason: ` + reason + `, message: ` + lastWords + `, conditions: [` + unready + `]`
}

var kubeletReports = []kubeletReport{
	{cause: servingv1.CauseCrashed, status: exitedWith("Error"), words: lastWords},
	{cause: servingv1.CauseOutOfMemory, status: exitedWith("OOMKilled"), words: lastWords},
	{cause: servingv1.CauseContainerNotCreated, status: waitingFor("CreateContainerError"), words: lastWords},
	{cause: servingv1.CausePodUnsupported, status: endedFor("AppArmor"), words: lastWords},
	{cause: servingv1.CauseEvicted, status: endedFor("Evicted"), words: lastWords},
	{cause: servingv1.CauseNeverReady, status: containerIn(`restartCount: 0, state: {running: {startedAt: NOW}}`)},
	{cause: servingv1.CauseImageMissing, status: waitingFor("ImagePullBackOff"), words: lastWords},
	{cause: servingv1.CauseVolumeUnavailable, status: unprepared, event: "FailedMount", words: lastWords},
	{cause: servingv1.CauseDevicesUnprepared, status: unprepared, event: "FailedPrepareDynamicResources", words: lastWords},
	{cause: servingv1.CauseSandboxFailed, status: unprepared, event: "FailedCreatePodSandBox", words: lastWords},
	{cause: servingv1.CauseVolumeInUse, status: unprepared, event: "FailedAttachVolume", words: "Multi-Attach error for volume"},
	{cause: servingv1.CauseNodeRefused, status: endedFor("UnexpectedAdmissionError"), words: lastWords},
	{cause: servingv1.CauseNodeLost, status: `conditions: [` + unready + `, {type: ContainersReady, status: "True"}]`, words: `node "node-a" is not ready`},
	{cause: servingv1.CausePreempted, status: endedFor("Preempting"), words: lastWords},
}

// reported has a kubelet give a report on each new pod, until the cause ends.
func (f *failure) reported(report kubeletReport) {
	end := f.serve()
	var ended atomic.Bool
	go f.playKubelet(report, &ended)
	f.ns.Update("app", func(s *servingv1.Service) {
		metav1.SetMetaDataAnnotation(&s.Spec.Template.ObjectMeta, sim.PlayedAnnotation, "true")
		if report.cause == servingv1.CauseNeverReady {
			s.Spec.Template.Annotations[serving.ProgressDeadlineAnnotation] = "10s"
		}
	})
	f.tells(report.cause, report.words)
	// The old pod would have to wait for the same room, so only the other classes are rolled back.
	if diagnosis.ClassOf(report.cause) != servingv1.ClassNoRoom {
		f.endsOn("app-00001", "app-00002")
	}
	ended.Store(true)
	f.retry()
	f.endsOn("app-00002", "app-00001")
	f.ns.WaitReady("app")
	end()
}

func (f *failure) playKubelet(report kubeletReport, ended *atomic.Bool) {
	pods, told := f.cluster.Kube.CoreV1().Pods(f.ns.Name), map[types.UID]bool{}
	for ctx := f.Context(); ctx.Err() == nil; time.Sleep(time.Second) {
		// A call that fails is made again in the next round.
		placed, err := pods.List(ctx, metav1.ListOptions{LabelSelector: kube.RevisionLabel + "=app-00002", FieldSelector: "spec.nodeName!=,status.phase=Pending"})
		for i := 0; err == nil && i < len(placed.Items); i++ {
			if pod := &placed.Items[i]; ended.Load() {
				err = f.cluster.StartPod(ctx, pod)
			} else if !told[pod.UID] {
				told[pod.UID] = f.report(ctx, pod, report) == nil
			}
		}
	}
}

func (f *failure) report(ctx context.Context, pod *corev1.Pod, report kubeletReport) error {
	now := metav1.Now()
	patch, err := yaml.YAMLToJSON([]byte("{status: {" + strings.NewReplacer("NOW", `"`+now.UTC().Format(time.RFC3339)+`"`, "\t", " ").Replace(report.status) + "}}"))
	if err != nil {
		return err
	}
	_, err = f.cluster.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil || report.event == "" {
		return err
	}
	_, err = f.cluster.Kube.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod.Name},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: report.event, Message: report.words, FirstTimestamp: now, LastTimestamp: now,
	}, metav1.CreateOptions{})
	return err
}

// schedulingGate has a webhook gate each pod, as a queue such as Kueue does.
func (f *failure) schedulingGate() {
	end := f.serve()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{
				UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
				Patch: []byte(`[{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": "example.com/queue"}]}]`),
			}
			_ = json.NewEncoder(w).Encode(review) // The API server reports an answer that it did not get.
		}
	}))
	f.Cleanup(server.Close)
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	f.kubectl(fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: %[1]s}, webhooks: [{
  name: queue.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {caBundle: %s, url: %q},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]}`, f.ns.Name, ca, server.URL), "apply", "-f", "-")
	kube.Eventually(f, "the webhook to be in force", func(ctx context.Context) error {
		probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
		probe, err := f.cluster.Kube.CoreV1().Pods(f.ns.Name).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && len(probe.Spec.SchedulingGates) == 0 {
			err = fmt.Errorf("pod %s has no gate", probe.Name)
		}
		return err
	})

	f.ns.Update("app", newVersion)
	f.tells(servingv1.CauseSchedulingGated)
	f.kubectl("", "patch", "pod", f.ns.Pods("app-00002")[0].Name, "--type", "merge", "--patch", `{"spec": {"schedulingGates": null}}`)
	f.endsOn("app-00002", "app-00001")
	end()
}
