package loop

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// mostTries is how many children a Loop remembers, which is far more than it makes while a cache lags.
const mostTries = 256

type try struct {
	owner types.UID
	kind  reflect.Type
	name  string
}

// IsFirstTry reports whether nobody is likely to have tried to create a child: its
// controller is an object of the Loop under ctx and has never had a status, and the
// Loop has not asked about the child before. So a restart finds no first tries among settled objects.
func IsFirstTry(ctx context.Context, child metav1.Object) bool {
	l, inLoop := ctx.Value(loopKey{}).(*Loop)
	if !inLoop {
		return false
	}
	ref := metav1.GetControllerOfNoCopy(child)
	stored, _, _ := l.objects.GetByKey(storeKey(Key{Namespace: child.GetNamespace(), Name: ref.Name}))
	owner, found := stored.(duckv1.KRShaped)
	if !found || owner.GetUID() != ref.UID || owner.GetStatus().ObservedGeneration != 0 {
		return false
	}
	t := try{ref.UID, reflect.TypeOf(child), child.GetName()}
	_, tried := l.tries.Get(t)
	l.tries.Add(t, nil)
	return !tried
}
