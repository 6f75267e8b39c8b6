//go:build e2e

package rollout

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/settings"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/sample"
)

// A badUpdate is one that only the kubelet can tell from a good one.
type badUpdate struct {
	name  string
	cause servingv1.Cause
	words string
	// pod is laid over the template's spec, as YAML. IMAGE is the sample application.
	pod  string
	edit func(*trial) kube.Edit
	// lossy loses the requests that are inside it when it exits.
	lossy bool
	// extra is the pods that Kubernetes makes, beyond the budget, to replace one that is still ending.
	extra int
}

var badUpdates = []badUpdate{
	{name: "no entrypoint", cause: servingv1.CauseContainerNotCreated, words: "no command specified", edit: withoutEntrypoint},
	{name: "no such command", cause: servingv1.CauseContainerNotCreated, words: "/absent", pod: "containers: [{command: [/absent]}]"},
	{
		name: "exit after listening", cause: servingv1.CauseCrashed, words: "crashing, as FAULT asks", lossy: true,
		edit: func(*trial) kube.Edit { return broken(sample.CrashSoon) },
	},
	{
		name: "init container", cause: servingv1.CauseCrashed, words: "crashing, as FAULT asks",
		pod: "initContainers: [{name: fetch, image: IMAGE, env: [{name: FAULT, value: crash}]}]",
	},
	{
		name: "startup probe", cause: servingv1.CauseCrashed, words: "failed its startup probe",
		pod: "containers: [{startupProbe: {tcpSocket: {port: 9}, periodSeconds: 1, failureThreshold: 1}}]",
	},
	{name: "eviction", cause: servingv1.CauseEvicted, words: "Eviction API", edit: evictedWhileLoading, extra: 1},
	{
		name: "no such directory", cause: servingv1.CauseVolumeUnavailable, words: "/absent is not a directory",
		pod: "volumes: [{name: weights, hostPath: {path: /absent, type: Directory}}], containers: [{volumeMounts: [{name: weights, mountPath: /weights, readOnly: true}]}]",
	},
	{name: "no runtime", cause: servingv1.CauseSandboxFailed, words: "absent", edit: withAbsentRuntime},
}

// TestBadUpdates has each take the only device, which the good revision must get back.
func TestBadUpdates(t *testing.T) {
	t.Parallel()
	features := map[string]string{}
	for _, f := range []settings.Feature{settings.InitContainers, settings.HostPathVolumes, settings.RuntimeClassName} {
		features[string(f)] = "Enabled"
	}
	live.Get(t).SetConfig(t, "config-features", features)
	for _, bad := range badUpdates {
		t.Run(bad.name, bad.play)
	}
}

func (bad badUpdate) play(t *testing.T) {
	t.Parallel()
	tr := begin(t, device, setup{strategy: resourceUtil, slots: 1, pods: 1})
	edit := tr.overlay(bad.pod)
	if bad.edit != nil {
		edit = bad.edit(tr)
	}
	kube.Eventually(t, "the features to be on", func(ctx context.Context) error {
		_, err := tr.cluster.Serving.ServingV1().Services(tr.ns.Name).Create(ctx, tr.ns.NewService("probe", edit), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	tr.update(edit)
	summary, remedy, _ := strings.Cut(diagnosis.Finding{Cause: bad.cause}.Message(), ". ")
	tr.rests(2, "", "Rolled back to "+revision(1), summary, bad.words, remedy)
	tr.census.stop() // A trial pod is to come.
	tr.await("", summary, bad.words, remedy)
	tr.settlesOn(1, 1)
	if bad.lossy {
		t.Log(tr.load.Stop())
		return
	}
	tr.end(1+bad.extra, 0)
}

func (tr *trial) overlay(pod string) kube.Edit {
	return func(s *servingv1.Service) {
		if err := yaml.UnmarshalStrict([]byte("{"+strings.ReplaceAll(pod, "IMAGE", tr.cluster.SampleImage)+"}"), &s.Spec.Template.Spec.PodSpec); err != nil {
			tr.Fatal(err)
		}
	}
}

func (tr *trial) must(err error) {
	tr.Helper()
	if err != nil {
		tr.Fatal(err)
	}
}

func withoutEntrypoint(tr *trial) kube.Edit {
	live.NeedLocal(tr, "it pushes to the cluster's registry")
	image, err := crane.Pull(tr.cluster.SampleImage, crane.Insecure)
	tr.must(err)
	file, err := image.ConfigFile()
	tr.must(err)
	file.Config.Entrypoint, file.Config.Cmd = nil, nil
	image, err = mutate.Config(image, file.Config)
	tr.must(err)
	repository, _, _ := strings.Cut(tr.cluster.SampleImage, "@")
	tr.must(crane.Push(image, repository+":no-entrypoint", crane.Insecure))
	return kube.Image(repository + ":no-entrypoint")
}

func withAbsentRuntime(tr *trial) kube.Edit {
	_, err := tr.cluster.Kubectl(tr.Context(), "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "+tr.ns.Name+"}, handler: absent}\n---", "apply", "-f", "-")
	tr.must(err)
	kube.Cleanup(tr, func(ctx context.Context) error {
		return tr.cluster.Kube.NodeV1().RuntimeClasses().Delete(ctx, tr.ns.Name, metav1.DeleteOptions{})
	})
	return tr.overlay("runtimeClassName: " + tr.ns.Name)
}

func evictedWhileLoading(tr *trial) kube.Edit {
	pods := tr.cluster.Kube.CoreV1().Pods(tr.ns.Name)
	go func() {
		for ctx := tr.Context(); ctx.Err() == nil; time.Sleep(2 * time.Second) {
			running, err := pods.List(ctx, metav1.ListOptions{LabelSelector: kube.RevisionLabel + "=" + revision(2), FieldSelector: "status.phase=Running"})
			for i := 0; err == nil && i < len(running.Items); i++ {
				// One that is missed is evicted in the next round.
				_ = pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: running.Items[i].Name}})
			}
		}
	}()
	return startsIn("1h")
}

// crashesUntilMended returns an edit whose pods crash, as they would without their database, and what ends that.
func (tr *trial) crashesUntilMended() (edit kube.Edit, mend func()) {
	set := func(fault sample.Fault) {
		tr.ns.Apply(fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: fault}, data: {%s: %q}}", sample.FaultEnv, fault))
	}
	set(sample.Crash)
	// The kubelet reads it anew for each start of a container.
	return tr.overlay("containers: [{envFrom: [{configMapRef: {name: fault}}]}]"), func() { set("") }
}

func TestAPassingFaultPassesThroughATrialPod(t *testing.T) {
	t.Parallel()
	tr := begin(t, device, setup{strategy: availability, slots: 2, pods: 1})
	crash, mend := tr.crashesUntilMended()
	tr.update(crash)
	tr.rests(2, "False RevisionRolloutFailed", "tried again")
	mend()
	tr.completes(2, 1)
	tr.end(2, 1)
}

func TestARetryByHandTakesTheOnlySlot(t *testing.T) {
	t.Parallel()
	tr := begin(t, quota, setup{strategy: resourceUtil, slots: 1, pods: 1})
	crash, mend := tr.crashesUntilMended()
	tr.update(crash)
	tr.rests(2, "False RevisionRolloutFailed", "ebb rollout retry")
	tr.settlesOn(1, 1)
	mend()
	tr.update(onService(serving.RetryRolloutAnnotation, "now"))
	tr.completes(2, 1)
	tr.end(1, 0)
}

func TestAFirstRevisionOutlastsItsFault(t *testing.T) {
	t.Parallel()
	tr := &trial{TB: t, slots: newSlots(t, device)}
	crash, mend := tr.crashesUntilMended()
	_, err := tr.cluster.Serving.ServingV1().Services(tr.ns.Name).Create(t.Context(), tr.ns.NewService(service, crash), metav1.CreateOptions{})
	tr.must(err)
	tr.await("False RevisionFailed", "exited with code 1")
	time.Sleep(diagnosis.GracePeriod + 10*time.Second) // An update would have been given up by now.
	mend()
	kube.Eventually(t, "the Service to be Ready", tr.serviceSays("True"))
}
