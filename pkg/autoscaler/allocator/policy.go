package allocator

import (
	"k8s.io/utils/ptr"

	"github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
)

// PolicyOf takes a spec that is valid and has its defaults.
func PolicyOf(spec *v1alpha1.CapacityPoolSpec) Policy {
	p := Policy{
		Capacity: spec.Capacity, KeepWarm: spec.KeepWarm.Value(), MinResidency: spec.MinResidency.Value(), MaxWait: spec.MaxWait.Value(),
		Shares: make(map[string]Share, len(spec.Shares)),
	}
	for _, s := range spec.Shares {
		p.Shares[s.Namespace] = Share{Guarantee: s.Guarantee, Limit: s.Limit, Weight: ptr.Deref(s.Weight, 1)}
	}
	return p
}
