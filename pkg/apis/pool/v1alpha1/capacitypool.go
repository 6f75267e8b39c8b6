package v1alpha1

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// CapacityPool shares one kind of device among the revisions that ask for it. A
// revision gets a pod only when the pool has room, and an idle pod gives way to
// a request that waits.
//
// +genclient
// +genclient:nonNamespaced
// +genreconciler
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type CapacityPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   CapacityPoolSpec   `json:"spec,omitempty"`
	Status CapacityPoolStatus `json:"status,omitempty"`
}

// CapacityPoolList is a list of CapacityPools.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type CapacityPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []CapacityPool `json:"items"`
}

// GetGroupVersionKind implements kmeta.OwnerRefable.
func (*CapacityPool) GetGroupVersionKind() schema.GroupVersionKind {
	return SchemeGroupVersion.WithKind("CapacityPool")
}

// GetConditionSet implements duckv1.KRShaped.
func (*CapacityPool) GetConditionSet() apis.ConditionSet { return conditions }

// GetStatus implements duckv1.KRShaped.
func (p *CapacityPool) GetStatus() *duckv1.Status { return &p.Status.Status }

// Conditions gives access to the conditions, and keeps Ready in step with them.
func (p *CapacityPool) Conditions() apis.ConditionManager { return conditions.Manage(&p.Status) }

// IsReady reports whether Ready is True for the current generation.
func (p *CapacityPool) IsReady() bool {
	return p.Status.ObservedGeneration == p.Generation && p.Conditions().IsHappy()
}

// CapacityPoolSpec names the devices, and says how they are shared.
type CapacityPoolSpec struct {
	// Resource is an extended resource, such as nvidia.com/gpu. A revision whose
	// containers ask for it is a member. Set either this or deviceClass.
	Resource corev1.ResourceName `json:"resource,omitempty"`
	// DeviceClass makes a member of each revision that claims devices of this class
	// through a ResourceClaimTemplate.
	DeviceClass string `json:"deviceClass,omitempty"`
	// Capacity is how many devices the members may hold together. The default is what
	// the nodes have, less what other workloads hold. More than that lets pods be
	// pending, which calls for new nodes.
	Capacity *int32 `json:"capacity,omitempty"`
	// NodeSelector narrows the pool to the nodes that have these labels.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// KeepWarm is how long a pod stays after its revision has stopped needing it, unless
	// its room is needed. The default is 1h.
	KeepWarm Duration `json:"keepWarm,omitempty"`
	// MinResidency is how long a pod that has just started is not taken away. The
	// default is 30s.
	MinResidency Duration `json:"minResidency,omitempty"`
	// MaxWait is how long a Service without a pod waits before it gets a turn from a
	// busy one. The default is 2m.
	MaxWait Duration `json:"maxWait,omitempty"`
	// Shares divide the pool among namespaces. One that is not listed has no
	// guarantee, no limit and a weight of 1.
	Shares []Share `json:"shares,omitempty"`
}

// Devices returns the resource or the device class, whichever is set.
func (s *CapacityPoolSpec) Devices() string { return cmp.Or(string(s.Resource), s.DeviceClass) }

// Guaranteed returns the sum of the shares' guarantees.
func (s *CapacityPoolSpec) Guaranteed() (devices int64) {
	for _, share := range s.Shares {
		devices += int64(share.Guarantee)
	}
	return devices
}

// A Duration is a span of time such as 90s or 1h30m. It keeps its author's spelling.
type Duration string

// Value returns 0 for a Duration that is not valid.
func (d Duration) Value() time.Duration {
	value, _ := time.ParseDuration(string(d))
	return value
}

// A Share is one namespace's part of a pool, in devices.
type Share struct {
	// Namespace need not exist yet.
	Namespace string `json:"namespace"`
	// Guarantee is what the namespace gets whenever it needs it. Others may use it meanwhile.
	Guarantee int32 `json:"guarantee,omitempty"`
	// Limit is the most that the namespace may hold. The default is no limit.
	Limit *int32 `json:"limit,omitempty"`
	// Weight sets the namespace's part of what the guarantees leave. The default is 1.
	Weight *int32 `json:"weight,omitempty"`
}

// CapacityPoolStatus has what changes seldom. "ebb pool" shows who holds what.
type CapacityPoolStatus struct {
	duckv1.Status `json:",inline"`

	// Capacity is how many devices the members may hold together.
	Capacity *int32 `json:"capacity,omitempty"`
	// Nodes is how many usable nodes have such devices.
	Nodes *int32 `json:"nodes,omitempty"`
	// Members is how many Services have a revision in the pool.
	Members *int32 `json:"members,omitempty"`
}

// The conditions that make a CapacityPool Ready.
const (
	// ConditionActive is False for a pool that has no members because it cannot be used.
	ConditionActive apis.ConditionType = "Active"
	// ConditionCapacitySufficient is False without devices, or with fewer than are guaranteed.
	ConditionCapacitySufficient apis.ConditionType = "CapacitySufficient"
)

// ConditionMembersFit is False while a member's pod is larger than any node, and
// absent otherwise. Ready does not depend on it.
const ConditionMembersFit apis.ConditionType = "MembersFit"

// Reasons of those conditions.
const (
	ReasonOverlap                  = "Overlap"
	ReasonInvalid                  = "Invalid"
	ReasonDevicesUnknown           = "DevicesUnknown"
	ReasonNoDevices                = "NoDevices"
	ReasonGuaranteesExceedCapacity = "GuaranteesExceedCapacity"
	ReasonPodTooLarge              = "PodTooLarge"
)

var conditions = apis.NewLivingConditionSet(ConditionActive, ConditionCapacitySufficient)
