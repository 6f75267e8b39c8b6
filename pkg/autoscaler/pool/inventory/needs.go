package inventory

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/ebb-serving/ebb/pkg/kube/podneeds"
)

// maxDevices bounds any one count, so that sums of what tenants ask for cannot overflow.
const maxDevices = 100_000

func bounded(devices int64) int32 { return int32(min(max(devices, 0), maxDevices)) }

// Needs is the devices that a pod asks for, and the nodes that it may run on. It never changes.
type Needs struct {
	resources map[corev1.ResourceName]int32
	templates []string
	placement corev1.PodSpec
	// placementKey is equal for equal placements.
	placementKey string
}

// NeedsOf returns nil for a spec that asks for no device of its own.
func NeedsOf(spec *corev1.PodSpec) *Needs {
	resources, templates := podneeds.Resources(spec), podneeds.ClaimTemplates(spec)
	if resources == nil && templates == nil {
		return nil
	}
	n := &Needs{resources: counts(resources), templates: templates}
	if spec.NodeName == "" {
		n.placement = podneeds.Placement(spec)
		text, _ := json.Marshal(&n.placement) // An API type always has an encoding.
		n.placementKey = string(text)
	}
	return n
}

// Equal reports whether two pods ask for the same.
func (n *Needs) Equal(other *Needs) bool {
	return n.placementKey == other.placementKey && maps.Equal(n.resources, other.resources) && slices.Equal(n.templates, other.templates)
}

// A Fit says how a pod's node selector and required affinity stand to a pool's selector.
type Fit int

// The kinds of Fit, the best last.
const (
	// Outside may run on no node that has the pool's labels.
	Outside Fit = iota
	// Across may run on such nodes, and on others.
	Across
	// Inside may run only on such nodes.
	Inside
)

// Fit goes by labels alone, so that a revision's pool does not depend on which nodes exist.
func (n *Needs) Fit(selector map[string]string) Fit {
	fit := Inside
	for label, value := range selector {
		switch wanted, selects := n.placement.NodeSelector[label]; {
		case !selects:
			fit = Across
		case wanted != value:
			return Outside
		}
	}
	if n.placement.Affinity == nil || n.placement.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return fit
	}
	terms := n.placement.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	if !slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool { return admits(term, selector) }) {
		return Outside
	}
	return fit
}

// admits reports whether a node with these labels, and any others, could match the term.
func admits(term corev1.NodeSelectorTerm, labels map[string]string) bool {
	var known corev1.NodeSelectorTerm
	for _, requirement := range term.MatchExpressions {
		if _, has := labels[requirement.Key]; has {
			known.MatchExpressions = append(known.MatchExpressions, requirement)
		}
	}
	matches, _ := schedulinghelper.MatchNodeSelectorTerms(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}},
		&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{known}})
	return matches || known.MatchExpressions == nil
}

// selects returns the test of a node against the pod's selector and required affinity.
func (n *Needs) selects() func(name string, labels map[string]string) bool {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: n.placement})
	return func(name string, labels map[string]string) bool {
		matches, _ := required.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}) // A malformed term matches nothing.
		return matches
	}
}

// tolerates leaves out a taint that is named after a resource that the pod asks for. The
// admission plugin ExtendedResourceToleration tolerates that for it.
func (n *Needs) tolerates(taints []corev1.Taint) bool {
	_, refused := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), taints, n.placement.Tolerations, func(taint *corev1.Taint) bool {
		return n.resources[corev1.ResourceName(taint.Key)] == 0
	}, true)
	return !refused
}
