package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// Service runs a container behind a URL. It keeps a Configuration, which makes a
// Revision of each template, and a Route, which divides traffic among them.
//
// +genclient
// +genreconciler
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Service struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ServiceSpec   `json:"spec,omitempty"`
	Status ServiceStatus `json:"status,omitempty"`
}

// ServiceList is a list of Services.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type ServiceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Service `json:"items"`
}

// GetGroupVersionKind implements kmeta.OwnerRefable.
func (*Service) GetGroupVersionKind() schema.GroupVersionKind {
	return SchemeGroupVersion.WithKind("Service")
}

// GetConditionSet implements duckv1.KRShaped.
func (*Service) GetConditionSet() apis.ConditionSet { return serviceConditions }

// GetStatus implements duckv1.KRShaped.
func (s *Service) GetStatus() *duckv1.Status { return &s.Status.Status }

// Conditions gives access to the conditions, and keeps Ready in step with them.
func (s *Service) Conditions() apis.ConditionManager { return serviceConditions.Manage(&s.Status) }

// IsReady reports whether Ready is True for the current generation.
func (s *Service) IsReady() bool {
	return s.Status.ObservedGeneration == s.Generation && s.Conditions().IsHappy()
}

// ServiceSpec is the template to run and the division of traffic.
type ServiceSpec struct {
	ConfigurationSpec `json:",inline"`
	RouteSpec         `json:",inline"`
}

// ServiceStatus joins the status of the Service's Configuration and Route.
type ServiceStatus struct {
	duckv1.Status             `json:",inline"`
	ConfigurationStatusFields `json:",inline"`
	RouteStatusFields         `json:",inline"`
}

// The conditions that make a Service Ready.
const (
	ServiceConditionConfigurationsReady apis.ConditionType = "ConfigurationsReady"
	ServiceConditionRoutesReady         apis.ConditionType = "RoutesReady"
)

// ServiceConditionPodsAvailable does not count towards Ready. It is there, and Unknown,
// while a Revision that has traffic lacks a pod. Its reason is the Cause.
const ServiceConditionPodsAvailable apis.ConditionType = "PodsAvailable"

// ServiceConditionRolloutAdmitted is there while the API server refuses the Service's
// RolloutOrchestrator or a StagePodAutoscaler. RoutesReady repeats it.
const ServiceConditionRolloutAdmitted apis.ConditionType = "RolloutAdmitted"

var serviceConditions = apis.NewLivingConditionSet(ServiceConditionConfigurationsReady, ServiceConditionRoutesReady)
