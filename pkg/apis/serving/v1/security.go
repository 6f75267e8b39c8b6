package v1

import (
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
	"github.com/ebb-serving/ebb/pkg/settings"
)

const bindLowPorts corev1.Capability = "NET_BIND_SERVICE"

const firstUnprivileged = 1024

// harden fills in what secure-pod-defaults asks for.
func (s *RevisionSpec) harden(level settings.PodHardening) {
	if level != settings.HardeningOff {
		s.eachContainer(func(_ string, c *corev1.Container, _ role) { c.SecurityContext = hardened(c, s.SecurityContext, level) })
	}
}

func hardened(c *corev1.Container, podContext *corev1.PodSecurityContext, level settings.PodHardening) *corev1.SecurityContext {
	sc, pod := ptr.Deref(c.SecurityContext, corev1.SecurityContext{}), ptr.Deref(podContext, corev1.PodSecurityContext{})
	fill(&sc.AllowPrivilegeEscalation, false)
	if pod.SeccompProfile == nil {
		fill(&sc.SeccompProfile, corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	}
	capabilities := corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	if slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort > 0 && p.ContainerPort < firstUnprivileged }) {
		capabilities.Add = []corev1.Capability{bindLowPorts}
	}
	fill(&sc.Capabilities, capabilities)
	if level == settings.HardeningFull && pod.RunAsNonRoot == nil {
		fill(&sc.RunAsNonRoot, true)
	}
	return &sc
}

func validateSecurity(s *RevisionSpec, cfg *settings.Snapshot) (errs *apis.FieldError) {
	if s.SecurityContext != nil {
		errs = validatePodSecurity(*s.SecurityContext, cfg)
	}
	var lax []string
	s.eachContainer(func(path string, c *corev1.Container, _ role) {
		if c.SecurityContext != nil {
			errs = errs.Also(validateContainerSecurity(c.SecurityContext, cfg).ViaField(path, "securityContext"))
		}
		if !equality.Semantic.DeepEqual(c.SecurityContext, hardened(c, s.SecurityContext, settings.HardeningFull)) {
			lax = append(lax, path+".securityContext")
		}
	})
	if len(lax) > 0 && cfg.PodHardening == settings.HardeningOff {
		errs = errs.Also(admit.Warn("Kubernetes' defaults are lax; set allowPrivilegeEscalation, capabilities, runAsNonRoot "+
			"and seccompProfile, or secure-pod-defaults in config-features", lax...))
	}
	return errs
}

func validatePodSecurity(sc corev1.PodSecurityContext, cfg *settings.Snapshot) *apis.FieldError {
	faults := validateID("runAsUser", sc.RunAsUser).Also(validateID("runAsGroup", sc.RunAsGroup), validateID("fsGroup", sc.FSGroup))
	for i, group := range sc.SupplementalGroups {
		faults = faults.Also(validateID(fmt.Sprintf("supplementalGroups[%d]", i), &group))
	}
	// Whoever has defaults imposed may choose between these two profiles.
	if p := sc.SeccompProfile; p != nil && cfg.PodHardening != settings.HardeningOff &&
		(p.Type == corev1.SeccompProfileTypeRuntimeDefault || p.Type == corev1.SeccompProfileTypeUnconfined) {
		sc.SeccompProfile = nil
	}
	used := !equality.Semantic.DeepEqual(sc, corev1.PodSecurityContext{})
	return faults.ViaField("securityContext").Also(validateGates(cfg.Features, gate{"securityContext", used, settings.PodSecurityContext}))
}

func validateContainerSecurity(sc *corev1.SecurityContext, cfg *settings.Snapshot) *apis.FieldError {
	adds := sc.Capabilities != nil && slices.ContainsFunc(sc.Capabilities.Add, func(c corev1.Capability) bool {
		return c != bindLowPorts || cfg.PodHardening == settings.HardeningOff
	})
	errs := validateID("runAsUser", sc.RunAsUser).Also(validateID("runAsGroup", sc.RunAsGroup),
		validateGates(cfg.Features, gate{"capabilities.add", adds, settings.AddCapabilities}))
	if ptr.Deref(sc.Privileged, false) {
		errs = errs.Also(admit.Refuse("privileged", "remove it", "a container cannot be privileged"))
	}
	return errs
}

func validateID(path string, id *int64) *apis.FieldError {
	return outside(path, ptr.Deref(id, 0), 0, math.MaxInt32)
}
