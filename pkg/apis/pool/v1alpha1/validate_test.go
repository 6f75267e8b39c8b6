package v1alpha1

import (
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
)

func poolOf(t *testing.T, name, spec string) *CapacityPool {
	t.Helper()
	p := &CapacityPool{}
	p.Name = name
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		t.Fatal(err)
	}
	p.SetDefaults(t.Context())
	return p
}

func TestDefaultsKeepWhatIsWritten(t *testing.T) {
	s := poolOf(t, "gpus", "resource: a.io/gpu, keepWarm: 90m").Spec
	if s.KeepWarm != "90m" || s.MinResidency.Value() != 30*time.Second || s.MaxWait.Value() != 2*time.Minute {
		t.Errorf("the spec is %+v, want 90m as written, 30s and 2m", s)
	}
}

func TestValidate(t *testing.T) {
	const gpu = "resource: a.io/gpu, "
	for spec, want := range map[string]string{
		gpu + "capacity: 0, keepWarm: 0s":                                     "",
		"deviceClass: gpu.a.io, nodeSelector: {a.io/kind: h100}":              "",
		gpu + "capacity: 4, shares: [{namespace: a, guarantee: 4, limit: 4}]": "",
		"":                                "the pool names no devices: spec.resource",
		gpu + "deviceClass: gpu.a.io":     "both set: spec.deviceClass",
		"resource: gpu":                   `"gpu" is not an extended resource: spec.resource`,
		"resource: kubernetes.io/gpu":     "not an extended resource",
		"resource: a.io/g pu":             "spec.resource",
		"deviceClass: a.io/gpu":           "spec.deviceClass",
		gpu + "capacity: -1":              "invalid value -1: spec.capacity",
		gpu + "keepWarm: 1d":              "invalid value \"1d\": spec.keepWarm\nuse a duration",
		gpu + "maxWait: -1s":              "spec.maxWait",
		gpu + "minResidency: '30'":        "spec.minResidency",
		gpu + "nodeSelector: {kind: a b}": "spec.nodeSelector[kind]",
		gpu + "shares: [{namespace: a}, {namespace: a}]":                                          "listed twice: spec.shares[1].namespace",
		gpu + "shares: [{namespace: A}]":                                                          "spec.shares[0].namespace",
		gpu + "shares: [{namespace: a, weight: 0}]":                                               "spec.shares[0].weight",
		gpu + "shares: [{namespace: a, guarantee: 2, limit: 1}]":                                  "above the limit of 1: spec.shares[0].guarantee",
		gpu + "capacity: 3, shares: [{namespace: a, guarantee: 2}, {namespace: b, guarantee: 2}]": "add up to 4, and the capacity is 3: spec.shares\nlower",
	} {
		got := poolOf(t, "gpus", spec).Validate(t.Context()).Error()
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("{%s} gives %q, want %q", spec, got, want)
		}
	}
}

func TestCheckOverlap(t *testing.T) {
	stored := []*CapacityPool{poolOf(t, "a100", "resource: a.io/gpu, nodeSelector: {kind: a100}")}
	for spec, want := range map[string]bool{
		"resource: a.io/gpu":                                      true,
		"resource: a.io/gpu, nodeSelector: {zone: b}":             true,
		"resource: a.io/gpu, nodeSelector: {kind: a100, zone: b}": true,
		"resource: a.io/gpu, nodeSelector: {kind: h100}":          false,
		"resource: a.io/tpu":                                      false,
		"deviceClass: gpu.a.io":                                   false,
	} {
		if got := poolOf(t, "new", spec).CheckOverlap(stored); (got != nil) != want {
			t.Errorf("{%s} gives %q, want an overlap: %t", spec, got, want)
		}
	}
	if err := stored[0].CheckOverlap(stored); err != nil {
		t.Errorf("a pool overlaps itself: %v", err)
	}
}
