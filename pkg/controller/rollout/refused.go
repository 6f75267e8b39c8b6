package rollout

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/internal/refusal"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/kube/child"
)

// reportRefusal takes the result of a reconcile. The RolloutOrchestrator may be the very
// object that is refused, so this alone is written to the Service's own status.
func (r *rolloutReconciler) reportRefusal(ctx context.Context, s *v1.Service, result error) error {
	const admitted = v1.ServiceConditionRolloutAdmitted
	next := s.DeepCopy()
	switch {
	case diagnosis.OfAdmission(result) != nil, child.IsNotOwned(result):
		refusal.Mark(next.Conditions(), admitted, "", result)
	case result == nil:
		_ = next.Conditions().ClearCondition(admitted) // It fails only for a condition that Ready depends on.
	}
	if equality.Semantic.DeepEqual(s.Status.GetCondition(admitted), next.Status.GetCondition(admitted)) {
		return nil
	}
	if _, err := r.Ebb.ServingV1().Services(s.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("updating the condition %s: %w", admitted, err)
	}
	return nil
}
