package domainmapping

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	netconfig "knative.dev/networking/pkg/config"

	"github.com/ebb-serving/ebb/pkg/apis/serving/v1beta1"
	"github.com/ebb-serving/ebb/pkg/controller/internal/refusal"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/kube/child"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// claim reports whether m's namespace may use the domain, and sets the condition that says so.
func (r *mappingReconciler) claim(ctx context.Context, m *v1beta1.DomainMapping, cfg *settings.Snapshot) (held bool, err error) {
	client := r.Networking.NetworkingV1alpha1().ClusterDomainClaims()
	claim, err := r.claims.Get(m.Name)
	if apierrors.IsNotFound(err) {
		claim, err = client.Get(ctx, m.Name, metav1.GetOptions{}) // The cache may lag behind our own create.
	}
	if apierrors.IsNotFound(err) && cfg.Network.AutocreateClaims {
		if other := routesNamespace(m.Name, cfg); other != "" && other != m.Namespace {
			m.Conditions().MarkFalse(v1beta1.ConditionDomainClaimed, v1beta1.ReasonDomainAlreadyClaimed,
				"The domain is what a Route in namespace %q would get. Choose another, or have an administrator create ClusterDomainClaim %q.", other, m.Name)
			return false, nil
		}
		claim, err = client.Create(ctx, &netv1alpha1.ClusterDomainClaim{
			ObjectMeta: metav1.ObjectMeta{Name: m.Name, Labels: map[string]string{autocreatedLabel: m.Namespace}},
			Spec:       netv1alpha1.ClusterDomainClaimSpec{Namespace: m.Namespace},
		}, metav1.CreateOptions{})
	}
	switch {
	case apierrors.IsNotFound(err):
		m.Conditions().MarkFalse(v1beta1.ConditionDomainClaimed, v1beta1.ReasonDomainAlreadyClaimed,
			"There is no ClusterDomainClaim %q. An administrator can create one for this namespace, or turn on autocreate-cluster-domain-claims in config-network.", m.Name)
	case err != nil:
		err = fmt.Errorf("claiming the domain: %w", err)
		if diagnosis.OfAdmission(err) != nil {
			refusal.Mark(m.Conditions(), v1beta1.ConditionDomainClaimed, "", err)
		}
		return false, err
	case claim.Spec.Namespace != m.Namespace:
		m.Conditions().MarkFalse(v1beta1.ConditionDomainClaimed, v1beta1.ReasonDomainAlreadyClaimed,
			"ClusterDomainClaim %q gives the domain to another namespace.", m.Name)
	default:
		m.Conditions().MarkTrue(v1beta1.ConditionDomainClaimed)
		return true, nil
	}
	return false, nil
}

// routesNamespace returns the namespace whose Route would have a host of the form
// NAME.NAMESPACE.DOMAIN, or "" if the host is not one.
func routesNamespace(host string, cfg *settings.Snapshot) string {
	name, rest, _ := strings.Cut(host, ".")
	namespace, domain, _ := strings.Cut(rest, ".")
	made, err := cfg.Network.DomainTemplate.Name(netconfig.DomainTemplateValues{Name: name, Namespace: namespace, Domain: domain})
	if err != nil || made != host || !cfg.Domains.Has(domain) {
		return ""
	}
	return namespace
}

// withdraw stops serving the domain.
func (r *mappingReconciler) withdraw(ctx context.Context, m *v1beta1.DomainMapping) error {
	if ingress, err := r.ingresses.Ingresses(m.Namespace).Get(childName(m)); err == nil {
		return child.Delete(ctx, r.Networking.NetworkingV1alpha1().Ingresses(m.Namespace), ingress, m)
	}
	return nil
}
