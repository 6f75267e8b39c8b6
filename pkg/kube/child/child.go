// Package child creates, updates and deletes the objects that another object owns.
package child

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/kmeta"

	"github.com/ebb-serving/ebb/pkg/kube/loop"
)

// Object is a pointer to an API type.
type Object[T any] interface {
	metav1.Object
	DeepCopy() T
}

// Lister is a lister for one namespace.
type Lister[T any] interface {
	Get(name string) (T, error)
}

// Client is a typed client for one namespace.
type Client[T any] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, opts metav1.CreateOptions) (T, error)
	Update(ctx context.Context, obj T, opts metav1.UpdateOptions) (T, error)
}

// NotOwnedError says that a child's name is taken. Such an object is never adopted.
type NotOwnedError struct{ Kind, Name string }

func (e *NotOwnedError) Error() string {
	return fmt.Sprintf("%s %q exists and belongs to something else; delete it or choose another name", e.Kind, e.Name)
}

// IsNotOwned reports whether err is or wraps a NotOwnedError.
func IsNotOwned(err error) bool {
	_, is := errors.AsType[*NotOwnedError](err)
	return is
}

// Meta returns the metadata of a child of owner.
func Meta(owner kmeta.OwnerRefable, name string, labels, annotations map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, Namespace: owner.GetObjectMeta().GetNamespace(), Labels: labels, Annotations: annotations,
		OwnerReferences: []metav1.OwnerReference{*kmeta.NewControllerRef(owner)},
	}
}

// Ensure creates want, which must have a controller, or brings the existing
// object into line. mutate is given a copy of that object to change, and nothing
// is written if it changes nothing. The result may be the cache's own copy.
func Ensure[T Object[T]](ctx context.Context, lister Lister[T], client Client[T], want T, mutate func(have T)) (T, error) {
	var none T
	kind, name := reflect.TypeFor[T]().Elem().Name(), want.GetName()

	have, err := lister.Get(name)
	if apierrors.IsNotFound(err) && !loop.IsFirstTry(ctx, want) {
		// The cache may lag behind our own create, or filter out another's
		// object. Asking costs less than a refused write.
		have, err = client.Get(ctx, name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		switch have, err = client.Create(ctx, want, metav1.CreateOptions{}); {
		case err == nil:
			return have, nil
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return none, controller.NewSkipKey(name) // The owner is about to go too.
		case !apierrors.IsAlreadyExists(err):
			return none, fmt.Errorf("creating %s %q: %w", kind, name, err)
		}
		have, err = client.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return none, fmt.Errorf("reading %s %q: %w", kind, name, err)
	}
	switch owner, ours := metav1.GetControllerOfNoCopy(have), metav1.GetControllerOfNoCopy(want); {
	case owner == nil || owner.Kind != ours.Kind || owner.Name != ours.Name || owner.APIVersion != ours.APIVersion:
		return none, &NotOwnedError{Kind: kind, Name: name}
	case owner.UID != ours.UID: // The owner was deleted and made again, which is no failure.
		return none, fmt.Errorf("waiting for Kubernetes to delete %s %q of an earlier %s of the same name", kind, name, ours.Kind)
	}

	mutated := have.DeepCopy()
	mutate(mutated)
	if equality.Semantic.DeepEqual(have, mutated) {
		return have, nil
	}
	have, err = client.Update(ctx, mutated, metav1.UpdateOptions{})
	if err != nil {
		return none, fmt.Errorf("updating %s %q: %w", kind, name, err)
	}
	return have, nil
}

// HashSize is the length of a Hash.
const HashSize = 32

// Hash identifies a wanted object. Stored on the object, it
// shows whether that is still what is wanted, whatever the API server and others'
// webhooks have added to it.
func Hash(want metav1.Object) (string, error) {
	content, err := json.Marshal(want)
	if err != nil {
		return "", fmt.Errorf("hashing %q: %w", want.GetName(), err)
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:HashSize/2]), nil
}

// AsSeen makes a delete fail if the object has changed.
func AsSeen(o metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())}}
}

// Deleter is a typed client for one namespace.
type Deleter interface {
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// Delete removes have if owner controls it, and never a namesake made since.
func Delete(ctx context.Context, client Deleter, have, owner metav1.Object) error {
	if !metav1.IsControlledBy(have, owner) {
		return nil
	}
	err := client.Delete(ctx, have.GetName(), *metav1.NewPreconditionDeleteOptions(string(have.GetUID())))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting %q: %w", have.GetName(), err)
	}
	return nil
}
