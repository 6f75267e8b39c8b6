package diagnosis

import (
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
)

// Admission gives one status for every refusal, and a ReplicaSet keeps only the
// text. These are the exact phrases of Kubernetes' admission plugins.
const quotaExceeded = " is forbidden: exceeded quota: "

var serviceAccountMissing = regexp.MustCompile(` is forbidden: error looking up service account \S+: (serviceaccount "[^"]*" not found)`)

func refused(f Finding) Diagnosis {
	if f.Cause == v1.CauseNameTaken {
		return Diagnosis{Finding: f, Reason: v1.ReasonNotOwned}
	}
	return Diagnosis{Finding: f, Reason: v1.ReasonFailedCreate}
}

// PodsRefused returns the words in which the API server refuses d's ReplicaSet a pod, if it does.
func PodsRefused(d *appsv1.Deployment) string {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == v1.ReasonFailedCreate {
			return c.Message
		}
	}
	return ""
}

// OfRefusal is OfAdmission for a refusal of which a status or an Event has kept only the words.
func OfRefusal(words string) Finding {
	if strings.Contains(words, quotaExceeded) {
		return Finding{v1.CauseQuotaExceeded, words}
	}
	if match := serviceAccountMissing.FindStringSubmatch(words); match != nil {
		return Finding{v1.CauseServiceAccountMissing, match[1]}
	}
	return Finding{v1.CauseAdmissionRefused, words}
}

// OfChild returns the Finding in a condition of a PodAutoscaler or a ServerlessService
// that could not make a child of its own, or nil.
func OfChild(c *apis.Condition) *Finding {
	switch {
	case c.IsFalse() && c.Reason == v1.ReasonFailedCreate:
		return new(OfRefusal(c.Message))
	case c.IsFalse() && c.Reason == v1.ReasonNotOwned:
		return &Finding{v1.CauseNameTaken, c.Message}
	}
	return nil
}

// OfGrant returns the Finding in a PodAutoscaler's condition CapacityGranted, or nil.
func OfGrant(c *apis.Condition) *Finding {
	switch {
	case !c.IsFalse():
		return nil
	case c.Reason == v1alpha1.ReasonPoolDraining:
		return &Finding{v1.CausePoolDraining, c.Message}
	case c.Reason == v1alpha1.ReasonPodTooLarge:
		return &Finding{v1.CausePodTooLarge, c.Message}
	}
	return &Finding{v1.CausePoolQueue, c.Message}
}
