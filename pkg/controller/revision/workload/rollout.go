package workload

import (
	"github.com/ebb-serving/ebb/pkg/apis/autoscaling"
	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/settings"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

// RolloutSettings returns how rev takes the place of earlier pods. pa is its PodAutoscaler, or nil.
// Two things change the cluster's defaults, and rev itself can still say otherwise.
//
// Nothing refuses a pod that names a ResourceClaim: it would start on the device that
// the old pod still fills. So old pods leave first. And in a full pool an update
// swaps, or it would take another Service's device while it kept its own.
func RolloutSettings(rev *v1.Revision, pa *v1alpha1.PodAutoscaler, cfg *settings.Snapshot) settings.Rollout {
	defaults := *cfg
	if namesClaim(&rev.Spec.PodSpec) {
		defaults.Rollout.Policy.Strategy = policy.ResourceUtil
	}
	if Pooled(pa) {
		defaults.Rollout.Policy.WhenFull = policy.Swap
	}
	how, _ := defaults.RolloutOf(rev.Annotations)
	return how
}

// Pooled reports that a revision is a member of a CapacityPool. It is false for nil.
func Pooled(pa *v1alpha1.PodAutoscaler) bool {
	return pa != nil && pa.Status.Annotations[autoscaling.PoolAnnotation] != ""
}
