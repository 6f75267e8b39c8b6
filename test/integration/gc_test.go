//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sim"
)

func TestRequestsThatWaitOutliveTheirRevisionsRoute(t *testing.T) {
	config := quickScaling(map[string]string{"allow-zero-initial-scale": "true"})
	config["config-gc"] = map[string]string{"min-non-active-revisions": "0", "max-non-active-revisions": "0"}
	cluster := sim.Start(t, sim.Options{Config: config})
	ns := cluster.NewNamespace(t)
	pin := func(revision string) kube.Edit {
		return func(s *v1.Service) {
			s.Spec.Traffic = []v1.TrafficTarget{{RevisionName: revision, Percent: new(int64(100))}}
		}
	}
	old := firstRevision(ns, "app")
	ns.Deploy("app", pin(old.Name), kube.Concurrency(1), kube.Scaling("max-scale", "1"), kube.Scaling("initial-scale", "0"))
	for _, message := range []string{"second", "third"} { // A rollback no longer leads to the first.
		ns.Update("app", kube.Env("MESSAGE", message))
		ns.WaitReady("app")
	}

	// The requests wait first with no pod at all, and then behind one.
	limitObjects(t, cluster, ns, "pods", 0)
	var requests errgroup.Group
	for range 30 {
		requests.Go(func() error {
			answer, err := cluster.Gateway.Call(t.Context(), ns.Host("app"), 250*time.Millisecond)
			if err == nil && answer.Revision != old.Name {
				err = fmt.Errorf("revision %s answered", answer.Revision)
			}
			return err
		})
	}
	kube.Eventually(t, "the requests to wake the revision", func(ctx context.Context) error {
		pa, err := podAutoscaler(ctx, cluster, old)
		if err == nil && (pa.Status.DesiredScale == nil || *pa.Status.DesiredScale == 0) {
			err = errors.New("it wants no pod")
		}
		return err
	})
	ns.Update("app", pin("app-00003"))
	ns.WaitReady("app")
	exists := func(ctx context.Context) error {
		_, err := cluster.Serving.ServingV1().Revisions(ns.Name).Get(ctx, old.Name, metav1.GetOptions{})
		return err
	}
	kube.Consistently(t, 7*time.Second, "the revision to stay", exists)
	limitObjects(t, cluster, ns, "pods", 5)
	if err := requests.Wait(); err != nil {
		t.Errorf("a request that was accepted: %v", err)
	}
	kube.Eventually(t, "the revision to be collected", func(ctx context.Context) error {
		if err := exists(ctx); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is not gone"), err)
		}
		return nil
	})
}

func TestRequestsByNameOutliveAWithdrawnRevisionsTag(t *testing.T) {
	cluster := sim.Start(t, sim.Options{Config: quickScaling(nil)})
	ns := cluster.NewNamespace(t)
	const withdrawn, requests = "app-00002", 20
	ns.Deploy("app", kube.Concurrency(1), kube.Scaling("min-scale", "1"), kube.Scaling("max-scale", "1"))
	ns.Update("app", kube.Env("MESSAGE", "next"), func(s *v1.Service) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, serving.AbortRolloutAnnotation, withdrawn)
	})
	kube.Eventually(t, "the abort", func(ctx context.Context) error {
		ro, err := cluster.Serving.ServingV1().RolloutOrchestrators(ns.Name).Get(ctx, "app", metav1.GetOptions{})
		if err == nil && !ro.Conditions().GetTopLevelCondition().IsFalse() {
			err = fmt.Errorf("the rollout has %+v", ro.Status.Conditions)
		}
		return err
	})
	ns.Update("app", func(s *v1.Service) {
		s.Spec.Traffic = append(s.Spec.Traffic, v1.TrafficTarget{RevisionName: withdrawn, Tag: "next"})
	})
	kube.Eventually(t, "the tag to answer", func(ctx context.Context) error {
		_, err := cluster.Gateway.Call(ctx, ns.Host("next-app"), 0)
		return err
	})

	cluster.Gateway.Patience = 30 * time.Second
	results := make(chan error, requests)
	for range requests {
		go func() {
			_, err := cluster.Gateway.Call(t.Context(), ns.Host("next-app"), 300*time.Millisecond)
			results <- err
		}()
	}
	for i := range requests {
		if i == 2 {
			ns.Update("app", func(s *v1.Service) { s.Spec.Traffic = s.Spec.Traffic[:1] })
		}
		if err := <-results; err != nil {
			t.Fatalf("request %d: %v", i, err)
		}
	}
	ns.WaitForPods(withdrawn, 0)
}
