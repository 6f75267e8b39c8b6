// Package certificate keeps the Certificates of a Route's or DomainMapping's public
// hosts. An issuer, which is not part of Ebb, fills their Secrets.
package certificate

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"knative.dev/networking/pkg/apis/networking"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	netclient "knative.dev/networking/pkg/client/clientset/versioned"
	netlisters "knative.dev/networking/pkg/client/listers/networking/v1alpha1"
	netconfig "knative.dev/networking/pkg/config"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmap"
	"knative.dev/pkg/kmeta"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/internal/refusal"
	"github.com/ebb-serving/ebb/pkg/controller/kingress"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/kube/child"
	"github.com/ebb-serving/ebb/pkg/kube/daemon"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// provisioned has the same name on both kinds of owner.
const provisioned = v1.RouteConditionCertificateProvisioned

// Owner is a Route or a DomainMapping.
type Owner interface {
	kmeta.OwnerRefable
	metav1.Object
	Conditions() apis.ConditionManager
}

// Want asks for a Certificate, and a Secret of the same name, for one host.
type Want struct {
	Name, Host, Domain string
	Labels             map[string]string
}

// A Keeper writes Certificates.
type Keeper struct {
	client   netclient.Interface
	informer cache.SharedInformer
	lister   netlisters.CertificateLister
	ownedBy  loop.Index[*netv1alpha1.Certificate]
}

// NewKeeper must be called before the Daemon's informers are synced.
func NewKeeper(d *daemon.Daemon) *Keeper {
	certificates := d.Informers.Networking.Networking().V1alpha1().Certificates()
	return &Keeper{
		client: d.Networking, informer: certificates.Informer(), lister: certificates.Lister(),
		ownedBy: loop.NewIndex(certificates.Informer(), "owner", func(c *netv1alpha1.Certificate) []loop.Key { return loop.In(c.Namespace, ownerOf(c).Name) }),
	}
}

func ownerOf(c *netv1alpha1.Certificate) metav1.OwnerReference {
	return ptr.Deref(metav1.GetControllerOfNoCopy(c), metav1.OwnerReference{})
}

// Watch has l follow the Certificates that objects of its kind own.
func (k *Keeper) Watch(l *loop.Loop, kind string) {
	loop.Watch(l, k.informer, func(c *netv1alpha1.Certificate) []loop.Key {
		if owner := ownerOf(c); owner.Kind == kind {
			return loop.In(c.Namespace, owner.Name)
		}
		return nil
	})
}

// Ensure gives owner the wanted Certificates and no others, and sets its condition
// CertificateProvisioned. The States are by host, and hold in spite of an error.
func (k *Keeper) Ensure(ctx context.Context, owner Owner, exposure settings.Exposure, wanted []Want) (states map[string]State, err error) {
	client := k.client.NetworkingV1alpha1().Certificates(owner.GetNamespace())
	lister := k.lister.Certificates(owner.GetNamespace())
	for _, have := range k.ownedBy(loop.KeyOf(owner)) {
		if !slices.ContainsFunc(wanted, func(w Want) bool { return w.Name == have.Name }) {
			err = errors.Join(err, child.Delete(ctx, client, have, owner))
		}
	}
	states = map[string]State{}
	var pending *netv1alpha1.Certificate
	var failure error
	for _, w := range wanted {
		want := makeCertificate(owner, exposure, w)
		cert, writeErr := child.Ensure(ctx, lister, client, want, func(have *netv1alpha1.Certificate) {
			have.Labels, have.Annotations, have.Spec = want.Labels, want.Annotations, want.Spec
		})
		if writeErr != nil {
			// A host does not lose the certificate that it has to a failed update.
			failure, cert = writeErr, want
			if have, err := lister.Get(w.Name); err == nil && metav1.IsControlledBy(have, owner) {
				cert = have
			}
		}
		states[w.Host] = stateOf(cert, exposure)
		if states[w.Host].Secret == "" && pending == nil {
			pending = cert
		}
	}
	report(owner.Conditions(), exposure, len(wanted) > 0, pending, failure)
	return states, errors.Join(err, failure)
}

func makeCertificate(owner Owner, exposure settings.Exposure, w Want) *netv1alpha1.Certificate {
	annotations := kingress.Annotations(owner)
	annotations[networking.CertificateClassAnnotationKey] = exposure.CertificateClass
	labels := kmap.Union(w.Labels, map[string]string{networking.CertificateTypeLabelKey: string(netconfig.CertificateExternalDomain)})
	return &netv1alpha1.Certificate{
		ObjectMeta: child.Meta(owner, w.Name, labels, annotations),
		Spec:       netv1alpha1.CertificateSpec{DNSNames: []string{w.Host}, Domain: w.Domain, SecretName: w.Name},
	}
}

func report(conditions apis.ConditionManager, exposure settings.Exposure, wanted bool, pending *netv1alpha1.Certificate, failure error) {
	switch {
	case !wanted:
		conditions.MarkTrueWithReason(provisioned, v1.ReasonTLSNotEnabled, "external-domain-tls is off, or no host is public.")
	case child.IsNotOwned(failure):
		conditions.MarkFalse(provisioned, v1.ReasonCertificateNotOwned, "%v", failure)
	case refusal.OverQuota(failure) && pending != nil:
		refusal.Mark(conditions, provisioned, v1.ReasonCertificateNotReady, failure)
	case diagnosis.Refused(failure) && pending != nil:
		conditions.MarkFalse(provisioned, v1.ReasonCertificateProvisionFailed, "%s", diagnosis.OfAdmission(failure).Message())
	case failure != nil && pending != nil:
		conditions.MarkFalse(provisioned, v1.ReasonCertificateProvisionFailed, "%v", failure)
	case pending == nil:
		conditions.MarkTrue(provisioned)
	case downgrades(exposure):
		conditions.MarkTrueWithReason(provisioned, v1.ReasonHTTPDowngrade, "Certificate %q is not ready%s, so only HTTP is served.", pending.Name, cause(pending))
	default:
		conditions.MarkUnknown(provisioned, v1.ReasonCertificateNotReady, "Certificate %q is not ready%s.", pending.Name, cause(pending))
	}
}

func cause(cert *netv1alpha1.Certificate) string {
	if ready := cert.Status.GetCondition(apis.ConditionReady); ready != nil && ready.Message != "" {
		return " (" + ready.Message + ")"
	}
	return ""
}
