package v1

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/networking/pkg/apis/networking"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
)

// Revision is one version of code and settings. Its spec never changes; its
// labels and annotations may.
//
// +genclient
// +genreconciler
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Revision struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   RevisionSpec   `json:"spec,omitempty"`
	Status RevisionStatus `json:"status,omitempty"`
}

// RevisionList is a list of Revisions.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type RevisionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Revision `json:"items"`
}

// GetGroupVersionKind implements kmeta.OwnerRefable.
func (*Revision) GetGroupVersionKind() schema.GroupVersionKind {
	return SchemeGroupVersion.WithKind("Revision")
}

// GetConditionSet implements duckv1.KRShaped.
func (*Revision) GetConditionSet() apis.ConditionSet { return revisionConditions }

// GetStatus implements duckv1.KRShaped.
func (r *Revision) GetStatus() *duckv1.Status { return &r.Status.Status }

// Conditions gives access to the conditions, and keeps Ready in step with them.
func (r *Revision) Conditions() apis.ConditionManager { return revisionConditions.Manage(&r.Status) }

// IsReady reports whether Ready is True for the current generation.
func (r *Revision) IsReady() bool {
	return r.Status.ObservedGeneration == r.Generation && r.Conditions().IsHappy()
}

// RevisionSpec is a pod and the limits on the requests that it serves.
type RevisionSpec struct {
	corev1.PodSpec `json:",inline"`

	// ContainerConcurrency is the most requests that one pod is given at a
	// time. 0 sets no limit.
	ContainerConcurrency *int64 `json:"containerConcurrency,omitempty"`
	// TimeoutSeconds caps a whole request, time in a queue included.
	TimeoutSeconds *int64 `json:"timeoutSeconds,omitempty"`
	// ResponseStartTimeoutSeconds caps the wait for a response's first byte.
	ResponseStartTimeoutSeconds *int64 `json:"responseStartTimeoutSeconds,omitempty"`
	// IdleTimeoutSeconds caps the silence between a response's bytes.
	IdleTimeoutSeconds *int64 `json:"idleTimeoutSeconds,omitempty"`
}

// RevisionStatus is Ready once the Revision has shown that it can serve. It
// stays so at zero pods.
type RevisionStatus struct {
	duckv1.Status `json:",inline"`

	// LogURL is where the Revision's logs can be read.
	LogURL string `json:"logUrl,omitempty"`
	// ContainerStatuses has an entry for each container, in the spec's order.
	ContainerStatuses []ContainerStatus `json:"containerStatuses,omitempty"`
	// InitContainerStatuses is the same for init containers.
	InitContainerStatuses []ContainerStatus `json:"initContainerStatuses,omitempty"`
	// ActualReplicas is the number of ready pods.
	ActualReplicas *int32 `json:"actualReplicas,omitempty"`
	// DesiredReplicas is the number of pods that the autoscaler wants.
	DesiredReplicas *int32 `json:"desiredReplicas,omitempty"`
	// Diagnosis is there while something keeps a pod from serving.
	Diagnosis *Diagnosis `json:"diagnosis,omitempty"`
}

// ContainerStatus records the image that a container is fixed to.
type ContainerStatus struct {
	Name string `json:"name,omitempty"`
	// ImageDigest is empty if the container runs its image by tag.
	ImageDigest string `json:"imageDigest,omitempty"`
}

// A Revision's conditions. Active is informational: it is False at zero pods.
const (
	RevisionConditionResourcesAvailable apis.ConditionType = "ResourcesAvailable"
	RevisionConditionContainerHealthy   apis.ConditionType = "ContainerHealthy"
	RevisionConditionActive             apis.ConditionType = "Active"
	// RevisionConditionPodsCurrent is informational too, and is there only while
	// the pods have an earlier sidecar or earlier settings.
	RevisionConditionPodsCurrent apis.ConditionType = "PodsCurrent"
	// RevisionConditionPrerequisitesMet is informational too. It is False while a check
	// finds something that a pod lacks, and True while a rollout may give up a good pod for one.
	RevisionConditionPrerequisitesMet apis.ConditionType = "PrerequisitesMet"
)

var revisionConditions = apis.NewLivingConditionSet(RevisionConditionResourcesAvailable, RevisionConditionContainerHealthy)

// IsFailed reports whether Ready is False for the current generation.
func (r *Revision) IsFailed() bool {
	return r.Status.ObservedGeneration == r.Generation && r.Conditions().GetTopLevelCondition().IsFalse()
}

// RoutingState says whether a Route refers to a Revision.
type RoutingState string

// The values of serving.RoutingStateLabel.
const (
	// RoutingStatePending is a Revision that no Route has referred to yet.
	RoutingStatePending RoutingState = "pending"
	// RoutingStateActive is a Revision that a Route refers to.
	RoutingStateActive RoutingState = "active"
	// RoutingStateReserve is a Revision that no Route refers to any more.
	RoutingStateReserve RoutingState = "reserve"
)

// RoutingState returns the value of serving.RoutingStateLabel.
func (r *Revision) RoutingState() RoutingState {
	return RoutingState(r.Labels[serving.RoutingStateLabel])
}

// ConfigurationGeneration returns the newest generation of its Configuration
// that the Revision has stood for, or 0 if it has no Configuration.
func (r *Revision) ConfigurationGeneration() int64 {
	made, _ := strconv.ParseInt(r.Labels[serving.ConfigurationGenerationLabel], 10, 64)
	reused, _ := strconv.ParseInt(r.Annotations[serving.ReusedAtGenerationAnnotation], 10, 64)
	return max(made, reused)
}

// ServingContainer returns the container that takes requests: the one that
// declares a port, or else the first. It is nil if there is no container.
func (s *RevisionSpec) ServingContainer() *corev1.Container {
	for i := range s.Containers {
		if len(s.Containers[i].Ports) > 0 {
			return &s.Containers[i]
		}
	}
	if len(s.Containers) == 0 {
		return nil
	}
	return &s.Containers[0]
}

// ServingPort returns the port on which the serving container takes requests.
func (s *RevisionSpec) ServingPort() int32 { return servingPort(s.ServingContainer()) }

func servingPort(c *corev1.Container) int32 {
	if c != nil && len(c.Ports) > 0 && c.Ports[0].ContainerPort != 0 {
		return c.Ports[0].ContainerPort
	}
	return names.DefaultUserPort
}

// Protocol returns what the serving container speaks.
func (s *RevisionSpec) Protocol() networking.ProtocolType {
	if c := s.ServingContainer(); c != nil && len(c.Ports) > 0 && c.Ports[0].Name == string(networking.ProtocolH2C) {
		return networking.ProtocolH2C
	}
	return networking.ProtocolHTTP1
}

// NeedsKubeletProbe reports whether only the kubelet can tell that a pod is ready.
func (s *RevisionSpec) NeedsKubeletProbe() bool {
	return slices.ContainsFunc(s.Containers, func(c corev1.Container) bool {
		return c.StartupProbe != nil || c.ReadinessProbe != nil && c.ReadinessProbe.Exec != nil
	})
}
