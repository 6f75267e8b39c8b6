// Package podneeds says which devices a pod spec asks for, and keeps of a spec only what that takes.
package podneeds

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
)

// Resources returns the extended resources that a pod of the spec would hold, or nil.
func Resources(spec *corev1.PodSpec) corev1.ResourceList {
	if !slices.ContainsFunc(spec.Containers, asksForDevices) && !slices.ContainsFunc(spec.InitContainers, asksForDevices) {
		return nil
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: requesting(spec.Containers), InitContainers: requesting(spec.InitContainers)}}
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

func asksForDevices(c corev1.Container) bool { return len(extended(c.Resources.Limits)) > 0 }

// requesting goes by the limits. Kubernetes demands one for an extended resource, and
// fills in the equal request only in a pod, not in a template.
func requesting(containers []corev1.Container) []corev1.Container {
	out := make([]corev1.Container, len(containers))
	for i, c := range containers {
		out[i].RestartPolicy, out[i].Resources.Requests = c.RestartPolicy, extended(c.Resources.Limits)
	}
	return out
}

func extended(all corev1.ResourceList) (devices corev1.ResourceList) {
	for name, amount := range all {
		if poolv1alpha1.IsExtendedResource(name) && amount.Sign() > 0 {
			if devices == nil {
				devices = corev1.ResourceList{}
			}
			devices[name] = amount
		}
	}
	return devices
}

// ClaimTemplates names a ResourceClaimTemplate for each claim that a pod of the spec gets for itself.
func ClaimTemplates(spec *corev1.PodSpec) (templates []string) {
	for _, claim := range spec.ResourceClaims {
		if claim.ResourceClaimTemplateName != nil {
			templates = append(templates, *claim.ResourceClaimTemplateName)
		}
	}
	return templates
}

// Placement returns a spec with only the fields that say which nodes a pod may run on.
func Placement(spec *corev1.PodSpec) corev1.PodSpec {
	placement := corev1.PodSpec{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		placement.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
		}}
	}
	return placement
}

// Reduce returns the least spec of which Resources, ClaimTemplates and Placement say the
// same. It is empty for one that asks for no device.
func Reduce(spec *corev1.PodSpec) corev1.PodSpec {
	resources := Resources(spec)
	if resources == nil && len(spec.ResourceClaims) == 0 {
		return corev1.PodSpec{}
	}
	reduced := Placement(spec)
	reduced.ResourceClaims = spec.ResourceClaims
	if resources != nil {
		reduced.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: resources}}}
	}
	return reduced
}
