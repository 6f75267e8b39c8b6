package kubetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
)

// Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// server adds to client-go's tracker what reconcilers depend on: UIDs, generations,
// conflicts, the status subresource and finalizers. It collects no garbage.
type server struct {
	tracker clienttesting.ObjectTracker

	mu       sync.Mutex
	version  int
	writes   []string
	refusals map[string]error // by verb and resource, and for an update also with a name
}

// react answers the reconcilers' clients, and records their writes.
func (s *server) react(action clienttesting.Action) (bool, runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	resource, namespace := action.GetResource(), action.GetNamespace()
	what := strings.TrimSuffix(action.GetVerb()+" "+resource.Resource+"/"+action.GetSubresource(), "/")
	if err := s.refusals[what]; err != nil {
		return true, nil, err
	}
	if update, is := action.(clienttesting.UpdateActionImpl); is {
		if err := s.refusals[what+" "+update.Object.(Object).GetName()]; err != nil {
			return true, nil, err
		}
	}
	var result Object
	var err error
	switch a := action.(type) {
	case clienttesting.CreateActionImpl:
		if len(a.CreateOptions.DryRun) > 0 {
			return true, a.Object, nil
		}
		result, err = s.create(resource, clone(a.Object))
	case clienttesting.UpdateActionImpl:
		result, err = s.update(resource, clone(a.Object), a.Subresource == "status")
	case clienttesting.PatchActionImpl:
		result, err = s.patch(resource, namespace, a.Name, a.Patch)
	case clienttesting.DeleteActionImpl:
		result, err = s.remove(resource, namespace, a.Name)
	default:
		return clienttesting.ObjectReaction(s.tracker)(action)
	}
	if err != nil {
		return true, nil, err
	}
	s.writes = append(s.writes, what+" "+result.GetName())
	return true, result, nil
}

func clone(o runtime.Object) Object { return o.DeepCopyObject().(Object) }

func (s *server) get(resource schema.GroupVersionResource, namespace, name string) (Object, error) {
	stored, err := s.tracker.Get(resource, namespace, name)
	if err != nil {
		return nil, err
	}
	return clone(stored), nil
}

func (s *server) stamp(o Object) {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
}

func (s *server) create(resource schema.GroupVersionResource, o Object) (Object, error) {
	s.stamp(o)
	o.SetUID(types.UID(fmt.Sprint("uid-", s.version)))
	o.SetGeneration(max(o.GetGeneration(), 1))
	if created := o.GetCreationTimestamp(); created.IsZero() {
		o.SetCreationTimestamp(metav1.Now())
	}
	return o, s.tracker.Create(resource, o, o.GetNamespace())
}

func field(o Object, name string) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName(name) }

func (s *server) update(resource schema.GroupVersionResource, o Object, status bool) (Object, error) {
	stored, err := s.get(resource, o.GetNamespace(), o.GetName())
	switch {
	case err != nil:
		return nil, err
	case o.GetResourceVersion() != stored.GetResourceVersion():
		return nil, apierrors.NewConflict(resource.GroupResource(), o.GetName(), errors.New("it has changed"))
	case status:
		field(stored, "Status").Set(field(o, "Status"))
		o = stored
	case field(o, "Status").IsValid():
		field(o, "Status").Set(field(stored, "Status"))
	}
	return o, s.replace(resource, o)
}

func (s *server) replace(resource schema.GroupVersionResource, o Object) error {
	stored, err := s.get(resource, o.GetNamespace(), o.GetName())
	if err != nil {
		return err
	}
	if o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		return s.tracker.Delete(resource, o.GetNamespace(), o.GetName())
	}
	if spec := field(o, "Spec"); spec.IsValid() && !equality.Semantic.DeepEqual(spec.Interface(), field(stored, "Spec").Interface()) {
		o.SetGeneration(stored.GetGeneration() + 1)
	}
	s.stamp(o)
	return s.tracker.Update(resource, o, o.GetNamespace())
}

func (s *server) patch(resource schema.GroupVersionResource, namespace, name string, patch []byte) (Object, error) {
	stored, err := s.get(resource, namespace, name)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(stored)
	if err == nil {
		text, err = jsonpatch.MergePatch(text, patch)
	}
	reflect.ValueOf(stored).Elem().SetZero()
	err = errors.Join(err, json.Unmarshal(text, stored))
	if err != nil {
		return nil, err
	}
	return s.update(resource, stored, false)
}

func (s *server) remove(resource schema.GroupVersionResource, namespace, name string) (Object, error) {
	stored, err := s.get(resource, namespace, name)
	if err != nil {
		return nil, err
	}
	stored.SetDeletionTimestamp(new(metav1.Now()))
	return stored, s.replace(resource, stored)
}
