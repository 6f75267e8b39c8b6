package prepull

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/kube/podstate"
)

const (
	// silence is how long a node may take to say anything of a pull pod.
	silence = 30 * time.Second
	// retryAfter is the age at which a pod whose pull fails is replaced. The kubelet would
	// back off for up to five minutes, and never see a service account's new pull secret.
	retryAfter = 2 * time.Minute
)

// The kubelet's reasons for a waiting container, by whether it has the image.
var (
	pullFailures  = []string{"ErrImagePull", "ImagePullBackOff", "ImageInspectError", "InvalidImageName", "RegistryUnavailable", "SignatureValidationFailed"}
	afterThePull  = []string{"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
	backOffPrefix = regexp.MustCompile(`^Back-off pulling image "[^"]*": (\w+: )?`)
)

// progress is the state of one pull. It is empty when the images are there.
type progress struct {
	waiting *diagnosis.Finding
	// skipped says why the update goes on without the images.
	skipped string
	replace bool
	recheck time.Time
}

func progressOf(pod *corev1.Pod, pull pull, deadline time.Duration, now time.Time) progress {
	made, failure := pod.CreationTimestamp.Time, failureOf(pod)
	limit, overdue := deadline, fmt.Sprintf("the pull has not ended within the progress deadline of %v", deadline)
	if pod.Status.StartTime == nil {
		limit, overdue = min(silence, deadline), "the node does not answer"
	}
	switch leaving := pod.DeletionTimestamp != nil; {
	case pulled(pod):
		return progress{}
	case failure != nil && now.Before(made.Add(retryAfter)):
		return progress{waiting: failure, recheck: made.Add(retryAfter)}
	case failure != nil:
		return progress{waiting: failure, replace: !leaving}
	case podstate.Ended(pod) && !leaving:
		return progress{skipped: fmt.Sprintf("the node has ended the pod that was to pull them (%s)", cmp.Or(pod.Status.Message, pod.Status.Reason, string(pod.Status.Phase)))}
	case !now.Before(made.Add(limit)):
		return progress{skipped: overdue}
	}
	var references []string
	for _, i := range pull.images {
		references = append(references, i.reference)
	}
	return progress{
		waiting: &diagnosis.Finding{Cause: v1.CauseImagePulling, Detail: fmt.Sprintf("node %q is fetching %s", pull.node, strings.Join(references, ", "))},
		recheck: made.Add(limit),
	}
}

// ownStatuses leaves out the containers that a webhook has added.
func ownStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.DeleteFunc(slices.Clone(pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool { return !strings.HasPrefix(s.Name, containerPrefix) })
}

func pulled(pod *corev1.Pod) bool {
	statuses := ownStatuses(pod)
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
		// A container that an eviction has ended before it was made has no ID.
		made := s.ContainerID != "" || s.State.Running != nil
		return !made && (s.State.Waiting == nil || !slices.Contains(afterThePull, s.State.Waiting.Reason))
	})
}

// failureOf gives the same words during a back-off as right after the failure.
func failureOf(pod *corev1.Pod) *diagnosis.Finding {
	for _, s := range ownStatuses(pod) {
		if w := s.State.Waiting; w != nil && slices.Contains(pullFailures, w.Reason) && !podstate.Ended(pod) {
			words := cmp.Or(backOffPrefix.ReplaceAllString(w.Message, ""), w.Reason)
			return &diagnosis.Finding{Cause: v1.CauseImageMissing, Detail: fmt.Sprintf("node %q says: %s", pod.Spec.NodeName, words)}
		}
	}
	return nil
}

// awaited returns the first failure, or else the first pull that is under way.
func awaited(all []progress) (first *diagnosis.Finding) {
	for _, state := range all {
		if state.waiting != nil && state.waiting.Cause == v1.CauseImageMissing {
			return state.waiting
		}
		first = cmp.Or(first, state.waiting)
	}
	return first
}
