package diagnosis

import (
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
)

// A webhook or a policy chooses the status of its denial, and a webhook that cannot
// be called gives an internal error. So these are the API server's exact phrases.
var (
	admissionDenied = regexp.MustCompile(`admission webhook "[^"]*" denied the request|ValidatingAdmissionPolicy '[^']*' with binding '[^']*' denied request`)
	// What follows this may name a port, which differs from call to call.
	webhookFailed = regexp.MustCompile(`failed calling webhook "[^"]*"`)
)

// Refused reports that the API server would refuse the same write again. Unlike OfAdmission it
// leaves out a webhook that cannot be called, which must not make a failure of anything.
func Refused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || err != nil && admissionDenied.MatchString(err.Error())
}

// OfAdmission returns the Finding in the error of a write, or nil if admission has not refused it.
func OfAdmission(err error) *Finding {
	switch {
	case Refused(err):
		return new(OfRefusal(err.Error()))
	case apierrors.IsInternalError(err) && webhookFailed.MatchString(err.Error()):
		return &Finding{v1.CauseAdmissionRefused, webhookFailed.FindString(err.Error())}
	}
	return nil
}
