package prerequisite

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestShortfallOf(t *testing.T) {
	limits := func(list string) string { return "containers: [{resources: {limits: {" + list + "}}}]" }
	const (
		fullOfPods = "status: {hard: {pods: 1}, used: {pods: 1}}"
		ofClassA   = "spec: {scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}]}}, " + fullOfPods
		noPod      = `a new pod needs 1 of pods, and ResourceQuota "q" allows 1, of which other pods hold too much`
	)
	for name, tc := range map[string]struct {
		pod             string
		leaving         []string
		quota, defaults string
		want            string
	}{
		"like replaces like": {
			pod: limits("a.io/gpu: 1"), leaving: []string{limits("a.io/gpu: 1")},
			quota: "status: {hard: {requests.a.io/gpu: 2, count/pods: 2}, used: {requests.a.io/gpu: 2, count/pods: 2}}",
		},
		"two small pods make room for a large one": {
			pod: limits("cpu: 2"), leaving: []string{limits("cpu: 1"), limits("cpu: 1")}, quota: "status: {hard: {cpu: 2}, used: {cpu: 2}}",
		},
		"others hold the rest": {
			pod: limits("a.io/gpu: 2"), leaving: []string{limits("a.io/gpu: 1")}, quota: "status: {hard: {requests.a.io/gpu: 2}, used: {requests.a.io/gpu: 2}}",
			want: `a new pod needs 2 of requests.a.io/gpu, and ResourceQuota "q" allows 2, of which other pods hold too much`,
		},
		"with no pod at stake, a full quota is only a wait": {pod: limits("cpu: 1"), quota: "status: {hard: {cpu: 1}, used: {cpu: 1}}"},
		"a pod that could never fit": {
			pod: limits("memory: 2Gi"), quota: "status: {hard: {limits.memory: 1Gi}}",
			want: `a new pod needs 2Gi of limits.memory, and ResourceQuota "q" allows 1Gi`,
		},
		"what the pod does not use may be overdrawn": {
			leaving: []string{""}, quota: "status: {hard: {requests.a.io/gpu: 1, services: 1}, used: {requests.a.io/gpu: 2, services: 2}}",
		},
		"an init container is the peak": {
			pod: limits("cpu: 1") + ", initContainers: [{resources: {requests: {cpu: 3}}}]", quota: "status: {hard: {requests.cpu: 2}}",
			want: `a new pod needs 3 of requests.cpu, and ResourceQuota "q" allows 2`,
		},
		"the old pod frees its default": {
			pod: limits("cpu: 1"), leaving: []string{"containers: [{}]"}, defaults: "defaultRequest: {cpu: 1}", quota: "status: {hard: {cpu: 1}, used: {cpu: 1}}",
		},
		"a container's own limit goes before a default request": {
			pod: limits("cpu: 2"), defaults: "defaultRequest: {cpu: 1}", quota: "status: {hard: {cpu: 1}}",
			want: `a new pod needs 2 of cpu, and ResourceQuota "q" allows 1`,
		},
		"the quota of another class":          {pod: "priorityClassName: b", leaving: []string{""}, quota: ofClassA},
		"an old pod of the same class":        {pod: "priorityClassName: a", leaving: []string{"priorityClassName: a"}, quota: ofClassA},
		"an old pod of another class":         {pod: "priorityClassName: a", leaving: []string{""}, quota: ofClassA, want: noPod},
		"a pod that becomes best effort":      {leaving: []string{limits("cpu: 1")}, quota: "spec: {scopes: [BestEffort]}, " + fullOfPods, want: noPod},
		"a pod that ceases to be best effort": {pod: limits("cpu: 1"), leaving: []string{""}, quota: "spec: {scopes: [NotBestEffort, NotTerminating]}, " + fullOfPods, want: noPod},
		"a quota for jobs":                    {quota: "spec: {scopes: [Terminating]}, status: {hard: {pods: 0}}"},
		"affinity to another namespace": {
			pod:     "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{podAffinityTerm: {namespaces: [b]}}]}}",
			leaving: []string{""}, quota: "spec: {scopes: [CrossNamespacePodAffinity]}, " + fullOfPods, want: noPod,
		},
	} {
		var leaving []*corev1.PodSpec
		for _, spec := range tc.leaving {
			leaving = append(leaving, parse[corev1.PodSpec](t, spec))
		}
		quotas := []corev1.ResourceQuota{*parse[corev1.ResourceQuota](t, "metadata: {name: q}, "+tc.quota)}
		ranges := []corev1.LimitRange{*parse[corev1.LimitRange](t, "spec: {limits: [{type: Container, "+tc.defaults+"}]}")}
		var got string
		if shortfall := ShortfallOf(parse[corev1.PodSpec](t, tc.pod), leaving, quotas, ranges); shortfall != nil {
			got = shortfall.String()
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
