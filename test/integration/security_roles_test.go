//go:build integration

package integration

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/audit"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/repo"
	"github.com/ebb-serving/ebb/test/internal/sample"
)

// A right is one verb on one resource. system says that it is for the system namespace alone.
type right struct {
	account, verb, resource string
	system                  bool
}

func (r right) String() string { return r.account + " " + r.verb + " " + r.resource }

// seldomUsed names the caller of each right that this test does not bring into use.
var seldomUsed = map[string]string{
	"controller patch configurations.serving.knative.dev":            "routingstate, for a Route that is not the Service's",
	"controller get domainmappings.serving.knative.dev":              "the generated reconciler, after a conflict",
	"controller update deployments.apps":                             "revision, when the pods' template changes",
	"controller patch deployments.apps":                              "revision, when quota is freed",
	"controller get resourceclaims.resource.k8s.io":                  "revision, for one that names a claim",
	"controller get resourceclaimtemplates.resource.k8s.io":          "revision, for one that names a template",
	"controller get deviceclasses.resource.k8s.io":                   "revision, for the classes of either",
	"controller list replicasets.apps":                               "preflight, before a swap",
	"controller get configmaps":                                      "preflight, for a revision that names one",
	"controller get persistentvolumeclaims":                          "preflight, for a revision that names one",
	"controller get storageclasses.storage.k8s.io":                   "preflight, for a volume claim that is not bound",
	"controller get csidrivers.storage.k8s.io":                       "preflight, for a revision with a csi volume",
	"controller list limitranges":                                    "preflight under a full quota, and prepull",
	"controller get pods":                                            "prepull, for a new image",
	"controller delete pods":                                         "prepull, for a new image",
	"controller list events":                                         "revision, when a pod has no claims",
	"controller patch pods":                                          "revision, when quota for a claim is freed",
	"controller update services":                                     "route and serverlessservice, to mend one",
	"controller create endpointslices.discovery.k8s.io/restricted":   "OpenShift's admission, for each EndpointSlice",
	"controller update certificates.networking.internal.knative.dev": "certificate, when the host of an issued one or its owner's annotations change",
	"controller list certificates.cert-manager.io":                   "certmanager, where cert-manager is installed",
	"controller watch certificates.cert-manager.io":                  "certmanager, where cert-manager is installed",
	"controller create certificates.cert-manager.io":                 "certmanager, where cert-manager is installed",
	"controller patch certificates.cert-manager.io":                  "certmanager, when the issuer or a host changes",
	"controller list certificaterequests.cert-manager.io":            "certmanager, where cert-manager is installed",
	"controller watch certificaterequests.cert-manager.io":           "certmanager, where cert-manager is installed",
	"controller list challenges.acme.cert-manager.io":                "certmanager, where cert-manager is installed",
	"controller watch challenges.acme.cert-manager.io":               "certmanager, where cert-manager is installed",
	"controller create configmaps":                                   "localca, under cluster-local-domain-tls",
	"controller update configmaps":                                   "localca, when its authority is rotated",
	"controller patch events":                                        "the recorder, when an Event repeats",
	"autoscaler patch events":                                        "the recorder, when an Event repeats",
	"autoscaler get pods":                                            "device, for a started pod that is not in the cache",
	"autoscaler get services":                                        "the prober, for another ingress",
	"autoscaler delete leases.coordination.k8s.io":                   "shard, when there are fewer buckets or ordinals",
}

// useEveryRight does what makes the components call the API server in all their ways.
func (t *securityTest) useEveryRight() {
	t.switchInternalTLS()
	t.digests(t.cluster.NewNamespace(t))
	t.childrenComeBack(t.cluster.NewNamespace(t))

	ns := t.cluster.NewNamespace(t)
	ns.Deploy("hello", kube.Scaling("min-scale", "2"), func(s *servingv1.Service) {
		s.Annotations = map[string]string{"ebb.dev/rescale-in-place": "template"}
	})
	ns.Update("hello", kube.Env(sample.MessageEnv, "new"))
	revision := ns.WaitReady("hello").Status.LatestReadyRevisionName
	for _, edits := range [][]kube.Edit{
		{kube.Scaling("min-scale", "1"), kube.Scaling("max-scale", "1")},
		{kube.Scaling("class", "hpa.autoscaling.knative.dev"), kube.Scaling("max-scale", "2")},
		{kube.Scaling("max-scale", "3")},
		{kube.Scaling("class", "kpa.autoscaling.knative.dev")},
	} {
		ns.Update("hello", edits...)
		ns.WaitReady("hello")
		ns.WaitForPods(revision, 1)
	}

	ns.Apply("---\n{apiVersion: serving.knative.dev/v1beta1, kind: DomainMapping, metadata: {name: shop.example, finalizers: [domainmappings.serving.knative.dev]}, " +
		"spec: {tls: {secretName: shop}, ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: hello}}}")
	issueCertificate(t.T, t.cluster, ns)
	t.awaitCondition(ns, "dm/shop.example", "True")
	t.must(t.cluster.Serving.ServingV1beta1().DomainMappings(ns.Name).Delete(t.Context(), "shop.example", metav1.DeleteOptions{}))
	t.cluster.SetConfig(t, "config-network", map[string]string{"revision-services": "none"})
	kube.Eventually(t, "the revisions' Services to go", ns.HasRevisionServices())
	t.cluster.SetPool(t.T, "gpus", "deviceClass: gpu.example.com, capacity: 1")
}

// childrenComeBack deletes a settled Service's objects in turn. Their owners read before they create them again.
func (t *securityTest) childrenComeBack(ns *kube.Namespace) {
	ns.Deploy("mended")
	for _, child := range []string{
		"endpointslice/mended-00001.ipv4-0", "service/mended", "kingress/mended", "route/mended", "rolloutorchestrator/mended",
		"sks/mended-00001", "podautoscaler/mended-00001", "deployment/mended-00001-deployment", "revision/mended-00001", "configuration/mended",
	} {
		_, err := t.cluster.Kubectl(t.Context(), "", "-n", ns.Name, "delete", child)
		t.must(err)
		kube.Eventually(t, child+" to be made again", func(ctx context.Context) error {
			_, err := t.cluster.Kubectl(ctx, "", "-n", ns.Name, "get", child)
			return err
		})
		ns.WaitReady("mended")
	}
}

// rightsAreThoseUsed compares config/ with the audit log, which has the components' reads too.
func (t *securityTest) rightsAreThoseUsed() {
	granted := t.grantedRights()
	for name := range seldomUsed {
		if !slices.ContainsFunc(granted, func(r right) bool { return r.String() == name }) {
			t.Errorf("seldomUsed lists %q, which config/ does not grant", name)
		}
	}
	var requests audit.Writes
	var unused []right
	kube.Eventually(t, "every right to be used", func(context.Context) error {
		all, err := t.cluster.MarkAudit().Everything()
		if err != nil {
			return err
		}
		requests = all.ByAccountsOf(kube.SystemNamespace)
		used := map[right]bool{}
		for _, r := range requests {
			used[right{r.User[strings.LastIndex(r.User, ":")+1:], r.Verb, r.Resource, r.Namespace == kube.SystemNamespace}] = true
		}
		unused = slices.DeleteFunc(slices.Clone(granted), func(r right) bool {
			// The API server asks for the right to an owner's finalizers when a child is made.
			return used[r] || seldomUsed[r.String()] != "" || path.Base(r.resource) == "finalizers"
		})
		if len(unused) > 0 {
			return fmt.Errorf("remove these from config/, or use them in this test: %q", unused)
		}
		return nil
	})
	if refused := requests.Where(func(w audit.Write) bool { return w.Code == http.StatusForbidden }); len(refused) > 0 {
		t.Errorf("the API server forbade %v", refused)
	}
	t.Logf("%d rights are granted, %d of them seldom used", len(granted), len(seldomUsed))
}

// grantedRights returns those of the roles that config/ binds to its service accounts.
func (t *securityTest) grantedRights() (rights []right) {
	objects, err := repo.Manifests()
	t.must(err)
	roles := map[string]rbacv1.Role{}
	var bindings []rbacv1.RoleBinding
	for _, object := range objects {
		switch kind := object.GetKind(); {
		case strings.HasSuffix(kind, "Role"):
			var role rbacv1.Role
			t.must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role))
			roles[kind+"/"+role.Name] = role
		case strings.HasSuffix(kind, "RoleBinding"):
			bindings = append(bindings, rbacv1.RoleBinding{})
			t.must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &bindings[len(bindings)-1]))
		}
	}
	accounts := map[string]bool{}
	for _, binding := range bindings {
		role, shipped := roles[binding.RoleRef.Kind+"/"+binding.RoleRef.Name]
		if !shipped {
			t.Errorf("%s binds a role that config/ does not have", binding.Name)
		}
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind {
				accounts[subject.Name] = true
				rights = append(rights, rightsOf(subject.Name, role.Rules, binding.Namespace != "")...)
			}
		}
	}
	if len(accounts) != 3 {
		t.Errorf("the accounts are %v, want one for each component", accounts)
	}
	return rights
}

func rightsOf(account string, rules []rbacv1.PolicyRule, system bool) (rights []right) {
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				resource, subresource, _ := strings.Cut(resource, "/")
				for _, verb := range rule.Verbs {
					rights = append(rights, right{account, verb, path.Join(strings.TrimSuffix(resource+"."+group, "."), subresource), system})
				}
			}
		}
	}
	return rights
}
