package prepull

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/kmeta"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/kube/podstate"
)

// maxNodes bounds a revision's pull pods. With more nodes than that, other pods serve while one pulls.
const maxNodes = 20

// An image is one that a pod needs.
type image struct {
	reference string
	policy    corev1.PullPolicy
	// volume says that it is mounted and not run. It may then be an artifact that no container could have.
	volume bool
}

// A pull is the images that one node lacks.
type pull struct {
	node   string
	images []image
}

func (p pull) podName(rev *v1.Revision) string {
	sum := sha256.Sum256(fmt.Append(nil, p))
	return kmeta.ChildName(rev.Name, fmt.Sprintf("-pull-%x", sum[:4]))
}

// plan returns what the nodes of the good pods lack, in the order of their names.
func plan(template *corev1.PodSpec, good []*corev1.Pod) (pulls []pull) {
	nodes := byNode(good)
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		present := map[string]bool{}
		for _, pod := range nodes[node] {
			for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
				present[identity(status.Image)], present[identity(status.ImageID)] = true, true
			}
		}
		lacking := slices.DeleteFunc(imagesOf(template), func(i image) bool { return present[identity(i.reference)] })
		if len(lacking) > 0 && len(pulls) < maxNodes {
			pulls = append(pulls, pull{node: node, images: lacking})
		}
	}
	return pulls
}

func byNode(good []*corev1.Pod) map[string][]*corev1.Pod {
	nodes := map[string][]*corev1.Pod{}
	for _, pod := range good {
		if node := pod.Spec.NodeName; node != "" && podstate.Serving(pod) {
			nodes[node] = append(nodes[node], pod)
		}
	}
	return nodes
}

// imagesOf returns each image once, but none that is never to be pulled.
func imagesOf(template *corev1.PodSpec) (images []image) {
	add := func(i image) {
		if i.policy != corev1.PullNever && !slices.Contains(images, i) {
			images = append(images, i)
		}
	}
	for _, c := range slices.Concat(template.InitContainers, template.Containers) {
		add(image{reference: c.Image, policy: c.ImagePullPolicy})
	}
	for _, v := range template.Volumes {
		if v.Image != nil {
			add(image{reference: v.Image.Reference, policy: v.Image.PullPolicy, volume: true})
		}
	}
	return images
}

// identity is the same for the ways in which a spec and a runtime write one image.
// A runtime may give a digest with any repository from which it has had that image.
func identity(reference string) string {
	if _, digest, pinned := strings.Cut(reference, "@"); pinned {
		return digest
	}
	if tag, err := name.NewTag(reference); err == nil {
		return tag.Name()
	}
	return reference
}
