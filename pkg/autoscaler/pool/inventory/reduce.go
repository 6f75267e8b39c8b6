package inventory

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	"github.com/ebb-serving/ebb/pkg/kube/podstate"
)

// This file says what is kept of each kind.

// node is one on which a pod can be scheduled.
type node struct {
	labels    map[string]string
	taints    []corev1.Taint
	resources map[corev1.ResourceName]int32
}

func reduceNode(n *corev1.Node) *node {
	ready := slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	if !ready || n.Spec.Unschedulable {
		return nil
	}
	taints := slices.DeleteFunc(slices.Clone(n.Spec.Taints), func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	return &node{labels: n.Labels, taints: taints, resources: counts(n.Status.Allocatable)}
}

func counts(resources corev1.ResourceList) map[corev1.ResourceName]int32 {
	devices := map[corev1.ResourceName]int32{}
	for name, amount := range resources {
		if poolv1alpha1.IsExtendedResource(name) {
			devices[name] = bounded(amount.Value())
		}
	}
	return devices
}

// pod is one that asks for devices.
type pod struct {
	uid      types.UID
	created  time.Time
	revision types.UID // empty if it is no revision's
	node     string
	needs    *Needs
	// unschedulable says that the scheduler has tried it, and will again when there is room.
	unschedulable bool
}

func reducePod(p *corev1.Pod) *pod {
	needs := NeedsOf(&p.Spec)
	if needs == nil || podstate.Ended(p) {
		return nil
	}
	return &pod{
		uid: p.UID, created: p.CreationTimestamp.Time, revision: types.UID(p.Labels[serving.RevisionUIDLabel]), node: p.Spec.NodeName, needs: needs,
		unschedulable: Unschedulable(p),
	}
}

// Unschedulable reports that a pod waits for a node that the scheduler has not found.
func Unschedulable(p *corev1.Pod) bool {
	return p.Spec.NodeName == "" && p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}

// quota has the bounds on devices of a ResourceQuota that covers all of its namespace's pods.
type quota struct{ hard map[corev1.ResourceName]int32 }

func reduceQuota(q *corev1.ResourceQuota) *quota {
	hard := counts(q.Spec.Hard)
	if len(hard) == 0 || len(q.Spec.Scopes) > 0 || q.Spec.ScopeSelector != nil {
		return nil
	}
	return &quota{hard}
}

// quotaName is what a ResourceQuota calls a pool's devices.
func quotaName(spec *poolv1alpha1.CapacityPoolSpec) corev1.ResourceName {
	if spec.DeviceClass != "" {
		return corev1.ResourceName(spec.DeviceClass + corev1.ResourceClaimsPerClass)
	}
	return corev1.DefaultResourceRequestsPrefix + spec.Resource
}

// class has a DeviceClass's selectors, in CEL.
type class struct{ selectors []string }

func reduceClass(c *resourcev1.DeviceClass) *class {
	reduced := &class{}
	for _, selector := range c.Spec.Selectors {
		if selector.CEL != nil {
			reduced.selectors = append(reduced.selectors, selector.CEL.Expression)
		}
	}
	return reduced
}

type slice = resourcev1.ResourceSliceSpec

func reduceSlice(s *resourcev1.ResourceSlice) *slice { return new(s.Spec) }

// deviceID names a device in the cluster.
type deviceID struct{ driver, pool, name string }

// claim is one that has devices.
type claim struct {
	devices []deviceID
	// pod is the one that the claim was made for, if it came from a template.
	pod    string
	podUID types.UID
}

func reduceClaim(c *resourcev1.ResourceClaim) *claim {
	if c.Status.Allocation == nil {
		return nil
	}
	reduced := &claim{}
	for _, result := range c.Status.Allocation.Devices.Results {
		if result.AdminAccess == nil || !*result.AdminAccess { // Such access leaves the device free.
			reduced.devices = append(reduced.devices, deviceID{result.Driver, result.Pool, result.Device})
		}
	}
	if owner := metav1.GetControllerOf(c); owner != nil && owner.Kind == "Pod" {
		reduced.pod, reduced.podUID = owner.Name, owner.UID
	}
	return reduced
}

// template counts the devices that a claim of it would have. Only a request for
// an exact count of one class says that beforehand.
type template struct{ byClass map[string]int32 }

func reduceTemplate(t *resourcev1.ResourceClaimTemplate) *template {
	reduced := &template{byClass: map[string]int32{}}
	for _, request := range t.Spec.Spec.Devices.Requests {
		r := request.Exactly
		if r != nil && r.AllocationMode != resourcev1.DeviceAllocationModeAll && (r.AdminAccess == nil || !*r.AdminAccess) {
			reduced.byClass[r.DeviceClassName] += bounded(max(r.Count, 1))
		}
	}
	return reduced
}
