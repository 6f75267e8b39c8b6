//go:build e2e

package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/sample"
)

func TestCollectionWaitsForTheRequestsThatAreQueued(t *testing.T) {
	cluster := live.Get(t)
	ns := cluster.NewNamespace(t)
	cluster.SetConfig(t, "config-gc", map[string]string{"min-non-active-revisions": "0", "max-non-active-revisions": "0"})
	pin := func(revision string) kube.Edit {
		return func(s *servingv1.Service) {
			s.Spec.Traffic = []servingv1.TrafficTarget{{RevisionName: revision, Percent: new(int64(100))}}
		}
	}
	const old, requests = "app-00001", 30
	ns.Deploy("app", pin(old), kube.Concurrency(1), kube.Scaling("max-scale", "1"))
	ns.Update("app", kube.Env(sample.MessageEnv, "new"))
	latest := ns.WaitReady("app").Status.LatestReadyRevisionName

	results := make(chan error, requests)
	for range requests {
		go func() {
			answer, err := cluster.Gateway.Call(t.Context(), ns.Host("app"), 400*time.Millisecond)
			if err == nil && answer.Revision != old {
				err = errors.New("it came after the move, and so shows nothing")
			}
			results <- err
		}()
	}
	for i := range requests {
		if i == 2 {
			ns.Update("app", pin(latest))
		}
		if err := <-results; err != nil {
			t.Errorf("request %d: %v", i, err)
		}
	}
	kube.Eventually(t, "the revision to be collected", func(ctx context.Context) error {
		_, err := cluster.Serving.ServingV1().Revisions(ns.Name).Get(ctx, old, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("it is not gone"), err)
	})
}
