package v1alpha1

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/networking/pkg/apis/networking"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// PodAutoscaler asks the autoscaler of its class to scale one Revision's
// Deployment. Its annotations say how.
//
// +genclient
// +genreconciler
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PodAutoscaler struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   PodAutoscalerSpec   `json:"spec,omitempty"`
	Status PodAutoscalerStatus `json:"status,omitempty"`
}

// PodAutoscalerList is a list of PodAutoscalers.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PodAutoscalerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []PodAutoscaler `json:"items"`
}

// GetGroupVersionKind implements kmeta.OwnerRefable.
func (*PodAutoscaler) GetGroupVersionKind() schema.GroupVersionKind {
	return SchemeGroupVersion.WithKind("PodAutoscaler")
}

// GetConditionSet implements duckv1.KRShaped.
func (*PodAutoscaler) GetConditionSet() apis.ConditionSet { return conditions }

// GetStatus implements duckv1.KRShaped.
func (p *PodAutoscaler) GetStatus() *duckv1.Status { return &p.Status.Status }

// Conditions gives access to the conditions, and keeps Ready in step with them.
func (p *PodAutoscaler) Conditions() apis.ConditionManager { return conditions.Manage(&p.Status) }

// IsReady reports whether Ready is True for the current generation.
func (p *PodAutoscaler) IsReady() bool {
	return p.Status.ObservedGeneration == p.Generation && p.Conditions().IsHappy()
}

// SetDefaults implements apis.Defaultable, which generated reconcilers ask for.
// There is nothing to do: the controller writes PodAutoscalers in full.
func (*PodAutoscaler) SetDefaults(context.Context) {}

// PodAutoscalerSpec names what is scaled.
type PodAutoscalerSpec struct {
	// ContainerConcurrency is the Revision's limit per pod. 0 is none.
	ContainerConcurrency int64 `json:"containerConcurrency,omitempty"`
	// ScaleTargetRef is the Deployment.
	ScaleTargetRef corev1.ObjectReference `json:"scaleTargetRef"`
	// Reachability says whether anything routes to the Revision.
	Reachability Reachability `json:"reachability,omitempty"`
	// ProtocolType is what the Revision speaks.
	ProtocolType networking.ProtocolType `json:"protocolType"`
}

// Reachability says whether requests can be expected. Empty counts as Reachable.
type Reachability string

// The known states of Reachability.
const (
	Reachable   Reachability = "Reachable"
	Unreachable Reachability = "Unreachable"
)

// PodAutoscalerStatus is Ready while the Revision has the pods that it needs,
// and not Ready at zero.
type PodAutoscalerStatus struct {
	duckv1.Status `json:",inline"`

	// ServiceName is the Kubernetes Service that leads to the Revision.
	ServiceName string `json:"serviceName"`
	// MetricsServiceName is the Kubernetes Service that selects its pods.
	MetricsServiceName string `json:"metricsServiceName"`
	// DesiredScale is the number of pods wanted, or -1 if that is unknown.
	DesiredScale *int32 `json:"desiredScale,omitempty"`
	// ActualScale is the number of ready pods.
	ActualScale *int32 `json:"actualScale,omitempty"`
}

// The conditions that make a PodAutoscaler Ready. ScaleTargetInitialized never
// goes back from True.
const (
	ConditionActive                 apis.ConditionType = "Active"
	ConditionScaleTargetInitialized apis.ConditionType = "ScaleTargetInitialized"
	ConditionSKSReady               apis.ConditionType = "SKSReady"
)

// Reasons of those conditions.
const (
	ReasonNoTraffic    = "NoTraffic"
	ReasonTimedOut     = "TimedOut"
	ReasonQueued       = "Queued"
	ReasonNotOwned     = "NotOwned"
	ReasonFailedCreate = "FailedCreate"
	ReasonNotReady     = "NotReady"
	// ReasonAwaitingGrant is ReasonQueued before the Revision's CapacityPool has granted it a pod.
	ReasonAwaitingGrant = "AwaitingGrant"
)

// ConditionCapacityGranted is False while the Revision wants more pods than its
// CapacityPool grants it, True otherwise, and absent outside a pool. Ready does not
// depend on it. Its message names no other namespace's Service.
const ConditionCapacityGranted apis.ConditionType = "CapacityGranted"

// Reasons of ConditionCapacityGranted.
const (
	// ReasonPoolFull waits for devices that others hold.
	ReasonPoolFull = "PoolFull"
	// ReasonPoolDraining has been promised devices, whose pods are ending.
	ReasonPoolDraining = "PoolDraining"
	// ReasonPoolLimit is at its namespace's limit in the pool, or at its quota.
	ReasonPoolLimit = "PoolLimit"
	// ReasonPodTooLarge asks for more devices than any node that it may run on has.
	ReasonPodTooLarge = "PodTooLarge"
)

var conditions = apis.NewLivingConditionSet(ConditionActive, ConditionScaleTargetInitialized, ConditionSKSReady)

// IsInitialized reports whether the Revision has ever reached its initial scale.
func (p *PodAutoscaler) IsInitialized() bool {
	return p.Status.GetCondition(ConditionScaleTargetInitialized).IsTrue()
}
