package preflight

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/revision/preflight/prerequisite"
)

// A reader serves one check, and reads each object once.
type reader struct {
	kube      kubernetes.Interface
	namespace string
	seen      map[prerequisite.Object]prerequisite.State
}

func newReader(kube kubernetes.Interface, namespace string) *reader {
	return &reader{kube: kube, namespace: namespace, seen: map[prerequisite.Object]prerequisite.State{}}
}

func (r *reader) firstUnmet(ctx context.Context, references []prerequisite.Reference) (*diagnosis.Finding, error) {
	for _, reference := range references {
		state, err := r.read(ctx, reference.Object)
		if err != nil {
			return nil, err
		}
		if finding := state.Unmet(reference); finding != nil {
			return finding, nil
		}
		var further []prerequisite.Reference
		for _, need := range state.Needs {
			further = append(further, prerequisite.Reference{Object: need, User: reference.String()})
		}
		finding, err := r.firstUnmet(ctx, further)
		if err != nil || finding != nil {
			return finding, err
		}
	}
	return nil, nil
}

func (r *reader) read(ctx context.Context, o prerequisite.Object) (prerequisite.State, error) {
	if state, ok := r.seen[o]; ok {
		return state, nil
	}
	// A volume may name what no object can be called, and the client would not even ask.
	if o.Name == "" || len(content.IsPathSegmentName(o.Name)) > 0 {
		return prerequisite.Absent(), nil
	}
	state, err := r.get(ctx, o)
	if apierrors.IsNotFound(err) {
		state, err = prerequisite.Absent(), nil
	}
	if err != nil {
		return state, fmt.Errorf("reading %s: %w", o, err)
	}
	r.seen[o] = state
	return state, nil
}

func (r *reader) get(ctx context.Context, o prerequisite.Object) (prerequisite.State, error) {
	var (
		object  metav1.Object
		err     error
		options metav1.GetOptions
	)
	switch o.Kind {
	case prerequisite.Secret:
		object, err = r.kube.CoreV1().Secrets(r.namespace).Get(ctx, o.Name, options)
	case prerequisite.ConfigMap:
		object, err = r.kube.CoreV1().ConfigMaps(r.namespace).Get(ctx, o.Name, options)
	case prerequisite.VolumeClaim:
		object, err = r.kube.CoreV1().PersistentVolumeClaims(r.namespace).Get(ctx, o.Name, options)
	case prerequisite.StorageClass:
		object, err = r.kube.StorageV1().StorageClasses().Get(ctx, o.Name, options)
	case prerequisite.CSIDriver:
		object, err = r.kube.StorageV1().CSIDrivers().Get(ctx, o.Name, options)
	case prerequisite.DeviceClaim:
		object, err = r.kube.ResourceV1().ResourceClaims(r.namespace).Get(ctx, o.Name, options)
	case prerequisite.ClaimTemplate:
		object, err = r.kube.ResourceV1().ResourceClaimTemplates(r.namespace).Get(ctx, o.Name, options)
	case prerequisite.DeviceClass:
		object, err = r.kube.ResourceV1().DeviceClasses().Get(ctx, o.Name, options)
	}
	if err != nil {
		return prerequisite.State{}, err
	}
	if claim, is := object.(*corev1.PersistentVolumeClaim); is {
		return r.binding(ctx, claim)
	}
	return prerequisite.StateOf(object), nil
}

func (r *reader) binding(ctx context.Context, claim *corev1.PersistentVolumeClaim) (prerequisite.State, error) {
	name := prerequisite.ClassOf(claim)
	if name == "" || claim.Status.Phase == corev1.ClaimBound {
		return prerequisite.BindingOf(claim, nil), nil
	}
	class, err := r.kube.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return prerequisite.BindingOf(claim, nil), nil
	}
	return prerequisite.BindingOf(claim, class), err
}
