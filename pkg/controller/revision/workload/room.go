package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// claimedDevices stands for any device that a pod gets through a claim.
const claimedDevices = "claimed devices"

// Devices returns the kinds of device that a pod asks for, such as nvidia.com/gpu, in a fixed order.
func Devices(spec *corev1.PodSpec) (kinds []string) {
	_, limits := resourcesOf(spec.Containers)
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		if strings.Contains(string(name), "/") {
			kinds = append(kinds, string(name))
		}
	}
	if len(spec.ResourceClaims) > 0 {
		kinds = append(kinds, claimedDevices)
	}
	return kinds
}

// FitsRoomOf reports that a pod of next has room wherever one of earlier has. Where it cannot tell, it says no.
func FitsRoomOf(next, earlier *corev1.PodSpec) bool {
	return needsNoMore(next.Containers, earlier.Containers) && needsNoMore(next.InitContainers, earlier.InitContainers) &&
		equality.Semantic.DeepEqual(placementOf(next), placementOf(earlier))
}

// Exclusive reports that a pod holds something that nothing would keep a second pod from using too.
func Exclusive(spec *corev1.PodSpec) bool {
	return namesClaim(spec) || slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && !v.PersistentVolumeClaim.ReadOnly
	})
}

func namesClaim(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.ResourceClaimName != nil })
}

func needsNoMore(next, earlier []corev1.Container) bool {
	within := func(a, b corev1.ResourceList) bool {
		for name, quantity := range a {
			if quantity.Cmp(b[name]) > 0 {
				return false
			}
		}
		return true
	}
	requests, limits := resourcesOf(next)
	earlierRequests, earlierLimits := resourcesOf(earlier)
	return len(next) <= len(earlier) && within(requests, earlierRequests) && within(limits, earlierLimits)
}

// resourcesOf sums over containers. A limit without a request is the request too.
func resourcesOf(containers []corev1.Container) (requests, limits corev1.ResourceList) {
	requests, limits = corev1.ResourceList{}, corev1.ResourceList{}
	add := func(sums, one corev1.ResourceList) {
		for name, quantity := range one {
			sum := sums[name].DeepCopy()
			sum.Add(quantity)
			sums[name] = sum
		}
	}
	for i := range containers {
		own := corev1.ResourceList{}
		maps.Copy(own, containers[i].Resources.Limits)
		maps.Copy(own, containers[i].Resources.Requests)
		add(requests, own)
		add(limits, containers[i].Resources.Limits)
	}
	return requests, limits
}

// placementOf keeps all of a spec, but its containers' resources, that decides where it may run.
func placementOf(spec *corev1.PodSpec) corev1.PodSpec {
	return corev1.PodSpec{
		NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		SchedulerName: cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName), PriorityClassName: spec.PriorityClassName, RuntimeClassName: spec.RuntimeClassName,
		ResourceClaims: spec.ResourceClaims, HostNetwork: spec.HostNetwork,
		Volumes: slices.DeleteFunc(slices.Clone(spec.Volumes), func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil }),
	}
}
