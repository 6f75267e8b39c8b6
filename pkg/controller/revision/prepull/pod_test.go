package prepull

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/ebb-serving/ebb/pkg/kube/kubetest"
)

func TestAPullPodTakesOnlyWhatThePullNeeds(t *testing.T) {
	var template corev1.PodSpec
	if err := yaml.UnmarshalStrict([]byte(`
serviceAccountName: kept-account
imagePullSecrets: [{name: kept-secret}]
tolerations: [{key: kept-toleration}]
nodeSelector: {kept-selector: x}
affinity:
  nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kept-affinity}]}]}}
  podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: dropped}]}
priorityClassName: dropped
resourceClaims: [{name: dropped}]
volumes: [{name: dropped, secret: {secretName: dropped}}, {name: dropped, image: {reference: kept-weights}}]
containers:
  - {image: kept-model, command: [dropped], env: [{name: dropped}], resources: {limits: {dropped.io/gpu: 1}}, lifecycle: {postStart: {exec: {command: [dropped]}}}}
  - {image: sidecar}
`), &template); err != nil {
		t.Fatal(err)
	}
	rev := revision()
	rev.Labels, rev.Annotations = map[string]string{"app": "dropped"}, map[string]string{"dropped": ""}
	pod := makePod(rev, &template, plan(&template, []*corev1.Pod{runningOn("a", corev1.ContainerStatus{Image: "sidecar"})})[0], nil)
	text, err := json.Marshal(pod)
	if err != nil || strings.Count(string(text), "kept-") != 7 || strings.Contains(string(text), "dropped") {
		t.Errorf("got %s and %v", text, err)
	}
	for _, c := range pod.Spec.Containers {
		kubetest.Equal(t, "the command", c.Command, []string{noCommand})
	}
	carrier := pod.Spec.Containers[1]
	kubetest.Equal(t, "the image volume's container and mount", []string{carrier.Image, carrier.VolumeMounts[0].Name}, []string{"sidecar", pod.Spec.Volumes[0].Name})
}

func TestLeastResources(t *testing.T) {
	for items, want := range map[string]string{
		"": `{"cpu":"0","memory":"0"}`,
		"{type: Container, default: {cpu: 1, a.io/gpu: 1}, max: {ephemeral-storage: 1Gi}}": `{"a.io/gpu":"0","cpu":"0","ephemeral-storage":"0","memory":"0"}`,
		"{type: Container, min: {cpu: 100m, memory: 1Mi, a.io/gpu: 1}}":                    `{"a.io/gpu":"0","cpu":"100m","memory":"32Mi"}`,
		"{type: Container, maxLimitRequestRatio: {cpu: 2}}":                                `{"cpu":"10m","memory":"0"}`,
		"{type: Pod, min: {cpu: 101m}}, {type: Container, min: {cpu: 20m}}":                `{"cpu":"51m","memory":"0"}`,
		"{type: PersistentVolumeClaim, min: {storage: 1Gi}}":                               `{"cpu":"0","memory":"0"}`,
	} {
		var limitRange corev1.LimitRange
		if err := yaml.UnmarshalStrict([]byte("spec: {limits: ["+items+"]}"), &limitRange); err != nil {
			t.Fatal(err)
		}
		got, err := json.Marshal(leastResources([]corev1.LimitRange{limitRange}, 2))
		if err != nil || string(got) != want {
			t.Errorf("for each of two containers under [%s]: got %s and %v, want %s", items, got, err, want)
		}
	}
}
