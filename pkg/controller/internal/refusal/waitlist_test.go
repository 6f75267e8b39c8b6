package refusal

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/controller"

	"github.com/ebb-serving/ebb/pkg/kube/loop"
)

func TestAQuotaWakesAsManyAsItHasRoomFor(t *testing.T) {
	quota := &corev1.ResourceQuota{Status: corev1.ResourceQuotaStatus{
		Hard: corev1.ResourceList{"services": resource.MustParse("3")}, Used: corev1.ResourceList{"services": resource.MustParse("3")},
	}}
	var woken []string
	w := &Waitlist{
		quotasIn: func(loop.Key) []*corev1.ResourceQuota { return []*corev1.ResourceQuota{quota} },
		wake:     func(key loop.Key) { woken = append(woken, key.Name) }, waiting: map[string][]waiter{},
	}
	owner := func(name string, created int64) metav1.Object {
		return &metav1.ObjectMeta{Namespace: "a", Name: name, CreationTimestamp: metav1.NewTime(time.Unix(created, 0))}
	}
	full := fmt.Errorf("creating it: %w", apierrors.NewForbidden(corev1.Resource("services"), "x", errors.New("exceeded quota: few")))
	expect := func(when string, want ...string) {
		t.Helper()
		woken = nil
		w.admit("a")
		if diff := cmp.Diff(want, woken); diff != "" {
			t.Errorf("%s it wakes (-want +got):\n%s", when, diff)
		}
	}

	for name, created := range map[string]int64{"served": 1, "first": 2, "second": 3, "third": 4} {
		if parked, _ := controller.IsRequeueKey(w.Await(owner(name, created), full)); !parked {
			t.Errorf("%s backs off, though the quota is full", name)
		}
	}
	if err := w.Await(owner("served", 1), nil); err != nil {
		t.Error(err)
	}
	expect("without room")
	quota.Status.Used["services"] = resource.MustParse("1")
	expect("with room for two", "first", "second")
	if err := w.Await(owner("first", 2), full); !errors.Is(err, full) {
		t.Errorf("a refusal that the cached quota does not explain gives %v, and so is not tried again soon", err)
	}
	quota.Status.Hard = nil
	expect("without a limit", "third")
	if len(w.waiting) > 0 {
		t.Errorf("it keeps %v", w.waiting)
	}
}
