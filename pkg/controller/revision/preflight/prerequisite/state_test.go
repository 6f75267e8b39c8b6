package prerequisite

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
)

const deleted = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}"

func TestUnmet(t *testing.T) {
	secret := StateOf(parse[corev1.Secret](t, "data: {empty: '', other: aHVudGVyMg==}"))
	binary := StateOf(parse[corev1.ConfigMap](t, "binaryData: {k: eA==}"))
	claim := func(fields string, class *storagev1.StorageClass) State {
		return BindingOf(parse[corev1.PersistentVolumeClaim](t, fields), class)
	}
	late := parse[storagev1.StorageClass](t, "volumeBindingMode: WaitForFirstConsumer")
	for name, tc := range map[string]struct {
		state  State
		key    string
		asText bool
		// want ends the detail, and is empty if the reference is met.
		want string
	}{
		"absent":                            {state: Absent(), want: "does not exist"},
		"an empty value is a value":         {state: secret, key: "empty", asText: true},
		"no other key is given away":        {state: secret, key: "k", want: `Secret "x" has no key "k", which it needs`},
		"binary data in a volume":           {state: binary, key: "k"},
		"binary data in a variable":         {state: binary, key: "k", asText: true, want: "needs it under data"},
		"a Secret that is going":            {state: StateOf(parse[corev1.Secret](t, deleted))},
		"a bound claim":                     {state: claim("spec: {storageClassName: gone, volumeName: v}, status: {phase: Bound}", nil)},
		"a bound claim that is going":       {state: claim(deleted+", status: {phase: Bound}", nil), want: "is being deleted"},
		"a claim that waits for a pod":      {state: claim("spec: {storageClassName: late}", late)},
		"a claim that waits for its volume": {state: claim("spec: {storageClassName: late, volumeName: v}", late), want: `PersistentVolume "v"`},
		"a claim of no class":               {state: claim("", nil), want: "is not bound to a volume"},
		"a class by annotation": {
			state: claim("metadata: {annotations: {volume.beta.kubernetes.io/storage-class: old}}", nil), want: `StorageClass "old" does not exist`,
		},
		"a driver of persistent volumes": {state: StateOf(parse[storagev1.CSIDriver](t, "spec: {volumeLifecycleModes: [Persistent]}")), want: "volumeLifecycleModes"},
		"a device claim that is going":   {state: StateOf(parse[resourcev1.ResourceClaim](t, deleted)), want: "is being deleted"},
		"a template that is going":       {state: StateOf(parse[resourcev1.ResourceClaimTemplate](t, deleted)), want: "is being deleted"},
	} {
		got := tc.state.Unmet(Reference{Object: Object{Secret, "x"}, Key: tc.key, AsText: tc.asText, User: "it"})
		if (got == nil) != (tc.want == "") || got != nil && !strings.HasSuffix(got.Detail, tc.want) {
			t.Errorf("%s: got %v, want %q", name, got, tc.want)
		}
	}
}

func TestAClaimNeedsTheClassesOfItsAlternatives(t *testing.T) {
	claim := parse[resourcev1.ResourceClaim](t,
		"spec: {devices: {requests: [{exactly: {deviceClassName: a}}, {firstAvailable: [{deviceClassName: b}, {deviceClassName: c}]}]}}")
	if diff := cmp.Diff([]Object{{DeviceClass, "a"}, {DeviceClass, "b"}, {DeviceClass, "c"}}, StateOf(claim).Needs); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
