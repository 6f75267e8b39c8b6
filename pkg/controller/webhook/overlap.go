package webhook

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"knative.dev/pkg/apis"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/client/clientset/versioned"
)

// overlapCheck holds a CapacityPool against the others. It asks the API server, since
// a cache would miss a pool from further up in the same file.
type overlapCheck struct{ client versioned.Interface }

// admit lets an edit pass that keeps the pool's devices, so that two pools that were
// made at the same moment stay editable. The later one's status reports that overlap.
func (o overlapCheck) admit(ctx context.Context, object *unstructured.Unstructured) error {
	var pool poolv1alpha1.CapacityPool
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pool); err != nil {
		return fmt.Errorf("reading the pool: %w", err)
	}
	old, updating := apis.GetBaseline(ctx).(*poolv1alpha1.CapacityPool)
	if updating && old.Spec.Resource == pool.Spec.Resource && old.Spec.DeviceClass == pool.Spec.DeviceClass &&
		equality.Semantic.DeepEqual(old.Spec.NodeSelector, pool.Spec.NodeSelector) {
		return nil
	}
	stored, err := o.client.PoolV1alpha1().CapacityPools().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing the other pools: %w", err)
	}
	others := make([]*poolv1alpha1.CapacityPool, len(stored.Items))
	for i := range stored.Items {
		others[i] = &stored.Items[i]
	}
	if overlap := pool.CheckOverlap(others); overlap != nil {
		return overlap
	}
	return nil
}
