package v1

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// validateDevices checks how a pod asks for devices: by claims, or by extended resources.
func validateDevices(s *RevisionSpec, on settings.Features) *apis.FieldError {
	errs := validateGates(on, gate{"resourceClaims", len(s.ResourceClaims) > 0, settings.ResourceClaims}).Also(warnOfBlindProbe(s))
	used := sets.New[string]()
	s.eachContainer(func(path string, c *corev1.Container, _ role) {
		for i, claim := range c.Resources.Claims {
			used.Insert(claim.Name)
			errs = errs.Also(validateClaimUse(claim, c.Resources.Claims[:i], s.ResourceClaims).ViaFieldIndex("claims", i).ViaField(path, "resources"))
		}
	})
	for i, claim := range s.ResourceClaims {
		faults := validateClaim(claim, s.ResourceClaims[:i])
		// A driver may serve the whole pod, as one for network interfaces does, so this is no error.
		if faults == nil && !used.Has(claim.Name) {
			faults = admit.Warn(fmt.Sprintf("no container uses the claim %q, so none gets its devices; name it in a container's resources.claims", claim.Name),
				apis.CurrentField)
		}
		errs = errs.Also(faults.ViaFieldIndex("resourceClaims", i))
	}
	return errs
}

func hasClaim(claims []corev1.PodResourceClaim, name string) bool {
	return slices.ContainsFunc(claims, func(c corev1.PodResourceClaim) bool { return c.Name == name })
}

func validateClaim(claim corev1.PodResourceClaim, earlier []corev1.PodResourceClaim) (errs *apis.FieldError) {
	switch {
	case claim.Name == "":
		errs = admit.Refuse("name", "give the claim a name, by which containers use it", "missing field(s)")
	case hasClaim(earlier, claim.Name):
		errs = admit.Refuse("name", "choose another name", "the name %q is taken", claim.Name)
	default:
		errs = admit.Malformed("name", claim.Name, validation.IsDNS1123Label(claim.Name))
	}
	switch shared, template := claim.ResourceClaimName, claim.ResourceClaimTemplateName; {
	case (shared == nil) == (template == nil):
		return errs.Also(&apis.FieldError{
			Message: "set exactly one", Paths: []string{"resourceClaimName", "resourceClaimTemplateName"},
			Details: "name a ResourceClaimTemplate to give each pod devices of its own, or a ResourceClaim for all pods to share",
		})
	case shared != nil:
		return errs.Also(admit.Malformed("resourceClaimName", *shared, validation.IsDNS1123Subdomain(*shared)))
	default:
		return errs.Also(admit.Malformed("resourceClaimTemplateName", *template, validation.IsDNS1123Subdomain(*template)))
	}
}

// validateClaimUse checks an entry of a container's resources.claims. One without a request stands for all of the claim's.
func validateClaimUse(use corev1.ResourceClaim, earlier []corev1.ResourceClaim, claims []corev1.PodResourceClaim) *apis.FieldError {
	overlaps := func(other corev1.ResourceClaim) bool {
		return other.Name == use.Name && (other.Request == use.Request || other.Request == "" || use.Request == "")
	}
	switch {
	case !hasClaim(claims, use.Name):
		return admit.Refuse("name", "add it to resourceClaims, beside containers, with a resourceClaimTemplateName or a resourceClaimName",
			"no entry of resourceClaims is named %q", use.Name)
	case slices.ContainsFunc(earlier, overlaps):
		return admit.Refuse(apis.CurrentField, "list the claim once, or once for each request", "the claim %q is used twice", use.Name)
	case use.Request != "":
		return admit.Malformed("request", use.Request, validation.IsDNS1123Label(use.Request))
	}
	return nil
}

// warnOfBlindProbe is for model servers, which listen before they have loaded and
// answer with errors until then. Only a TCP probe cannot tell.
func warnOfBlindProbe(s *RevisionSpec) *apis.FieldError {
	if !s.asksForDevice() || len(s.Containers) == 0 {
		return nil
	}
	// The pod is ready only once all of its containers are, so a server behind a proxy may have the probe.
	var path string
	told := false
	s.eachContainer(func(at string, c *corev1.Container, r role) {
		if r == servingRole {
			path = at
		}
		if r == servingRole || usesDevice(c) {
			told = told || asksApplication(c.ReadinessProbe) || asksApplication(c.StartupProbe)
		}
	})
	if told {
		return nil
	}
	return admit.Warn("the revision asks for a device, but gets requests as soon as its port is open, which may be before its model has loaded; "+
		"set httpGet.path to a path that succeeds only then, such as /health", path+".readinessProbe")
}

func asksApplication(p *corev1.Probe) bool {
	return p != nil && (p.HTTPGet != nil || p.GRPC != nil || p.Exec != nil)
}

// asksForDevice leaves out init containers, which have ended before the server starts.
func (s *RevisionSpec) asksForDevice() bool {
	return len(s.ResourceClaims) > 0 || slices.ContainsFunc(s.Containers, func(c corev1.Container) bool { return usesDevice(&c) })
}

func usesDevice(c *corev1.Container) bool {
	for _, list := range []corev1.ResourceList{c.Resources.Limits, c.Resources.Requests} {
		for name, amount := range list {
			if isExtended(name) && !amount.IsZero() {
				return true
			}
		}
	}
	return len(c.Resources.Claims) > 0
}

// isExtended reports whether a resource has a domain other than Kubernetes' own, or stands for a DeviceClass.
func isExtended(name corev1.ResourceName) bool {
	domain, _, qualified := strings.Cut(string(name), "/")
	return qualified && (!strings.HasSuffix(domain, "kubernetes.io") || domain == "deviceclass.resource.kubernetes.io")
}
