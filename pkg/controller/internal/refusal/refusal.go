// Package refusal reports a child that the API server has refused, and has its
// owner try again when a quota has room for it.
package refusal

import (
	"knative.dev/pkg/apis"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/kube/condition"
)

// Mark is condition.MarkFailure, but gives a refusal the catalogue's words, with its cause
// as the reason. That is Unknown, since it ends when the quota or the policy changes.
func Mark(conditions apis.ConditionManager, t apis.ConditionType, reason string, err error) {
	found := diagnosis.OfAdmission(err)
	if found == nil {
		condition.MarkFailure(conditions, t, reason, err)
		return
	}
	conditions.MarkUnknown(t, string(found.Cause), "%s", found.Message())
}

// Marked reports whether c tells of a refusal that Mark has recorded.
func Marked(c *apis.Condition) bool {
	cause := v1.Cause(c.GetReason())
	return cause == v1.CauseQuotaExceeded || cause == v1.CauseAdmissionRefused
}

// OverQuota reports whether err is the refusal of a quota that is used up.
func OverQuota(err error) bool {
	found := diagnosis.OfAdmission(err)
	return found != nil && found.Cause == v1.CauseQuotaExceeded
}
