package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/protocol/explain"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func textOf(r result) string {
	var p page
	r.write(&p)
	return p.String()
}

func TestPoolShowsWhoHoldsAndWhoWaits(t *testing.T) {
	pods := func(states ...explain.PodState) (all []explain.Pod) {
		for _, state := range states {
			all = append(all, explain.Pod{State: state})
		}
		return all
	}
	view := poolView{Name: "gpus", Devices: "nvidia.com/gpu", Ready: condition{Status: corev1.ConditionTrue}, Allocation: &explain.Pool{
		Time: noon, Capacity: 8, Held: 7, Others: 1, Asleep: 3,
		Namespaces: []explain.Namespace{{Name: "a", Guarantee: 4, Limit: new(int32(6)), Weight: 2, Held: 6}, {Name: "b", Weight: 1, Held: 1}},
		Members: []explain.Member{
			{
				Namespace: "a", Revision: "chat-00002", DevicesPerPod: 2, Wanted: 5, Granted: 3, InFlight: 9, Queued: 7,
				Pods: pods(explain.PodStarting, explain.PodBusy, explain.PodBusy), Wait: &explain.Wait{Since: noon.Add(-5 * time.Second), Because: "At its limit."},
			},
			{Namespace: "b", Revision: "code-00001", DevicesPerPod: 1, Granted: 2, LastRequest: noon.Add(-3 * time.Minute), Pods: pods(explain.PodPending, explain.PodIdle)},
			{Namespace: "b", Revision: "large-00001", DevicesPerPod: 4, Wanted: 1, InFlight: 1, Queued: 1, Wait: &explain.Wait{Since: noon.Add(-90 * time.Second), Because: "In\x1b[2J use."}},
		},
	}}
	const want = `Ready gpus has 8 nvidia.com/gpu: 4 busy, 1 idle, 2 starting, 1 free.
Other workloads hold 1 more on its nodes.

NAMESPACE  HOLDER      DEVICES  PODS                RUNNING  LAST REQUEST
a          chat-00002  6        2 busy, 1 starting  2        now
b          code-00001  1        1 idle, 1 pending   0        3m ago

NAMESPACE  WAITING      DEVICES  FOR  QUEUE  WHY
b          large-00001  4        90s  1      In [2J use.
a          chat-00002   4        5s   7      At its limit.

NAMESPACE  HOLDS  GUARANTEE  LIMIT  WEIGHT
a          6      4          6      2
b          1      0          -      1

3 revisions at zero not shown.
`
	if diff := cmp.Diff(want, textOf(view)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestAPoolInTroubleSaysSoAndDoctorGradesIt(t *testing.T) {
	ready, allocation := condition{Status: corev1.ConditionTrue}, &explain.Pool{Capacity: 2}
	for _, tt := range []struct {
		view   poolView
		text   string
		grades []grade
	}{
		{poolView{Ready: ready, Allocation: allocation}, "Ready gpus has 2", []grade{passed}},
		{poolView{Ready: condition{corev1.ConditionFalse, "Overlap", "It overlaps."}}, "Failed gpus (Overlap) It overlaps.", []grade{broken}},
		{poolView{Ready: ready, Unanswered: "nobody answers"}, "Waiting gpus: Nobody answers.", []grade{warned}},
		{poolView{Ready: ready, Allocation: allocation, MembersFit: &condition{Message: "A pod is too large."}}, "\nA pod is too large.\n", []grade{passed, warned}},
	} {
		tt.view.Name = "gpus"
		var grades []grade
		for _, f := range tt.view.findings("system") {
			grades = append(grades, f.Grade)
		}
		if got := textOf(tt.view); !strings.Contains(got, tt.text) || !cmp.Equal(grades, tt.grades) {
			t.Errorf("got %v and %q, want %v and %q", grades, got, tt.grades, tt.text)
		}
	}
}

func TestWhyGivesAMembersPlace(t *testing.T) {
	for _, tt := range []struct {
		member explain.Member
		want   []string
	}{
		{explain.Member{}, []string{`CapacityPool "gpus" grants it no pod until a request asks for one`}},
		{explain.Member{Wanted: 2, Granted: 2}, []string{`it shares CapacityPool "gpus", which grants it 2 pods`}},
		{
			explain.Member{Granted: 1, Pods: []explain.Pod{{State: explain.PodIdle}}},
			[]string{`CapacityPool "gpus" keeps 1 pod warm, until the room is needed or keepWarm has passed`},
		},
		{
			explain.Member{
				Wanted: 1, Wait: &explain.Wait{Since: noon.Add(-12 * time.Second), Because: "In use."},
				Displaced: &explain.Displacement{Time: noon.Add(-5 * time.Minute), Because: "Given away."},
			},
			[]string{`it has waited 12s for CapacityPool "gpus" to give it 1 pod`, "In use.", "it was displaced 5m ago: Given away."},
		},
	} {
		tt.member.Pool = "gpus"
		if diff := cmp.Diff(tt.want, placeInPool(&tt.member, noon)); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
}

func TestOnlyDevicesThatAreLackingCallForAPool(t *testing.T) {
	gpu, class := devices{Resource: "nvidia.com/gpu"}, devices{DeviceClass: "gpu.nvidia.com"}
	for _, tt := range []struct {
		devices  devices
		shortage string
		want     bool
	}{
		{gpu, "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.", true},
		{gpu, "exceeded quota: q, requested: requests.nvidia.com/gpu=1", true},
		{gpu, "0/1 nodes are available: 1 Insufficient memory.", false},
		{gpu, "0/1 nodes are available: 1 cannot allocate all claims.", false},
		{class, "0/1 nodes are available: 1 cannot allocate all claims.", true},
	} {
		if got := tt.devices.lackingIn(tt.shortage); got != tt.want {
			t.Errorf("%s in %q: got %v", tt.devices, tt.shortage, got)
		}
	}
}

func TestCheckKnowsPools(t *testing.T) {
	pool := func(name, spec string) string {
		return "---\n{apiVersion: serving.ebb.dev/v1alpha1, kind: CapacityPool, metadata: {name: " + name + "}, spec: {" + spec + "}}\n"
	}
	const gpu = "resource: nvidia.com/gpu, "
	for _, tt := range []struct {
		file string
		code Code
		want string
	}{
		{devices{Resource: "example.com/Large_GPU"}.manifest(), OK, "Checked 1 object and passed over 0: 0 errors, 0 warnings"},
		{devices{DeviceClass: "gpu.nvidia.com"}.manifest(), OK, "Checked 1 object and passed over 0: 0 errors, 0 warnings"},
		{pool("a", "resource: gpu"), Failed, "is not an extended resource"},
		{pool("a", gpu+"keepWarm: 1d"), Failed, "spec.keepWarm"},
		{pool("a", gpu+"keepwarm: 1h"), Failed, `unknown field "spec.keepwarm"`},
		{pool("a", gpu+"capacity: 2, shares: [{namespace: x, guarantee: 3}]"), Failed, "the guarantees add up to 3"},
		{pool("a", gpu) + pool("b", gpu+"nodeSelector: {zone: b}"), Failed, `CapacityPool b: CapacityPool "a" has nvidia.com/gpu`},
		{pool("a", gpu+"nodeSelector: {zone: a}") + pool("b", gpu+"nodeSelector: {zone: b}"), OK, "0 errors"},
		{pool("a", "") + pool("b", ""), Failed, "2 errors"},
		{strings.Replace(pool("a", gpu), "ebb.dev/v1alpha1", "knative.dev/v1", 1), Failed, "use CapacityPool in serving.ebb.dev/v1alpha1"},
	} {
		var out strings.Builder
		code := Run(t.Context(), []string{"ebb", "check", "-f", "-"}, strings.NewReader(tt.file), &out, &out)
		if code != tt.code || !strings.Contains(out.String(), tt.want) {
			t.Errorf("%q exits with %d, want %d and %q:\n%s", tt.file, code, tt.code, tt.want, &out)
		}
	}
}

func TestACommandWaitsForATurnButNotForAPodThatFitsNowhere(t *testing.T) {
	for cause, want := range map[v1.Cause]bool{v1.CausePoolQueue: false, v1.CausePoolDraining: false, v1.CausePodTooLarge: true} {
		if got := needsAction(cause); got != want {
			t.Errorf("%s needs action: %v", cause, got)
		}
	}
}
