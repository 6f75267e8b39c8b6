package diagnosis

import (
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
)

// Admission gives one status for every refusal, and a ReplicaSet keeps only the
// text. These are the exact phrases of Kubernetes' admission plugins.
const quotaExceeded = " is forbidden: exceeded quota: "

var serviceAccountMissing = regexp.MustCompile(` is forbidden: error looking up service account \S+: (serviceaccount "[^"]*" not found)`)

// Refused reports that the API server would refuse the same write again.
func Refused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

// OfRefusal returns the Finding for the words in which the API server has refused an object.
func OfRefusal(words string) Finding {
	if strings.Contains(words, quotaExceeded) {
		return Finding{v1.CauseQuotaExceeded, words}
	}
	if match := serviceAccountMissing.FindStringSubmatch(words); match != nil {
		return Finding{v1.CauseServiceAccountMissing, match[1]}
	}
	return Finding{v1.CauseAdmissionRefused, words}
}
