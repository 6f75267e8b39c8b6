//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/networking/pkg/apis/networking"
	networkingclient "knative.dev/networking/pkg/client/clientset/versioned"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/test/internal/audit"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sample"
	"github.com/ebb-serving/ebb/test/internal/sim"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

type revisionServicesTest struct {
	*testing.T

	cluster *sim.Cluster
	ns      *kube.Namespace
}

// TestRevisionServices keeps a Service under load from always to none and back.
func TestRevisionServices(tt *testing.T) {
	config := quickScaling(nil)
	config["config-network"] = map[string]string{"revision-services": "always"}
	config["config-features"] = map[string]string{"kubernetes.podspec-nodeselector": "Enabled"}
	cluster := sim.Start(tt, sim.Options{Zones: []string{"a", "b"}, Activators: 3, Config: config})
	t := &revisionServicesTest{tt, cluster, cluster.NewNamespace(tt)}

	t.ns.Deploy("busy", steady(2), kube.Concurrency(10))
	run := cluster.Gateway.Start(t.Context(), traffic.Load{Host: t.ns.Host("busy"), Clients: 4, Sleep: 20 * time.Millisecond})
	t.aNewServiceCosts("always", 20)

	cluster.SetConfig(t, "config-network", map[string]string{"revision-services": "none"})
	kube.Eventually(t, "the Services to go", t.ns.HasRevisionServices())
	t.aNewServiceCosts("none", 17)
	t.restartsWriteNothing()
	t.ns.Update("busy", kube.Env(sample.MessageEnv, "new"))
	t.ns.WaitReady("busy")
	t.anotherIngressGetsServices()

	cluster.SetConfig(t, "config-network", map[string]string{"revision-services": "always"})
	kube.Eventually(t, "the Services to be back", t.ns.HasRevisionServices("busy-00001", "busy-00002", "moved-00001"))
	report := run.Stop()
	t.Log(report)
	if err := report.Err(); err != nil || report.ByRevision["busy-00002"] == 0 {
		t.Errorf("of the load, %v: %v", report, err)
	}
}

func steady(pods int) kube.Edit {
	return func(s *servingv1.Service) {
		kube.Scaling("min-scale", fmt.Sprint(pods))(s)
		kube.Scaling("max-scale", fmt.Sprint(pods))(s)
	}
}

// aNewServiceCosts goes by the cheapest of three, since a busy machine can make a status late. Every
// subset has a member in the zone a. A pod in the other may add one, which rewrites the EndpointSlice.
func (t *revisionServicesTest) aNewServiceCosts(mode string, most int) {
	const tries = 3
	var cost audit.Writes
	for range tries {
		mark, ns := t.cluster.MarkAudit(), t.cluster.NewNamespace(t)
		ns.Create("new", steady(1), inZone("a"), kube.Annotation(sim.PlayedAnnotation, "true"))
		t.startPodLate(ns, "new-00001")
		ns.WaitReady("new")
		awaitQuiet(t, t.cluster, time.Second)
		cost = ownWrites(t, mark).In(ns.Name).Except("events", "events.events.k8s.io")
		t.Logf("under %s, a new Service cost %d writes", mode, len(cost))
		if len(cost) <= most {
			return
		}
	}
	t.Errorf("under %s, a new Service may cost %d writes; %d in a row made more, and the last %v", mode, most, tries, cost)
}

// startPodLate starts a revision's pod once its other objects are there, as a real node
// would. A simulated pod is otherwise ready at once, before any EndpointSlice can list it.
func (t *revisionServicesTest) startPodLate(ns *kube.Namespace, revision string) {
	var pods []corev1.Pod
	kube.Eventually(t, "a pod", func(context.Context) error {
		if pods = ns.Pods(revision); len(pods) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	awaitQuiet(t, t.cluster, 500*time.Millisecond)
	if err := t.cluster.StartPod(t.Context(), &pods[0]); err != nil {
		t.Fatal(err)
	}
}

// restartsWriteNothing allows for the annotations of the new activator's own pod.
func (t *revisionServicesTest) restartsWriteNothing() {
	mark, began := t.cluster.MarkAudit(), time.Now()
	t.cluster.Autoscalers[0].Restart()
	awaitResync(t, t.cluster.Autoscalers[0], began)
	began = time.Now()
	t.cluster.Controller.Restart()
	awaitResync(t, t.cluster.Controller, began)
	t.cluster.Activators[0].Restart()
	awaitQuiet(t, t.cluster, time.Second)
	writes := ownWrites(t, mark).Where(func(w audit.Write) bool { return w.Resource != "pods" || w.Namespace != kube.SystemNamespace })
	if len(writes) > 0 {
		t.Errorf("the restarts made %v", writes)
	}
}

func (t *revisionServicesTest) anotherIngressGetsServices() {
	const other = "other.example.com"
	class := func(class string) kube.Edit {
		return func(s *servingv1.Service) {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, networking.IngressClassAnnotationKey, class)
		}
	}
	revision := t.ns.Deploy("moved", steady(1)).Status.LatestReadyRevisionName
	t.ns.Update("moved", class(other))
	ingresses := networkingclient.NewForConfigOrDie(t.cluster.Config).NetworkingV1alpha1().Ingresses(t.ns.Name)
	kube.Eventually(t, "the other ingress to get the traffic", func(ctx context.Context) error {
		ingress, err := ingresses.Get(ctx, "moved", metav1.GetOptions{})
		if err == nil && ingress.Annotations[networking.IngressClassAnnotationKey] != other {
			err = fmt.Errorf("the Ingress has %v", ingress.Annotations)
		}
		return err
	})
	if err := t.ns.HasRevisionServices(revision)(t.Context()); err != nil {
		t.Errorf("when the other ingress gets the traffic, %v", err)
	}
	asIngress := traffic.NewClient(t.cluster.ServiceAddress(t.ns.Name, revision))
	defer asIngress.HTTP.CloseIdleConnections()
	if _, err := asIngress.Call(t.Context(), revision+"."+t.ns.Name+".svc", 0); err != nil {
		t.Errorf("calling the revision's Service: %v", err)
	}

	t.ns.Update("moved", class(names.IngressClass))
	kube.Eventually(t, "its Services to go again", t.ns.HasRevisionServices())
}
