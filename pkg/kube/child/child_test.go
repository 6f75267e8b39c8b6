package child

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/reconciler"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
)

func TestEnsure(t *testing.T) {
	owner := &v1.Route{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "ours"}}
	namesake := &v1.Route{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "deleted"}}
	other := &v1.Route{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "other", UID: "theirs"}}
	passing := func(err error) bool { return err != nil && !IsNotOwned(err) }
	service := func(owner *v1.Route, alias string) *corev1.Service {
		return &corev1.Service{ObjectMeta: Meta(owner, "web", nil, nil), Spec: corev1.ServiceSpec{ExternalName: alias}}
	}
	terminating := apierrors.NewForbidden(corev1.Resource("services"), "web", nil)
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for rule, tt := range map[string]struct {
		stored   *corev1.Service
		cached   bool
		refusal  error
		requests []string
		failure  func(error) bool
	}{
		"a missing child is created":             {requests: []string{"get", "create"}},
		"a settled one costs no request":         {stored: service(owner, "new"), cached: true},
		"one that the cache lacks is not remade": {stored: service(owner, "new"), requests: []string{"get"}},
		"one that differs is updated":            {stored: service(owner, "old"), cached: true, requests: []string{"update"}},
		"another's child is not adopted":         {stored: service(other, "old"), cached: true, failure: IsNotOwned},
		"a deleted namesake's is waited out":     {stored: service(namesake, "old"), cached: true, failure: passing},
		"a namespace that is going is left":      {refusal: terminating, requests: []string{"get", "create"}, failure: controller.IsSkipKey},
	} {
		t.Run(rule, func(t *testing.T) {
			kube, store := fake.NewSimpleClientset(), cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			if tt.stored != nil {
				_ = kube.Tracker().Add(tt.stored)
			}
			if tt.cached {
				_ = store.Add(tt.stored)
			}
			kube.PrependReactor("create", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return tt.refusal != nil, nil, tt.refusal })
			before := fmt.Sprint(store.List())

			got, err := Ensure(t.Context(), corelisters.NewServiceLister(store).Services("default"), kube.CoreV1().Services("default"),
				service(owner, "new"), func(have *corev1.Service) { have.Spec.ExternalName = "new" })
			if tt.failure != nil && !tt.failure(err) || tt.failure == nil && (err != nil || got.Spec.ExternalName != "new") {
				t.Errorf("got %v, %v", got, err)
			}
			if requests := verbs(kube); !slices.Equal(requests, tt.requests) {
				t.Errorf("the requests were %v, want %v", requests, tt.requests)
			}
			if fmt.Sprint(store.List()) != before {
				t.Error("the cache's own copy was changed")
			}
		})
	}
}

type reconcileFunc struct {
	reconciler.LeaderAwareFuncs

	do func(context.Context)
}

func (r *reconcileFunc) Reconcile(ctx context.Context, _ string) error {
	r.do(ctx)
	return nil
}

func TestOnlyTheFirstTryForANewOwnerCreatesWithoutAsking(t *testing.T) {
	for rule, tt := range map[string]struct {
		observed int64
		taken    bool
		requests []string
	}{
		"a new owner":                     {requests: []string{"create", "get"}},
		"an owner with a status":          {observed: 1, requests: []string{"get", "create", "get"}},
		"a new owner whose name is taken": {taken: true, requests: []string{"create", "get", "get"}},
		"the same after a restart":        {observed: 1, taken: true, requests: []string{"get", "get"}},
	} {
		t.Run(rule, func(t *testing.T) {
			owner := &v1.Route{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "ours"}}
			owner.Status.ObservedGeneration = tt.observed
			owners := cache.NewSharedInformer(&cache.ListWatch{}, owner, 0)
			_ = owners.GetStore().Add(owner)
			kube, lagging := fake.NewSimpleClientset(), corelisters.NewServiceLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil))
			if tt.taken {
				_ = kube.Tracker().Add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}})
			}

			running, stop := context.WithCancel(t.Context())
			group := loop.NewGroup(zap.NewNop().Sugar())
			l := group.Add("test", &reconcileFunc{do: func(ctx context.Context) {
				defer stop()
				for range 2 {
					_, err := Ensure(ctx, lagging.Services("default"), kube.CoreV1().Services("default"),
						&corev1.Service{ObjectMeta: Meta(owner, "web", nil, nil)}, func(*corev1.Service) {})
					if IsNotOwned(err) != tt.taken || !tt.taken && err != nil {
						t.Errorf("got the error %v", err)
					}
				}
			}}, owners)
			_ = group.Promote(reconciler.UniversalBucket(), nil)
			l.Enqueue(loop.KeyOf(owner))
			group.Run(running)
			if got := verbs(kube); !slices.Equal(got, tt.requests) {
				t.Errorf("the requests were %v, want %v", got, tt.requests)
			}
		})
	}
}

func verbs(kube *fake.Clientset) (all []string) {
	for _, action := range kube.Actions() {
		all = append(all, action.GetVerb())
	}
	return all
}
