//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/networking/pkg/apis/networking"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/sample"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

func TestTraefikServesAsTheIngress(t *testing.T) {
	cluster := live.Get(t)
	ns := cluster.NewNamespace(t)
	traefik, host := cluster.StartTraefik(t, ns), ns.Host("hello")
	cluster.SetConfig(t, "config-network", map[string]string{"ingress-class": live.TraefikClass})

	old := ns.Deploy("hello", kube.Scaling("window", "6s")).Status.LatestReadyRevisionName
	ns.WaitForPods(old, 0)
	if answer, err := traefik.Call(t.Context(), host, 0); err != nil || answer.Revision != old {
		t.Fatalf("the request that wakes it got %+v, %v", answer, err)
	}
	if answer, err := cluster.Gateway.Call(t.Context(), host, 0); err == nil {
		t.Errorf("the built-in gateway serves another class's Ingress: %+v", answer)
	}

	run := traefik.Start(t.Context(), traffic.Load{Host: host, Clients: 4, Sleep: 20 * time.Millisecond})
	ns.Update("hello", kube.Env(sample.MessageEnv, "new"))
	latest := ns.WaitReady("hello").Status.LatestReadyRevisionName
	ns.WaitForPods(old, 0)
	if report := run.Stop(); report.Err() != nil || report.ByRevision[old] == 0 || report.ByRevision[latest] == 0 {
		t.Errorf("during the update: %v\n%v", report, report.Err())
	}

	ns.Update("hello", func(s *servingv1.Service) {
		s.Spec.Traffic = []servingv1.TrafficTarget{{RevisionName: old, Percent: new(int64(25)), Tag: "old"}, {Percent: new(int64(75))}}
	})
	ns.WaitReady("hello")
	// Traefik reports an Ingress as ready a moment before it routes by it.
	kube.Eventually(t, "the tag's host", func(ctx context.Context) error {
		answer, err := traefik.Call(ctx, ns.Host("old-hello"), 0)
		if err == nil && answer.Revision != old {
			t.Fatalf("the tag's host leads to %s", answer.Revision)
		}
		return err
	})
	answers := map[string]int{}
	for range 200 {
		answer, err := traefik.Call(t.Context(), host, 0)
		if err != nil {
			t.Fatal(err)
		}
		answers[answer.Revision]++
	}
	if answers[old] < 25 || answers[old] > 75 || answers[old]+answers[latest] != 200 {
		t.Errorf("a split of 25 to 75 gave %v", answers)
	}

	// Traefik's Ready must not pass for that of the next class.
	for _, class := range []string{"nobody.example", live.TraefikClass} {
		ns.Update("hello", func(s *servingv1.Service) {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, networking.IngressClassAnnotationAltKey, class)
		})
		kube.Eventually(t, "the status under the class "+class, func(ctx context.Context) error {
			s, err := cluster.Serving.ServingV1().Services(ns.Name).Get(ctx, "hello", metav1.GetOptions{})
			if err != nil {
				return err
			}
			ready := s.Conditions().GetTopLevelCondition()
			if served := class == live.TraefikClass; ready.IsTrue() != served || !served && !strings.Contains(ready.Message, class) {
				return fmt.Errorf("it is %+v", ready)
			}
			return nil
		})
	}
	kube.Eventually(t, "Traefik to serve it again", func(ctx context.Context) error {
		_, err := traefik.Call(ctx, host, 0)
		return err
	})
}
