package rollout

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/planner"
)

// reportStatus sets ro's status. inForce says that the ingress and the autoscaler have both taken in its stage.
func reportStatus(ro *v1.RolloutOrchestrator, progress planner.StageStatus, inForce bool) {
	status, conditions := &ro.Status, ro.Conditions()
	status.ObservedGeneration, status.Annotations = ro.Generation, nil
	if progress.Phase != planner.Idle {
		status.Annotations = map[string]string{
			serving.RolloutTargetAnnotation: ro.Spec.Progress.Target,
			serving.RolloutPhaseAnnotation:  string(progress.Phase),
			serving.RolloutStageAnnotation:  fmt.Sprint(progress.Number),
		}
	}
	if inForce || !ro.Spec.Moving() {
		status.StageRevisionStatus = slices.DeleteFunc(slices.Clone(ro.Spec.StageTargetRevisions), func(e v1.TargetRevision) bool { return e.Percent == nil })
	}
	for t, waiting := range map[apis.ConditionType]bool{
		v1.RolloutConditionStageScaleUpReady: progress.Growing, v1.RolloutConditionStageScaleDownReady: progress.Shrinking,
	} {
		conditions.MarkTrue(t)
		if waiting {
			conditions.MarkUnknown(t, v1.ReasonStageRevisionStart, "")
		}
	}

	switch progress.Phase {
	case planner.Idle, planner.Complete:
		conditions.MarkTrue(v1.RolloutConditionStageReady)
		conditions.MarkTrue(v1.RolloutConditionLastStageReady)
		if progress.Phase == planner.Complete {
			conditions.SetCondition(apis.Condition{Type: apis.ConditionReady, Status: corev1.ConditionTrue, Reason: v1.ReasonRolloutComplete, Message: progress.Message})
		}
	case planner.RolledBack:
		conditions.MarkFalse(v1.RolloutConditionStageReady, v1.ReasonStageRevisionRolloutFailed, "")
		conditions.MarkFalse(v1.RolloutConditionLastStageReady, v1.ReasonRevisionRolloutFailed, "%s", progress.Message)
	default:
		// Twice, since Ready stays False while either of them is.
		conditions.MarkUnknown(v1.RolloutConditionLastStageReady, "", "")
		conditions.MarkUnknown(v1.RolloutConditionStageReady, v1.ReasonStageRevisionStart, "")
		conditions.MarkUnknown(v1.RolloutConditionLastStageReady, movingReasons[progress.Phase], "%s", progress.Message)
	}
}

// movingReasons are those of Ready, for each phase of a rollout that is under way or waits.
var movingReasons = map[planner.Phase]string{
	planner.Progressing:            v1.ReasonRevisionRollingInProgress,
	planner.RollingBack:            v1.ReasonRevisionRollingInProgress,
	planner.WaitingForCapacity:     v1.ReasonWaitingForCapacity,
	planner.WaitingForPrerequisite: v1.ReasonWaitingForPrerequisite,
	planner.Paused:                 v1.ReasonRolloutPaused,
	planner.Draining:               v1.ReasonDraining,
}

// phaseEvents leaves out the phases that need no Event.
var phaseEvents = map[planner.Phase]struct{ kind, reason string }{
	planner.Progressing:            {corev1.EventTypeNormal, "RolloutStage"},
	planner.Paused:                 {corev1.EventTypeNormal, v1.ReasonRolloutPaused},
	planner.Complete:               {corev1.EventTypeNormal, v1.ReasonRolloutComplete},
	planner.WaitingForCapacity:     {corev1.EventTypeWarning, v1.ReasonWaitingForCapacity},
	planner.WaitingForPrerequisite: {corev1.EventTypeWarning, v1.ReasonWaitingForPrerequisite},
	planner.RollingBack:            {corev1.EventTypeWarning, "RollingBack"},
	planner.RolledBack:             {corev1.EventTypeWarning, v1.ReasonRolledBack},
}
