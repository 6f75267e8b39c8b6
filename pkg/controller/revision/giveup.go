package revision

import (
	"knative.dev/pkg/kmap"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
)

// givenUp reports that a revision was not ready by its progress deadline, and has no
// rollout to decide on it. It gives up its pods, and keeps the status that says why.
// A lack of room has no deadline: pending pods hold none, and they are what makes a cluster grow.
func givenUp(rev *v1.Revision, seen childState) bool {
	if seen.autoscaler.IsInitialized() || seen.role.granted || !rev.Conditions().GetTopLevelCondition().IsFalse() {
		return false
	}
	if d := rev.Status.Diagnosis; d != nil {
		return d.Overdue && !seen.role.bounded
	}
	// Release 1 recorded it only here.
	return seen.autoscaler.Spec.Reachability == v1alpha1.Unreachable && !toldOfNoRoom(rev.Status.GetCondition(available))
}

// revive drops a revision's failure when it gets another attempt: from its rollout, or, if it was given up,
// because its user has asked or what it lacked has come. lacked says that it came with an unmet prerequisite.
func (r *revisionReconciler) revive(rev *v1.Revision, seen childState, lacked bool) {
	request := ""
	if c, err := r.configurations.Configurations(rev.Namespace).Get(rev.Labels[serving.ConfigurationLabel]); err == nil && c.IsNewest(rev) {
		request = c.Annotations[serving.RetryRolloutAnnotation]
	}
	// A request is noted even if there is nothing to do, or it would undo a later failure.
	asked := request != "" && request != rev.Status.Annotations[serving.RetryRolloutAnnotation] && !seen.autoscaler.IsInitialized()
	if asked {
		rev.Status.Annotations = kmap.Union(rev.Status.Annotations, map[string]string{serving.RetryRolloutAnnotation: request})
	}
	met := lacked && !rev.Status.GetCondition(v1.RevisionConditionPrerequisitesMet).IsFalse() && !r.superseded(rev)
	retried := seen.role.advancing && rev.Conditions().GetTopLevelCondition().IsFalse() && diagnosis.CountPods(seen.Pods, seen.Now).Placed == 0
	if retried || (asked || met) && givenUp(rev, seen) && !seen.role.bounded {
		rev.Status.Diagnosis = nil
		rev.Conditions().MarkUnknown(healthy, v1.ReasonDeploying, "")
		rev.Conditions().MarkUnknown(available, v1.ReasonDeploying, "")
		rev.Conditions().MarkUnknown(healthy, v1.ReasonDeploying, "") // Again, since Ready stays False while either is.
	}
}
