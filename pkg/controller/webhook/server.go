// Package webhook serves the webhooks that default and validate Ebb's objects
// and check its ConfigMaps.
//
// Their rules are static, in config/. All that Ebb writes into the webhook
// configurations is caBundle, so they do not drift from the manifests.
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/client/injection/kube/informers/admissionregistration/v1/mutatingwebhookconfiguration"
	"knative.dev/pkg/client/injection/kube/informers/admissionregistration/v1/validatingwebhookconfiguration"
	"knative.dev/pkg/injection/clients/namespacedkube/informers/core/v1/secret"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/webhook"
	"knative.dev/pkg/webhook/resourcesemantics"
	"knative.dev/pkg/webhook/resourcesemantics/defaulting"
	"knative.dev/pkg/webhook/resourcesemantics/validation"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/apis/serving/v1beta1"
	"github.com/ebb-serving/ebb/pkg/kube/daemon"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// The webhook configurations in config/. Each has one webhook of the same name.
const (
	defaultingWebhook = "webhook.serving.knative.dev"
	validationWebhook = "validation.webhook.serving.knative.dev"
	configWebhook     = "config.webhook.serving.knative.dev"
)

// kinds are those that the webhooks are called for.
var kinds = map[schema.GroupVersionKind]resourcesemantics.GenericCRD{
	v1.SchemeGroupVersion.WithKind("Service"):       &v1.Service{},
	v1.SchemeGroupVersion.WithKind("Configuration"): &v1.Configuration{},
	v1.SchemeGroupVersion.WithKind("Revision"):      &v1.Revision{},
	v1.SchemeGroupVersion.WithKind("Route"):         &v1.Route{},

	v1beta1.SchemeGroupVersion.WithKind("DomainMapping"):     &v1beta1.DomainMapping{},
	poolv1alpha1.SchemeGroupVersion.WithKind("CapacityPool"): &poolv1alpha1.CapacityPool{},
}

// NewObject returns an empty one, or nil for a kind that no webhook is called for.
func NewObject(kind schema.GroupVersionKind) resourcesemantics.GenericCRD {
	if kinds[kind] == nil {
		return nil
	}
	return kinds[kind].DeepCopyObject().(resourcesemantics.GenericCRD)
}

// requestTimeout is above the webhook configurations' own.
const requestTimeout = 15 * time.Second

// Serve answers admission requests until ctx ends and those in flight are done.
func Serve(ctx context.Context, d *daemon.Daemon, certs *Certificates) error {
	handler, err := webhook.New(newControllers(ctx, d))
	if err != nil {
		return fmt.Errorf("making the webhooks: %w", err)
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", d.Address(names.WebhookPort))
	if err != nil {
		return fmt.Errorf("opening the webhook port: %w", err)
	}
	server := &http.Server{
		Handler:     timeAdmissions(&d.Metrics, handler),
		TLSConfig:   &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: certs.serving},
		Protocols:   &http.Protocols{},
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 5 * time.Minute,
		ErrorLog: zap.NewStdLog(d.Logger.Desugar()),
	}
	server.Protocols.SetHTTP1(true)

	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving the webhooks: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	if err := server.Shutdown(grace); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("closing the webhook port: %w", err)
	}
	return nil
}

// newControllers takes only Admit from knative.dev/pkg's admission controllers. Their
// constructors insist on the informers that their reconcilers would use, so they
// get some that are never started. It returns the context that holds them too.
func newControllers(ctx context.Context, d *daemon.Daemon) (context.Context, []any) {
	checkPod := validation.NewCallback(podCheck{d.Kube.CoreV1()}.admit, webhook.Create, webhook.Update)
	checkOverlap := validation.NewCallback(overlapCheck{d.Ebb}.admit, webhook.Create, webhook.Update)
	callbacks := map[schema.GroupVersionKind]validation.Callback{
		v1.SchemeGroupVersion.WithKind("Service"):       checkPod,
		v1.SchemeGroupVersion.WithKind("Configuration"): checkPod,

		poolv1alpha1.SchemeGroupVersion.WithKind("CapacityPool"): checkOverlap,
	}
	idle := informers.NewSharedInformerFactory(d.Kube, 0)
	ctx = context.WithValue(ctx, kubeclient.Key{}, d.Kube)
	ctx = context.WithValue(ctx, secret.Key{}, idle.Core().V1().Secrets())
	ctx = context.WithValue(ctx, mutatingwebhookconfiguration.Key{}, idle.Admissionregistration().V1().MutatingWebhookConfigurations())
	ctx = context.WithValue(ctx, validatingwebhookconfiguration.Key{}, idle.Admissionregistration().V1().ValidatingWebhookConfigurations())
	ctx = webhook.WithOptions(ctx, webhook.Options{})
	// Below this level the library logs whole requests, users' variables included.
	ctx = logging.WithLogger(ctx, d.Logger.WithOptions(zap.IncreaseLevel(zap.ErrorLevel)))

	withSettings := func(ctx context.Context) context.Context { return settings.ToContext(ctx, d.Settings.Load()) }
	defaults := defaulting.NewAdmissionController(ctx, defaultingWebhook, "/defaulting", kinds, withSettings, false).Reconciler
	return ctx, []any{
		asWritten{AdmissionController: defaults.(webhook.AdmissionController)},
		validation.NewAdmissionController(ctx, validationWebhook, "/resource-validation", kinds, withSettings, false, callbacks).Reconciler,
		configMaps{},
	}
}
