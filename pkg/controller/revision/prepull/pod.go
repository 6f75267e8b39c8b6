package prepull

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/kube/child"
)

const (
	// Label names the Revision of a pull pod. Such a pod has none of the Revision's
	// labels, so nothing counts it or sends it traffic.
	Label = "ebb.dev/pull-for"

	containerPrefix = "pull-"
	// noCommand cannot exist in any image, since the runtime makes /dev/null a device.
	// The kubelet pulls a container's image, fails to start it, and goes on to the next.
	noCommand = "/dev/null/this-pod-only-pulls-images"
)

func makePod(rev *v1.Revision, template *corev1.PodSpec, pull pull, ranges []corev1.LimitRange) *corev1.Pod {
	labels := map[string]string{
		Label:                       rev.Name,
		"sidecar.istio.io/inject":   "false",
		"istio.io/dataplane-mode":   "none",
		"kuma.io/sidecar-injection": "disabled",
	}
	annotations := map[string]string{"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false"}
	pod := &corev1.Pod{
		ObjectMeta: child.Meta(rev, pull.podName(rev), labels, annotations),
		Spec: corev1.PodSpec{
			NodeName: pull.node,
			// With these, a node on which no new pod could run turns the pull away.
			NodeSelector: template.NodeSelector, Tolerations: template.Tolerations,

			ServiceAccountName: template.ServiceAccountName, ImagePullSecrets: template.ImagePullSecrets,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			RestartPolicy: corev1.RestartPolicyNever,
			// It has no process to end, so not even a lost node keeps it.
			TerminationGracePeriodSeconds: new(int64(0)),
			// It names no user, since some clusters assign one. An image that would run as root is refused only after its pull.
			SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		},
	}
	if template.Affinity != nil && template.Affinity.NodeAffinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: template.Affinity.NodeAffinity}
	}
	amounts := leastResources(ranges, len(pull.images))
	for i, wanted := range pull.images {
		c := corev1.Container{
			Name: fmt.Sprint(containerPrefix, i), Image: wanted.reference, ImagePullPolicy: wanted.policy, Command: []string{noCommand},
			Resources: corev1.ResourceRequirements{Requests: amounts, Limits: amounts},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}
		if wanted.volume {
			// Any container can carry the mount. The last is the sidecar, whose image the node has.
			carrier := template.Containers[len(template.Containers)-1]
			c.Image, c.ImagePullPolicy = carrier.Image, carrier.ImagePullPolicy
			c.VolumeMounts = []corev1.VolumeMount{{Name: c.Name, MountPath: "/image", ReadOnly: true}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: c.Name, VolumeSource: corev1.VolumeSource{
				Image: &corev1.ImageVolumeSource{Reference: wanted.reference, PullPolicy: wanted.policy},
			}})
		}
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	return pod
}

// floors are the least limits, other than none, within which a runtime sets a pod
// up. A pull pod asks for no resource but these, whatever a LimitRange demands.
var floors = corev1.ResourceList{
	corev1.ResourceCPU:              resource.MustParse("10m"),
	corev1.ResourceMemory:           resource.MustParse("32Mi"),
	corev1.ResourceEphemeralStorage: resource.MustParse("1Mi"),
}

// leastResources returns the requests and limits of each of a pod's containers. They are
// an explicit zero unless a LimitRange forbids that. A zero fits on a full node and in
// a full quota, meets a quota's demand for limits, and keeps a LimitRange's defaults out.
func leastResources(ranges []corev1.LimitRange, containers int) corev1.ResourceList {
	least := corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}}
	for _, limitRange := range ranges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == corev1.LimitTypePersistentVolumeClaim {
				continue
			}
			for _, list := range []corev1.ResourceList{item.Min, item.Max, item.Default, item.DefaultRequest, item.MaxLimitRequestRatio} {
				for name := range list {
					least[name] = slices.MaxFunc([]resource.Quantity{least[name], demanded(item, name, containers)},
						func(a, b resource.Quantity) int { return a.Cmp(b) })
				}
			}
		}
	}
	return least
}

// demanded returns the least of a resource that one item of a LimitRange lets a container have.
func demanded(item corev1.LimitRangeItem, name corev1.ResourceName, containers int) resource.Quantity {
	floor, allowed := floors[name]
	_, hasRatio := item.MaxLimitRequestRatio[name]
	minimum := item.Min[name]
	if !allowed || minimum.IsZero() && !hasRatio {
		return resource.Quantity{}
	}
	if item.Type == corev1.LimitTypePod {
		scale, n := resource.Scale(0), int64(containers)
		if name == corev1.ResourceCPU {
			scale = resource.Milli
		}
		minimum = *resource.NewScaledQuantity((minimum.ScaledValue(scale)+n-1)/n, scale)
	}
	if minimum.Cmp(floor) > 0 {
		return minimum
	}
	return floor
}
