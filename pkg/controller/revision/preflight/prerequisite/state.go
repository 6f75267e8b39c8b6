package prerequisite

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
)

// State is what matters of an object to a pod that names it. It has no value of a Secret.
type State struct {
	// Needs are the objects without which this one is of no use.
	Needs []Object

	// flaw says why no pod can use the object, in words that follow its name.
	flaw             string
	keys, binaryKeys []string
}

// Absent is the State of an object that does not exist.
func Absent() State { return State{flaw: "does not exist"} }

const beingDeleted = "is being deleted"

var causes = map[Kind]v1.Cause{
	Secret:        v1.CauseSecretMissing,
	ConfigMap:     v1.CauseConfigMapMissing,
	VolumeClaim:   v1.CauseVolumeClaimMissing,
	StorageClass:  v1.CauseVolumeClaimMissing,
	CSIDriver:     v1.CauseVolumeUnavailable,
	DeviceClaim:   v1.CauseResourceClaimMissing,
	ClaimTemplate: v1.CauseResourceClaimMissing,
	DeviceClass:   v1.CauseResourceClaimMissing,
}

// Unmet returns what an object in this state lacks for r, or nil.
func (s State) Unmet(r Reference) *diagnosis.Finding {
	var detail string
	switch binary := slices.Contains(s.binaryKeys, r.Key); {
	case s.flaw != "":
		detail = fmt.Sprintf("%s, which %s needs, %s", r.Object, r.User, s.flaw)
	case binary && r.AsText:
		detail = fmt.Sprintf("%s has key %q under binaryData, and %s needs it under data", r.Object, r.Key, r.User)
	case r.Key != "" && !binary && !slices.Contains(s.keys, r.Key):
		detail = fmt.Sprintf("%s has no key %q, which %s needs", r.Object, r.Key, r.User)
	default:
		return nil
	}
	return &diagnosis.Finding{Cause: causes[r.Kind], Detail: detail}
}

// StateOf returns the State of an object of any Kind. For a volume claim, it tells
// only of what is wrong whatever its class; see BindingOf.
func StateOf(object metav1.Object) State {
	s, deleted := State{}, object.GetDeletionTimestamp() != nil
	switch o := object.(type) {
	case *corev1.Secret:
		s.keys = slices.Collect(maps.Keys(o.Data))
	case *corev1.ConfigMap:
		s.keys, s.binaryKeys = slices.Collect(maps.Keys(o.Data)), slices.Collect(maps.Keys(o.BinaryData))
	case *storagev1.CSIDriver:
		s.flawIf(!slices.Contains(o.Spec.VolumeLifecycleModes, storagev1.VolumeLifecycleEphemeral), "does not list Ephemeral in its volumeLifecycleModes")
	case *corev1.PersistentVolumeClaim:
		s.flawIf(deleted, beingDeleted)
		s.flawIf(o.Status.Phase == corev1.ClaimLost, "has lost its volume")
	case *resourcev1.ResourceClaim:
		// An allocated claim needs its classes too: it loses its devices with its last pod.
		s.flawIf(deleted, beingDeleted)
		s.Needs = classesOf(o.Spec.Devices.Requests)
	case *resourcev1.ResourceClaimTemplate:
		s.flawIf(deleted, beingDeleted)
		s.Needs = classesOf(o.Spec.Spec.Devices.Requests)
	}
	return s
}

// BindingOf returns the State of a volume claim. class is nil if it has none, or none that exists.
func BindingOf(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) State {
	s, name := StateOf(claim), ClassOf(claim)
	if claim.Status.Phase == corev1.ClaimBound {
		return s
	}
	waitsForPod := class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	s.flawIf(claim.Spec.VolumeName != "", fmt.Sprintf("is not bound to its PersistentVolume %q", claim.Spec.VolumeName))
	s.flawIf(name != "" && class == nil, fmt.Sprintf("is not bound, and its StorageClass %q does not exist", name))
	s.flawIf(!waitsForPod, "is not bound to a volume")
	return s
}

// flawIf keeps the first flaw.
func (s *State) flawIf(has bool, flaw string) {
	if has && s.flaw == "" {
		s.flaw = flaw
	}
}

// ClassOf returns the name of a claim's StorageClass. The old annotation still goes first.
func ClassOf(claim *corev1.PersistentVolumeClaim) string {
	if name, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]; annotated {
		return name
	}
	return ptr.Deref(claim.Spec.StorageClassName, "")
}

// classesOf includes those of alternatives, since the scheduler refuses a pod for any that is missing.
func classesOf(requests []resourcev1.DeviceRequest) (classes []Object) {
	for _, request := range requests {
		if request.Exactly != nil {
			classes = append(classes, Object{DeviceClass, request.Exactly.DeviceClassName})
		}
		for _, alternative := range request.FirstAvailable {
			classes = append(classes, Object{DeviceClass, alternative.DeviceClassName})
		}
	}
	return classes
}
