package manifest

import (
	"fmt"
	"slices"

	"github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
)

// Pool returns the only CapacityPool among the objects, as it is written.
func Pool(objects []Object) (*v1alpha1.CapacityPool, error) {
	pool := &v1alpha1.CapacityPool{}
	pools := slices.DeleteFunc(slices.Clone(objects), func(o Object) bool { return o.kind() != pool.GetGroupVersionKind() })
	if len(pools) != 1 {
		return nil, fmt.Errorf("it has %d objects of kind CapacityPool and apiVersion %s; give a file with one", len(pools), v1alpha1.SchemeGroupVersion)
	}
	unknown, err := decode(pools[0].content, pool)
	if err != nil {
		return nil, err
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("a CapacityPool has no field %s; mend or remove it", unknown[0])
	}
	return pool, nil
}

// checkOverlaps refuses each pool that overlaps an earlier one, as admission would when they are applied in order.
func (r *Report) checkOverlaps(objects []Object) {
	var admitted []*v1alpha1.CapacityPool
	for _, o := range objects {
		pool := &v1alpha1.CapacityPool{}
		if o.kind() != pool.GetGroupVersionKind() {
			continue
		}
		if _, err := decode(o.content, pool); err != nil || pool.Spec.Devices() == "" {
			continue // It has its finding.
		}
		if overlap := pool.CheckOverlap(admitted); overlap != nil {
			r.addFaults(o.Place, Error, overlap)
			continue
		}
		admitted = append(admitted, pool)
	}
}
