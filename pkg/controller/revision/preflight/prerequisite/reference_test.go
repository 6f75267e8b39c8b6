package prerequisite

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// parse reads the fields of a YAML map.
func parse[T any](t *testing.T, fields string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func show(references []Reference) (shown []string) {
	for _, r := range references {
		shown = append(shown, strings.TrimSpace(string(r.Kind)+" "+r.Name+" "+r.Key))
	}
	return shown
}

func TestReferences(t *testing.T) {
	for name, tc := range map[string]struct {
		spec string
		want []string
	}{
		"variables, those of init containers first": {
			`containers: [{envFrom: [{secretRef: {name: a}}, {configMapRef: {name: b}}], env: [{name: PLAIN, value: x},
			   {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: C, valueFrom: {configMapKeyRef: {name: c, key: k}}}]}],
			 initContainers: [{env: [{name: D, valueFrom: {secretKeyRef: {name: d, key: k, optional: false}}}]}]`,
			[]string{"Secret d k", "Secret a", "ConfigMap b", "ConfigMap c k"},
		},
		"volumes": {
			`volumes: [{secret: {secretName: a, items: [{key: k}]}}, {configMap: {name: b}}, {emptyDir: {}},
			   {projected: {sources: [{secret: {name: c}}, {configMap: {name: d, items: [{key: k}]}}, {serviceAccountToken: {}}]}},
			   {persistentVolumeClaim: {claimName: e}}, {csi: {driver: f, nodePublishSecretRef: {name: g}}},
			   {ephemeral: {volumeClaimTemplate: {spec: {storageClassName: h}}}}, {ephemeral: {volumeClaimTemplate: {spec: {}}}}]`,
			[]string{
				"Secret a", "Secret a k", "ConfigMap b", "Secret c", "ConfigMap d", "ConfigMap d k",
				"PersistentVolumeClaim e", "CSIDriver f", "StorageClass h", "Secret g",
			},
		},
		"devices": {
			`resourceClaims: [{resourceClaimName: a}, {resourceClaimTemplateName: b}]`,
			[]string{"ResourceClaim a", "ResourceClaimTemplate b"},
		},
		"nothing that a pod can start without": {
			`imagePullSecrets: [{name: a}],
			 containers: [{envFrom: [{secretRef: {name: a, optional: true}}, {configMapRef: {name: a, optional: true}}], env: [
			   {valueFrom: {secretKeyRef: {name: a, key: k, optional: true}}}, {valueFrom: {configMapKeyRef: {name: a, key: k, optional: true}}}]}],
			 volumes: [{secret: {secretName: a, optional: true, items: [{key: k}]}}, {configMap: {name: a, optional: true, items: [{key: k}]}},
			   {projected: {sources: [{secret: {name: a, optional: true}}, {configMap: {name: a, optional: true}}]}}]`,
			nil,
		},
		"a driver that makes Secrets still needs its own": {
			`containers: [{envFrom: [{secretRef: {name: synced}}, {configMapRef: {name: b}}]}],
			 volumes: [{csi: {driver: secrets-store.csi.k8s.io, nodePublishSecretRef: {name: login}}}]`,
			[]string{"ConfigMap b", "CSIDriver secrets-store.csi.k8s.io", "Secret login"},
		},
	} {
		if diff := cmp.Diff(tc.want, show(References(parse[corev1.PodSpec](t, strings.ReplaceAll(tc.spec, "\t", " "))))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestKeptLeavesOutWhatAWebhookRemovesOrAdds(t *testing.T) {
	template := parse[corev1.PodSpec](t, "volumes: [{secret: {secretName: removed}}, {secret: {secretName: kept}}]")
	admitted := parse[corev1.PodSpec](t, "volumes: [{secret: {secretName: kept}}, {secret: {secretName: added}}]")
	if diff := cmp.Diff([]string{"Secret kept"}, show(Kept(template, admitted))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
