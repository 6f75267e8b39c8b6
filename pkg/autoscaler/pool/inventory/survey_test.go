package inventory

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/kube/podneeds"
)

var member = sets.New(Owner{Namespace: "ns", Revision: "member"})

// surveyorOf follows a cluster of these objects, each the inside of a YAML flow mapping.
func surveyorOf(t *testing.T, spec poolv1alpha1.CapacityPoolSpec, manifests ...string) *Surveyor {
	t.Helper()
	var objects []runtime.Object
	for _, manifest := range manifests {
		version := "resource.k8s.io/v1"
		if kind, _, _ := strings.Cut(manifest, ","); kind == "Node" || kind == "Pod" || kind == "ResourceQuota" {
			version = "v1"
		}
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(fmt.Appendf(nil, "---\n{apiVersion: %s, kind: %s}", version, manifest), nil, nil)
		if err != nil {
			t.Fatalf("%s: %v", manifest, err)
		}
		objects = append(objects, object)
	}
	client := fake.NewClientset(objects...)
	i := New(client, func() {}, func() {})
	i.Follow(nil)
	synctest.Wait()
	if _, synced := i.Surveyor(&spec).Survey(nil); synced || len(client.Actions()) > 0 {
		t.Errorf("without a pool, it has asked for %v", client.Actions())
	}
	i.Follow([]*poolv1alpha1.CapacityPool{{Spec: spec}})
	t.Cleanup(func() { i.Follow(nil) })
	synctest.Wait()
	return i.Surveyor(&spec)
}

func gpuNode(name string, gpus int, labels, spec string) string {
	return fmt.Sprintf("Node, metadata: {name: %s, labels: {%s}}, spec: {%s}, status: {allocatable: {a.io/gpu: %d}, conditions: [{type: Ready, status: 'True'}]}",
		name, labels, spec, gpus)
}

func gpuPod(meta string, gpus int, spec, status string) string {
	return fmt.Sprintf("Pod, metadata: {namespace: ns, %s}, spec: {containers: [{name: c, resources: {limits: {a.io/gpu: %d}}}], %s}, status: {%s}", meta, gpus, spec, status)
}

const (
	ofMember      = "labels: {serving.knative.dev/revisionUID: member}"
	unschedulable = "conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]"
)

func wantSurvey(t *testing.T, s *Surveyor, want Survey) {
	t.Helper()
	got, synced := s.Survey(member)
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" || !synced {
		t.Errorf("the survey is synced: %t, and differs (-want +got):\n%s", synced, diff)
	}
}

func TestASurveyOfAnExtendedResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := surveyorOf(t, poolv1alpha1.CapacityPoolSpec{Resource: "a.io/gpu", NodeSelector: map[string]string{"kind": "big"}},
			gpuNode("a", 8, "kind: big", ""), gpuNode("b", 4, "kind: big", "taints: [{key: reserved, effect: NoSchedule}]"),
			gpuNode("cordoned", 8, "kind: big", "unschedulable: true"), gpuNode("small", 8, "kind: small", ""), gpuNode("plain", 0, "kind: big", ""),
			gpuPod("name: ours, "+ofMember, 1, "nodeName: a", ""),
			gpuPod("name: job", 2, "nodeName: a, initContainers: [{name: i, resources: {limits: {a.io/gpu: 3}}}]", ""),
			gpuPod("name: done", 2, "nodeName: a", "phase: Succeeded"),
			gpuPod("name: web", 0, "nodeName: a", ""),
			gpuPod("name: waits", 2, "", unschedulable),
			gpuPod("name: just-made", 1, "", ""),
			gpuPod("name: elsewhere", 1, "nodeSelector: {kind: small}", unschedulable),
			"ResourceQuota, metadata: {namespace: ns, name: loose}, spec: {hard: {requests.a.io/gpu: 20}}",
			"ResourceQuota, metadata: {namespace: ns, name: tight}, spec: {hard: {requests.a.io/gpu: 10}}",
			"ResourceQuota, metadata: {namespace: ns, name: scoped}, spec: {hard: {requests.a.io/gpu: 1}, scopes: [Terminating]}",
			"ResourceQuota, metadata: {namespace: cpus, name: cpus}, spec: {hard: {cpu: 1}}",
		)
		wantSurvey(t, s, Survey{
			Nodes:     []allocator.Node{{Name: "a", Devices: 8, Others: 3}, {Name: "b", Devices: 4}},
			Outsiders: []allocator.Outsider{{Key: allocator.Key{Namespace: "ns", Name: "waits"}, Devices: 2, Nodes: sets.New[allocator.NodeName]("a")}},
			Quotas:    map[string]int32{"ns": 3},
		})
		if kept := len(s.inventory.core.pods.values); kept != 5 {
			t.Errorf("%d pods are kept, want the 5 that ask for devices and have not ended", kept)
		}
	})
}

func TestASurveyOfClaimedDevices(t *testing.T) {
	slice := func(name, node string, generation int, devices string) string {
		return fmt.Sprintf("ResourceSlice, metadata: {name: %s}, spec: {driver: a.io, nodeName: %s, pool: {name: %[2]s, generation: %d}, devices: [%s]}",
			name, node, generation, devices)
	}
	gpu := func(name string) string { return "{name: " + name + ", attributes: {type: {string: gpu}}}" }
	claim := func(name, pod, result string) string {
		owner := ""
		if pod != "" {
			owner = fmt.Sprintf("ownerReferences: [{kind: Pod, name: %s, uid: %[1]s, controller: true}]", pod)
		}
		return fmt.Sprintf("ResourceClaim, metadata: {namespace: ns, name: %s, %s}, status: {allocation: {devices: {results: [{driver: a.io, pool: a, %s}]}}}", name, owner, result)
	}
	const claims = "resourceClaims: [{name: gpu, resourceClaimTemplateName: pair}], "
	synctest.Test(t, func(t *testing.T) {
		s := surveyorOf(t, poolv1alpha1.CapacityPoolSpec{DeviceClass: "gpu"},
			gpuNode("a", 0, "", ""), gpuNode("b", 0, "", ""),
			`DeviceClass, metadata: {name: gpu}, spec: {selectors: [{cel: {expression: "device.attributes['a.io'].type == 'gpu'"}}]}`,
			slice("a", "a", 1, strings.Join([]string{gpu("g0"), gpu("g1"), gpu("g2"), gpu("g3"), gpu("g4"), "{name: part, attributes: {type: {string: mig}}}", "{name: bare}"}, ",")),
			slice("b-old", "b", 1, gpu("g0")+","+gpu("g1")), slice("b-new", "b", 2, gpu("g2")),
			"ResourceClaimTemplate, metadata: {namespace: ns, name: pair}, spec: {spec: {devices: {requests: ["+
				"{name: gpus, exactly: {deviceClassName: gpu, count: 2}}, {name: nic, exactly: {deviceClassName: nic}}]}}}",
			gpuPod("name: ours, uid: ours, "+ofMember, 0, claims+"nodeName: a", ""), claim("ours", "ours", "device: g0"),
			gpuPod("name: job, uid: job", 0, claims+"nodeName: a", ""), claim("job", "job", "device: g1"),
			claim("of-a-pod-that-has-ended", "gone", "device: g2"), claim("named", "", "device: g3"), claim("monitor", "", "device: g4, adminAccess: true"),
			gpuPod("name: waits", 0, claims, unschedulable),
			"ResourceQuota, metadata: {namespace: ns, name: gpus}, spec: {hard: {gpu.deviceclass.resource.k8s.io/devices: 5}}",
		)
		wantSurvey(t, s, Survey{
			Nodes:     []allocator.Node{{Name: "a", Devices: 5, Others: 2}, {Name: "b", Devices: 1}},
			Outsiders: []allocator.Outsider{{Key: allocator.Key{Namespace: "ns", Name: "waits"}, Devices: 2, Nodes: sets.New[allocator.NodeName]("a", "b")}},
			Quotas:    map[string]int32{"ns": 1},
		})
	})
}

// needsOf goes the way of a Deployment's template, through the informer's cache.
func needsOf(t *testing.T, placement string) *Needs {
	t.Helper()
	var spec corev1.PodSpec
	if err := yaml.UnmarshalStrict([]byte("{containers: [{name: c, resources: {limits: {a.io/gpu: 1}}}], "+placement+"}"), &spec); err != nil {
		t.Fatal(err)
	}
	return NeedsOf(new(podneeds.Reduce(&spec)))
}

func requires(expression string) string {
	return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{" + expression + "}]}]}}}"
}

func TestTheNodesOfATemplate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := surveyorOf(t, poolv1alpha1.CapacityPoolSpec{Resource: "a.io/gpu"},
			gpuNode("a", 1, "zone: a", "taints: [{key: a.io/gpu, effect: NoSchedule}, {key: busy, effect: PreferNoSchedule}]"),
			gpuNode("b", 1, "zone: b", ""), gpuNode("c", 1, "zone: c", "taints: [{key: reserved, effect: NoSchedule}]"))
		s.Survey(nil)
		for placement, want := range map[string]string{
			"": "[a b]",
			"tolerations: [{key: reserved, operator: Exists}]":  "all",
			"nodeSelector: {zone: b}":                           "[b]",
			requires("key: zone, operator: NotIn, values: [b]"): "[a]",
			"nodeSelector: {zone: c}":                           "[c]", // Admission may yet tolerate its taint.
			"nodeSelector: {zone: d}":                           "[]",
		} {
			got := "all"
			if nodes := s.NodesOf(needsOf(t, placement)); nodes != nil {
				got = fmt.Sprint(sets.List(nodes))
			}
			if got != want {
				t.Errorf("{%s} may run on %s, want %s", placement, got, want)
			}
		}
	})
}

func TestHowATemplateFitsAPoolsSelector(t *testing.T) {
	for placement, want := range map[string]Fit{
		"":                                      Across,
		"nodeSelector: {zone: a}":               Across,
		"nodeSelector: {kind: big, zone: a}":    Inside,
		"nodeSelector: {kind: small}":           Outside,
		requires("key: zone, operator: Exists"): Across,
		requires("key: kind, operator: In, values: [big, small]"): Across,
		requires("key: kind, operator: NotIn, values: [big]"):     Outside,
	} {
		if got := needsOf(t, placement).Fit(map[string]string{"kind": "big"}); got != want {
			t.Errorf("{%s} fits as %d, want %d", placement, got, want)
		}
	}
}
