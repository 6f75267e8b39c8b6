package revision

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/revision/digest"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// resolveImages records the digests in rev's status, once, and reports whether
// they are there.
func (r *revisionReconciler) resolveImages(rev *v1.Revision, cfg settings.Deployment) bool {
	key, conditions := loop.KeyOf(rev), rev.Conditions()
	missing := conditions.GetCondition(v1.RevisionConditionContainerHealthy).GetReason() == v1.ReasonContainerMissing
	recorded := len(rev.Status.ContainerStatuses) > 0
	if recorded || missing && r.superseded(rev) {
		r.digests.Forget(key)
		return recorded
	}
	containers := slices.Concat(rev.Spec.Containers, rev.Spec.InitContainers)
	result, err := r.digests.Resolve(key, rev.UID, imageRequest(rev, containers, cfg))
	if err != nil {
		conditions.MarkUnknown(v1.RevisionConditionResourcesAvailable, v1.ReasonResolvingDigests, "")
		if !errors.Is(err, digest.ErrPending) {
			d := diagnosis.Diagnosis{Finding: diagnosis.Finding{Cause: v1.CauseImageMissing, Detail: err.Error()}, Since: rev.CreationTimestamp.Time}
			d.ConfirmedAt = d.Since // The registry has answered, and it has had no pod to lose.
			rev.Status.Diagnosis = d.Record()
			conditions.MarkFalse(v1.RevisionConditionContainerHealthy, v1.ReasonContainerMissing, "%s", d.Message())
		}
		return false
	}

	statuses := make([]v1.ContainerStatus, len(containers))
	for i := range containers {
		statuses[i] = v1.ContainerStatus{Name: containers[i].Name, ImageDigest: result.Digests[i]}
	}
	n := len(rev.Spec.Containers)
	rev.Status.ContainerStatuses, rev.Status.InitContainerStatuses = statuses[:n:n], statuses[n:]
	if missing {
		rev.Status.Diagnosis = nil
		conditions.MarkUnknown(v1.RevisionConditionContainerHealthy, v1.ReasonDeploying, "")
	}
	for _, image := range result.Private {
		r.Recorder.Eventf(rev, corev1.EventTypeWarning, "TagNotResolved",
			"Image %q runs by tag, because its registry wants credentials; add a pull secret to have it fixed to a digest", image)
	}
	return true
}

func imageRequest(rev *v1.Revision, containers []corev1.Container, cfg settings.Deployment) digest.Request {
	q := digest.Request{
		Namespace: rev.Namespace, ServiceAccount: rev.Spec.ServiceAccountName,
		Skip: cfg.UnresolvedRegistries, Timeout: cfg.DigestTimeout,
	}
	for _, secret := range rev.Spec.ImagePullSecrets {
		if secret.Name != "" {
			q.PullSecrets = append(q.PullSecrets, secret.Name)
		}
	}
	for i := range containers {
		q.Images = append(q.Images, containers[i].Image)
	}
	return q
}
