package revision

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling"
	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	poollisters "github.com/ebb-serving/ebb/pkg/client/listers/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/kube/podneeds"
)

// mayNeedGrant reports that a revision could be a pool's member, and so must start without
// pods. The autoscaler knows for sure, and at once gives one that is not its initial scale.
func mayNeedGrant(pools poollisters.CapacityPoolLister, class autoscaling.Class, pod *corev1.PodSpec) bool {
	if class != autoscaling.KPA && class != autoscaling.HPA {
		return false
	}
	all, _ := pools.List(labels.Everything())
	return slices.ContainsFunc(all, func(p *poolv1alpha1.CapacityPool) bool {
		_, asks := podneeds.Resources(pod)[p.Spec.Resource]
		return asks || p.Spec.DeviceClass != "" && len(podneeds.ClaimTemplates(pod)) > 0
	})
}
