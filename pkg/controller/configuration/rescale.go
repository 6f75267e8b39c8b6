package configuration

import (
	"encoding/json"
	"strconv"

	"knative.dev/pkg/kmap"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
)

// onlyRescaled reports whether c's template asks for rev again, at most with
// other scaling annotations. A failed revision is tried anew instead, if the
// template leaves its name open.
func onlyRescaled(rev *v1.Revision, c *v1.Configuration) bool {
	template := &c.Spec.Template
	if template.Name != rev.Name && (template.Name != "" || rev.IsFailed() && !waitsForRoom(rev)) {
		return false
	}
	// What Ebb adds to a Revision, and what a user may add to a live one, did not come from the template.
	own := func(all, fromTemplate map[string]string) map[string]string {
		return kmap.Filter(all, func(key string) bool {
			_, asked := fromTemplate[key]
			return !asked && (serving.IsRecordedKey(key) || key == serving.NoGCAnnotation || serving.IsRolloutKey(key) || names.IsQueueKey(key))
		})
	}
	was := &v1.RevisionTemplateSpec{Spec: lockedLike(rev, template)}
	was.Labels = own(rev.Labels, template.Labels)
	was.Annotations = withScaling(own(rev.Annotations, template.Annotations), templateScaling(rev))
	return was.EqualButForScaling(template) && !asksForTagAgain(rev, template)
}

// lockedLike returns rev's spec, with an image's digest in place of its tag
// wherever the template names that digest. Both run the same code.
func lockedLike(rev *v1.Revision, template *v1.RevisionTemplateSpec) v1.RevisionSpec {
	spec := rev.Spec.DeepCopy()
	for i := range min(len(spec.Containers), len(template.Spec.Containers)) {
		if image := template.Spec.Containers[i].Image; image == digestOf(rev, spec.Containers[i].Name) {
			spec.Containers[i].Image = image
		}
	}
	return *spec
}

// asksForTagAgain reports whether kn edited the template and left a tag that it
// would have locked. It does so when given --image, since the tag may have moved.
func asksForTagAgain(rev *v1.Revision, template *v1.RevisionTemplateSpec) bool {
	if template.Annotations[serving.ClientTimestampAnnotation] == rev.Annotations[serving.ClientTimestampAnnotation] {
		return false
	}
	for _, c := range template.Spec.Containers {
		if digest := digestOf(rev, c.Name); c.Image == template.Annotations[serving.ClientImageAnnotation] && digest != "" && digest != c.Image {
			return true
		}
	}
	return false
}

// digestOf is empty for a container that runs its image by tag.
func digestOf(rev *v1.Revision, container string) string {
	for _, status := range rev.Status.ContainerStatuses {
		if status.Name == container {
			return status.ImageDigest
		}
	}
	return ""
}

// reusedAnnotations are rev's once it stands for c's present generation. They
// keep kn's as they were, since those reach the pods.
func reusedAnnotations(rev *v1.Revision, c *v1.Configuration) map[string]string {
	annotations := withScaling(rev.Annotations, scalingOf(c.Spec.Template.Annotations))
	annotations[serving.TemplateScalingAnnotation] = encodeScaling(&c.Spec.Template)
	annotations[serving.ReusedAtGenerationAnnotation] = strconv.FormatInt(c.Generation, 10)
	return annotations
}

func scalingOf(annotations map[string]string) map[string]string {
	return kmap.Filter(annotations, func(key string) bool { return !autoscaling.IsScalingKey(key) })
}

func withScaling(annotations, scaling map[string]string) map[string]string {
	return kmap.Union(kmap.Filter(annotations, autoscaling.IsScalingKey), scaling)
}

func encodeScaling(template *v1.RevisionTemplateSpec) string {
	text, _ := json.Marshal(scalingOf(template.Annotations)) // A map of strings always encodes.
	return string(text)
}

// templateScaling returns the scaling annotations of the template that rev
// stands for. Its own stand in where it has no record of them.
func templateScaling(rev *v1.Revision) map[string]string {
	var scaling map[string]string
	if err := json.Unmarshal([]byte(rev.Annotations[serving.TemplateScalingAnnotation]), &scaling); err != nil {
		return scalingOf(rev.Annotations)
	}
	return scaling
}
