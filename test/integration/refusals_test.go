//go:build integration

package integration

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/networking/pkg/apis/networking"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/apis/duck"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/apis/serving/v1beta1"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/test/internal/audit"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sim"
)

var (
	servicesResource = v1.SchemeGroupVersion.WithResource("services")
	mappingsResource = v1beta1.SchemeGroupVersion.WithResource("domainmappings")
)

// readiness is an object whose condition Ready a test follows.
type readiness struct {
	cluster  *sim.Cluster
	resource schema.GroupVersionResource
	ns       *kube.Namespace
	name     string
}

// is checks the condition's status, that its message has the words, and that the object is not Stalled.
func (r readiness) is(status corev1.ConditionStatus, words ...string) kube.Check {
	return func(ctx context.Context) error {
		stored, err := r.cluster.Dynamic.Resource(r.resource).Namespace(r.ns.Name).Get(ctx, r.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var object duckv1.KResource
		if err := duck.FromUnstructured(stored, &object); err != nil {
			return err
		}
		ready := object.Status.GetCondition(apis.ConditionReady)
		if ready == nil || ready.Status != status || object.Status.GetCondition(v1.ConditionStalled) != nil {
			return fmt.Errorf("%s %s has %+v", r.resource.Resource, r.name, object.Status.Conditions)
		}
		for _, word := range words {
			if !strings.Contains(ready.Message, word) {
				return fmt.Errorf("%s %s says %q, without %q", r.resource.Resource, r.name, ready.Message, word)
			}
		}
		return nil
	}
}

// limitObjects returns once the quota "objects" is in force.
func limitObjects(t *testing.T, cluster *sim.Cluster, ns *kube.Namespace, resource corev1.ResourceName, most int64) {
	t.Helper()
	ns.Apply(fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: objects}, spec: {hard: {%s: %d}}}", resource, most))
	kube.Eventually(t, "the quota to be in force", func(ctx context.Context) error {
		quota, err := cluster.Kube.CoreV1().ResourceQuotas(ns.Name).Get(ctx, "objects", metav1.GetOptions{})
		if err != nil {
			return err
		}
		_, counted := quota.Status.Used[resource]
		if hard := quota.Status.Hard[resource]; !counted || hard.Value() != most {
			return fmt.Errorf("its status is %+v", quota.Status)
		}
		return nil
	})
}

func createService(t *testing.T, cluster *sim.Cluster, ns *kube.Namespace, name string, edits ...kube.Edit) {
	t.Helper()
	if _, err := cluster.Serving.ServingV1().Services(ns.Name).Create(t.Context(), ns.NewService(name, edits...), metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
}

func mapDomain(ns *kube.Namespace) (domain string) {
	domain = ns.Name + ".example.org"
	ns.Apply(fmt.Sprintf("{apiVersion: serving.knative.dev/v1beta1, kind: DomainMapping, metadata: {name: %s}, "+
		"spec: {ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: app}}}", domain))
	return domain
}

func TestARefusedChildIsNamedAndMadeWhenThereIsRoom(t *testing.T) {
	cluster := sim.Start(t, sim.Options{Config: map[string]map[string]string{
		"config-network": {"autocreate-cluster-domain-claims": "true", "external-domain-tls": "true"},
	}})
	// An owner that no quota woke would try again only after a minute.
	const soon = 20 * time.Second
	const ingresses, certificates = "count/ingresses.networking.internal.knative.dev", "count/certificates.networking.internal.knative.dev"
	const stages = "count/stagepodautoscalers.serving.knative.dev"
	type row struct {
		child    string
		resource corev1.ResourceName
		most     int64
		of       schema.GroupVersionResource
		// status is Unknown, but for a first revision, which keeps Knative's False.
		status corev1.ConditionStatus

		object readiness
	}
	rows := []*row{
		{child: `Service "app-00001-private"`, resource: "services", most: 0, of: servicesResource, status: corev1.ConditionFalse},
		{child: `Service "app"`, resource: "services", most: 2, of: servicesResource},
		{child: `Configuration "app"`, resource: "count/configurations.serving.knative.dev", most: 0, of: servicesResource},
		{child: `Revision "app-00001"`, resource: "count/revisions.serving.knative.dev", most: 0, of: servicesResource},
		{child: `RolloutOrchestrator "app"`, resource: "count/rolloutorchestrators.serving.knative.dev", most: 0, of: servicesResource},
		{child: `StagePodAutoscaler "app-0000`, resource: stages, most: 0, of: servicesResource},
		{child: `Deployment "app-00001-deployment"`, resource: "count/deployments.apps", most: 0, of: servicesResource, status: corev1.ConditionFalse},
		{child: `PodAutoscaler "app-00001"`, resource: "count/podautoscalers.autoscaling.internal.knative.dev", most: 0, of: servicesResource, status: corev1.ConditionFalse},
		{child: `Route "app"`, resource: "count/routes.serving.knative.dev", most: 0, of: servicesResource},
		{child: `Ingress "app"`, resource: ingresses, most: 0, of: servicesResource},
		{child: `Certificate "route-`, resource: certificates, most: 0, of: servicesResource},
		{child: "Ingress", resource: ingresses, most: 1, of: mappingsResource},
		{child: "Certificate", resource: certificates, most: 1, of: mappingsResource},
	}
	for _, r := range rows {
		ns := cluster.NewNamespace(t)
		limitObjects(t, cluster, ns, r.resource, r.most)
		r.object = readiness{cluster, r.of, ns, "app"}
		createService(t, cluster, ns, "app", kube.Scaling("min-scale", "1"))
	}
	for _, r := range rows {
		switch {
		case r.of == mappingsResource:
			r.object.ns.WaitReady("app")
			r.object.name = mapDomain(r.object.ns)
		case r.resource == stages:
			r.object.ns.WaitReady("app")
			r.object.ns.Update("app", kube.Env("MESSAGE", "next"))
		}
		kube.Eventually(t, "the refusal of "+r.child, r.object.is(cmp.Or(r.status, corev1.ConditionUnknown),
			"A quota is used up: creating "+r.child, "exceeded quota: objects", "Raise the quota"))
	}
	awaitQuiet(t, cluster, 3*time.Second)

	// Room for something else is no reason to try again. An owner's own timers are, so one may fall in a round.
	secrets := 0
	kube.Within(t, 30*time.Second, "a change of another quota that no owner heeds", func(context.Context) error {
		mark := cluster.MarkAudit()
		secrets++
		for _, r := range rows {
			r.object.ns.Apply(fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: other}, spec: {hard: {secrets: %d}}}", secrets))
		}
		time.Sleep(3 * time.Second)
		if refused := ownWrites(t, mark).Where(func(w audit.Write) bool { return w.Code == http.StatusForbidden }); len(refused) > 0 {
			return fmt.Errorf("without room, it tried %v", refused)
		}
		return nil
	})

	for _, r := range rows {
		limitObjects(t, cluster, r.object.ns, r.resource, 10)
	}
	for _, r := range rows {
		kube.Within(t, soon, "the wait for "+r.child+" to end", r.object.is(corev1.ConditionTrue))
		r.object.ns.WaitReady("app")
	}
}

func TestAnIngressClassThatNobodyServesIsNamed(t *testing.T) {
	cluster := sim.Start(t, sim.Options{Config: map[string]map[string]string{"config-network": {"autocreate-cluster-domain-claims": "true"}}})
	ns := cluster.NewNamespace(t)
	class := func(name string) kube.Edit {
		return func(s *v1.Service) {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, networking.IngressClassAnnotationAltKey, name)
		}
	}
	app := readiness{cluster, servicesResource, ns, "app"}
	answers := func(host string) {
		t.Helper()
		if _, err := cluster.Gateway.Call(t.Context(), host, 0); err != nil {
			t.Errorf("%s, once it is Ready: %v", host, err)
		}
	}

	createService(t, cluster, ns, "app", kube.Scaling("min-scale", "1"), class("first.example"))
	kube.Eventually(t, "a new Service to name its class", app.is(corev1.ConditionUnknown, `"first.example"`))
	ns.Update("app", class(names.IngressClass))
	kube.Eventually(t, "the Service", app.is(corev1.ConditionTrue))
	answers(ns.Host("app"))

	ns.Update("app", class("second.example"))
	kube.Eventually(t, "a serving Service to name its new class", app.is(corev1.ConditionUnknown, `"second.example"`))
	ns.Update("app", kube.Env("MESSAGE", "next"))
	kube.Eventually(t, "the next revision to have a pod", ns.HasPods("app-00002", 1))
	kube.Eventually(t, "a rollout that waits to name the class", app.is(corev1.ConditionUnknown, `"second.example"`))
	ns.Update("app", func(s *v1.Service) { delete(s.Annotations, networking.IngressClassAnnotationAltKey) })
	kube.Eventually(t, "the Service", app.is(corev1.ConditionTrue))
	answers(ns.Host("app"))

	mapping := readiness{cluster, mappingsResource, ns, mapDomain(ns)}
	kube.Eventually(t, "the DomainMapping", mapping.is(corev1.ConditionTrue))
	cluster.SetConfig(t, "config-network", map[string]string{"ingress-class": "third.example"})
	for _, object := range []readiness{app, mapping} {
		kube.Eventually(t, "the cluster's class to be named", object.is(corev1.ConditionUnknown, `"third.example"`))
	}
	cluster.SetConfig(t, "config-network", map[string]string{"ingress-class": names.IngressClass})
	for _, object := range []readiness{app, mapping} {
		kube.Eventually(t, "the gateway to serve again", object.is(corev1.ConditionTrue))
	}
	answers(ns.Host("app"))
	answers(mapping.name)
}
