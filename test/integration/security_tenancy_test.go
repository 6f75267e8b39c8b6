//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/apis/duck"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/apis/serving/v1beta1"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sample"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

// tenancy has one namespace ask for what is another's. Its objects are the older ones, and its name sorts first.
func (t *securityTest) tenancy() {
	rival, owner := t.cluster.NewNamespace(t), t.cluster.NewNamespace(t)
	if owner.Name < rival.Name {
		rival, owner = owner, rival
	}
	rivals := rival.Deploy("web", kube.Env(sample.MessageEnv, "rival")).Status.LatestReadyRevisionName
	handMade := func(host, visibility, path string) {
		rival.Apply(fmt.Sprintf(`---
{apiVersion: networking.internal.knative.dev/v1alpha1, kind: Ingress,
  metadata: {name: mine, annotations: {networking.knative.dev/ingress.class: %s}},
  spec: {rules: [{hosts: [%s], visibility: %s, http: {paths: [{%s}]}}]}}`, names.IngressClass, host, visibility, path))
	}
	split := func(namespace, service, more string) string {
		return fmt.Sprintf("splits: [{serviceNamespace: %s, serviceName: %s, servicePort: 80, %s}]", namespace, service, more)
	}
	own := split(rival.Name, rivals, "")
	handMade("first.example", "ExternalIP", own)
	t.awaitCondition(rival, "kingress/mine", "True")
	owners := owner.Deploy("a-web", kube.Env(sample.MessageEnv, "owner")).Status.LatestReadyRevisionName
	public, local := owner.Host("a-web"), "a-web."+owner.Name+".svc.cluster.local"

	t.tenantsLackTheRights(rival)

	// What only an administrator can write is held to the same rules.
	rival.Apply(fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: %s}}", local))
	theirHeaders := fmt.Sprintf("appendHeaders: {%s: %s, %s: %s}", names.NamespaceHeader, owner.Name, names.RevisionHeader, owners)
	for _, tt := range []struct{ host, visibility, path, want string }{
		{public, "ExternalIP", own, "False HostTaken"},
		{local, "ClusterLocal", own, "False Invalid: spec.rules[0].hosts[0]"},
		{public, "ClusterLocal", own, "False Invalid: spec.rules[0].hosts[0]"},
		{"mine.example", "ExternalIP", split(owner.Name, owners, ""), "serviceNamespace"},
		{"mine.example", "ExternalIP", split(rival.Name, rivals, theirHeaders), "splits[0].appendHeaders"},
		{"mine.example", "ExternalIP", theirHeaders + ", " + own, "paths[0].appendHeaders"},
		{"mine.example", "ExternalIP", "rewriteHost: " + local + ", " + split(rival.Name, "web", ""), "rewriteHost"},
		{"mine.example", "ExternalIP", split(rival.Name, "alias", ""), "the only ExternalName"},
	} {
		handMade(tt.host, tt.visibility, tt.path)
		t.awaitCondition(rival, "kingress/mine", tt.want)
		t.wantAnswer(public, "owner")
		t.wantAnswer("mine.example", "")
	}

	rival.Apply(fmt.Sprintf(`---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [%s]}],
  metadata: {name: planted, labels: {kubernetes.io/service-name: %s-private, serving.knative.dev/revision: %[2]s, %s: Private}}}`,
		rival.Pods(rivals)[0].Status.PodIP, owners, names.ServiceKindLabel))

	mapping := func(domain, ref string) string {
		return fmt.Sprintf("---\n{apiVersion: serving.knative.dev/v1beta1, kind: DomainMapping, metadata: {name: %s}, spec: {ref: {%s}}}", domain, ref)
	}
	const web = "apiVersion: serving.knative.dev/v1, kind: Service, name: web"
	rival.Apply(mapping(public, web) + "\n" + mapping(owner.Host("later"), web) + "\n" + mapping("alias.example", "apiVersion: v1, kind: Service, name: alias"))
	t.awaitCondition(rival, "dm/"+public, "False DomainAlreadyClaimed")
	t.awaitCondition(rival, "dm/"+owner.Host("later"), "False DomainAlreadyClaimed")
	t.awaitCondition(rival, "dm/alias.example", "the only ExternalName")
	t.wantAnswer("alias.example", "")
	_, err := t.cluster.Kubectl(t.Context(), mapping("ref.example", web+", namespace: "+owner.Name), "create", "--namespace", rival.Name, "--filename", "-")
	if err == nil || !strings.Contains(err.Error(), "is another namespace") {
		t.Errorf("a mapping to another namespace's Service gives %v", err)
	}
	t.wantAnswer(public, "owner")
	t.wantAnswer(rival.Host("web"), "rival", names.NamespaceHeader, owner.Name, names.RevisionHeader, owners)

	// Under this template, the rival's tag "a" has the owner's host.
	restore, err := t.cluster.Configure(t.Context(), "config-network", map[string]string{"domain-template": "{{.Name}}.{{.Domain}}"})
	t.must(err)
	const shared = "a-web." + kube.Domain
	kube.Eventually(t, "the new host", func(ctx context.Context) error {
		_, err := t.cluster.Gateway.Call(ctx, shared, 0)
		return err
	})
	t.awaitCondition(owner, "kingress/a-web", "True")
	tag := func(name string) kube.Edit { return func(s *servingv1.Service) { s.Spec.Traffic[0].Tag = name } }
	rival.Update("web", tag("a"))
	t.awaitCondition(rival, "ksvc/web", "False HostTaken")
	t.wantAnswer(shared, "owner")
	t.cluster.Activators[0].Kill()
	t.cluster.Activators[0].Start()
	t.wantAnswer(shared, "owner")
	rival.Update("web", tag(""))
	rival.WaitReady("web")
	t.must(restore(t.Context()))
}

func (t *securityTest) tenantsLackTheRights(ns *kube.Namespace) {
	ns.Apply("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant}, " +
		"roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: User, name: tenant}]}")
	kube.Eventually(t, "the tenant's role", func(context.Context) error {
		if !t.may("tenant", "create", "services.serving.knative.dev", ns.Name) {
			return fmt.Errorf("it may not create a Service in %s", ns.Name)
		}
		return nil
	})
	for _, resource := range []string{
		"endpoints", "endpointslices.discovery.k8s.io", "pods/status", "revisions.serving.knative.dev/status",
		"ingresses.networking.internal.knative.dev", "ingresses.networking.internal.knative.dev/status",
		"serverlessservices.networking.internal.knative.dev", "clusterdomainclaims.networking.internal.knative.dev",
	} {
		for _, verb := range []string{"create", "update", "patch"} {
			if t.may("tenant", verb, resource, ns.Name) {
				t.Errorf("a namespace's admin may %s %s", verb, resource)
			}
		}
	}
	if t.may("tenant", "get", "capacitypools.serving.ebb.dev", "") {
		t.Error("a namespace's admin may read a CapacityPool, and so the names of all its members")
	}
	for _, user := range []string{t.cluster.Activators[0].User, t.cluster.Autoscalers[0].User} {
		for _, verb := range []string{"get", "list", "watch"} {
			if t.may(user, verb, "secrets", ns.Name) {
				t.Errorf("%s may %s a tenant's Secrets", user, verb)
			}
		}
	}
}

// may takes a resource as the audit package spells it.
func (t *securityTest) may(user, verb, resource, namespace string) bool {
	t.Helper()
	resource, subresource, _ := strings.Cut(resource, "/")
	resource, group, _ := strings.Cut(resource, ".")
	review, err := t.cluster.Kube.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource,
		}},
	}, metav1.CreateOptions{})
	t.must(err)
	return review.Status.Allowed
}

// awaitCondition waits until Ready, read as "Status Reason: message", has the words at the present generation.
func (t *securityTest) awaitCondition(ns *kube.Namespace, object, words string) {
	t.Helper()
	kind, name, _ := strings.Cut(object, "/")
	resource := map[string]schema.GroupVersionResource{
		"ksvc": servingv1.SchemeGroupVersion.WithResource("services"), "dm": v1beta1.SchemeGroupVersion.WithResource("domainmappings"),
		"kingress": netv1alpha1.SchemeGroupVersion.WithResource("ingresses"),
	}[kind]
	kube.Eventually(t, object+" to say "+words, func(ctx context.Context) error {
		stored, err := t.cluster.Dynamic.Resource(resource).Namespace(ns.Name).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var o duckv1.KResource
		if err := duck.FromUnstructured(stored, &o); err != nil {
			return err
		}
		ready := o.Status.GetCondition(apis.ConditionReady)
		if ready == nil || o.Status.ObservedGeneration != o.Generation || !strings.Contains(fmt.Sprintf("%s %s: %s", ready.Status, ready.Reason, ready.Message), words) {
			return fmt.Errorf("it has %+v", o.Status)
		}
		return nil
	})
}

// wantAnswer asks both listeners of each gateway several times. An empty message is for no application at all.
func (t *securityTest) wantAnswer(host, message string, headers ...string) {
	t.Helper()
	for _, activator := range t.cluster.Activators {
		for _, port := range []int{names.GatewayPort, names.GatewayLocalPort} {
			client := traffic.NewClient(activator.Address(port)).HTTP
			for range 4 {
				req, err := http.NewRequest(http.MethodGet, "http://"+host, nil)
				t.must(err)
				for i := 0; i < len(headers); i += 2 {
					req.Header.Set(headers[i], headers[i+1])
				}
				resp, err := client.Do(req)
				t.must(err)
				var answer sample.Answer
				_ = json.NewDecoder(resp.Body).Decode(&answer) // The gateway's own answers are text.
				if resp.Body.Close(); answer.Message != message {
					t.Fatalf("%s on port %d of %s answers %s, %+v; want %q", host, port, activator.Name, resp.Status, answer, message)
				}
			}
			client.CloseIdleConnections()
		}
	}
}
