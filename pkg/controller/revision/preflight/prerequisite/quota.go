package prerequisite

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
)

// A Shortfall is a resource of which a quota has too little for a pod.
type Shortfall struct {
	Quota       string
	Resource    corev1.ResourceName
	Needs, Hard resource.Quantity
}

// String leaves out what others use, which changes from one moment to the next.
func (s Shortfall) String() string {
	words := fmt.Sprintf("a new pod needs %s of %s, and ResourceQuota %q allows %s", &s.Needs, s.Resource, s.Quota, &s.Hard)
	if s.Needs.Cmp(s.Hard) <= 0 {
		words += ", of which other pods hold too much"
	}
	return words
}

// ShortfallOf returns what the quotas would lack for a pod once the leaving pods
// have left, or nil. With none leaving, nothing is at stake and other pods may make
// room, so only a limit below the pod's own needs counts.
//
// It adds the defaults of the ranges to each spec. It cannot know what a webhook or
// a RuntimeClass adds, so a pod's needs may be larger than it takes them to be.
func ShortfallOf(pod *corev1.PodSpec, leaving []*corev1.PodSpec, quotas []corev1.ResourceQuota, ranges []corev1.LimitRange) *Shortfall {
	pod = withDefaults(pod, ranges)
	needs := usageOf(pod)
	for i := range quotas {
		quota := &quotas[i]
		if !inScope(pod, quota) {
			continue
		}
		held := heldByOthers(quota, leaving, ranges)
		for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
			need, hard, total := needs[name], quota.Status.Hard[name], held[name]
			total.Add(need)
			if !need.IsZero() && (need.Cmp(hard) > 0 || total.Cmp(hard) > 0) {
				return &Shortfall{Quota: quota.Name, Resource: name, Needs: need, Hard: hard}
			}
		}
	}
	return nil
}

func heldByOthers(quota *corev1.ResourceQuota, leaving []*corev1.PodSpec, ranges []corev1.LimitRange) corev1.ResourceList {
	if len(leaving) == 0 {
		return nil
	}
	held := quota.Status.Used.DeepCopy()
	for _, old := range leaving {
		old = withDefaults(old, ranges)
		if !inScope(old, quota) {
			continue
		}
		for name, freed := range usageOf(old) {
			if rest, counted := held[name]; counted {
				rest.Sub(freed)
				held[name] = rest
			}
		}
	}
	return held
}

// withDefaults fills in resources in the API server's order: a missing request is the
// container's own limit, and only then do LimitRanges apply.
func withDefaults(spec *corev1.PodSpec, ranges []corev1.LimitRange) *corev1.PodSpec {
	spec = spec.DeepCopy()
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			r := &containers[i].Resources
			r.Requests = fill(r.Requests, r.Limits)
			for _, limitRange := range ranges {
				for _, item := range limitRange.Spec.Limits {
					if item.Type == corev1.LimitTypeContainer {
						r.Limits, r.Requests = fill(r.Limits, item.Default), fill(r.Requests, item.DefaultRequest)
					}
				}
			}
		}
	}
	return spec
}

func fill(own, defaults corev1.ResourceList) corev1.ResourceList {
	all := corev1.ResourceList{}
	maps.Copy(all, defaults)
	maps.Copy(all, own)
	return all
}

// usageOf returns what a pod counts for, under every name by which a quota can limit that.
func usageOf(spec *corev1.PodSpec) corev1.ResourceList {
	pod, one := &corev1.Pod{Spec: *spec}, resource.MustParse("1")
	usage := corev1.ResourceList{corev1.ResourcePods: one, "count/pods": one}
	for name, amount := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		usage[corev1.DefaultResourceRequestsPrefix+name] = amount
		if !strings.Contains(string(name), "/") {
			usage[name] = amount
		}
	}
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		usage["limits."+name] = limits[name]
	}
	return usage
}

func inScope(spec *corev1.PodSpec, quota *corev1.ResourceQuota) bool {
	scopes := slices.Clone(ptr.Deref(quota.Spec.ScopeSelector, corev1.ScopeSelector{}).MatchExpressions)
	for _, name := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: corev1.ScopeSelectorOpExists})
	}
	return !slices.ContainsFunc(scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !matches(spec, scope) })
}

func matches(spec *corev1.PodSpec, scope corev1.ScopedResourceSelectorRequirement) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return bestEffort(spec)
	case corev1.ResourceQuotaScopeNotBestEffort:
		return !bestEffort(spec)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return crossesNamespaces(ptr.Deref(spec.Affinity, corev1.Affinity{}))
	case corev1.ResourceQuotaScopePriorityClass:
		listed := slices.Contains(scope.Values, spec.PriorityClassName)
		return map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpIn:           listed,
			corev1.ScopeSelectorOpNotIn:        !listed,
			corev1.ScopeSelectorOpExists:       spec.PriorityClassName != "",
			corev1.ScopeSelectorOpDoesNotExist: spec.PriorityClassName == "",
		}[scope.Operator]
	default:
		return false // The scope is not one of pods.
	}
}

func bestEffort(spec *corev1.PodSpec) bool {
	usage := usageOf(spec)
	return !slices.ContainsFunc([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory},
		func(name corev1.ResourceName) bool { return !usage.Name(name, resource.DecimalSI).IsZero() })
}

func crossesNamespaces(affinity corev1.Affinity) bool {
	near, apart := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	terms := slices.Concat(near.RequiredDuringSchedulingIgnoredDuringExecution, apart.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, preferred := range slices.Concat(near.PreferredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, preferred.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil })
}
