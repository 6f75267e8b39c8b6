package v1

import (
	"cmp"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
	"github.com/ebb-serving/ebb/pkg/settings"
)

func validateProbes(c *corev1.Container, r role, on settings.Features) (errs *apis.FieldError) {
	for path, p := range map[string]*corev1.Probe{
		"readinessProbe": c.ReadinessProbe, "livenessProbe": c.LivenessProbe, "startupProbe": c.StartupProbe,
	} {
		switch {
		case p == nil:
		case r == initRole:
			errs = errs.Also(admit.Refuse(path, "remove it", "an init container cannot have a probe"))
		default:
			errs = errs.Also(validateGates(on, gate{path, r == helperRole, settings.MultiContainerProbing}),
				validateHandler(p.ProbeHandler, c, r).ViaField(path))
		}
	}
	if c.ReadinessProbe != nil && r != initRole {
		errs = errs.Also(validateReadinessTiming(c.ReadinessProbe).ViaField("readinessProbe"))
	}
	if port := ProbePort(c.LivenessProbe); r == servingRole && !on[settings.MultiContainerProbing] &&
		port != nil && port.IntVal != 0 && port.IntVal != servingPort(c) {
		errs = errs.Also(admit.Warn(fmt.Sprintf("port %d is probed, not %d; remove the port, or set %s to Enabled in config-features",
			servingPort(c), port.IntVal, settings.MultiContainerProbing), "livenessProbe"))
	}
	return errs
}

// ProbePort returns the port of an HTTP or TCP probe, and otherwise nil.
func ProbePort(p *corev1.Probe) *intstr.IntOrString {
	switch {
	case p == nil:
	case p.HTTPGet != nil:
		return &p.HTTPGet.Port
	case p.TCPSocket != nil:
		return &p.TCPSocket.Port
	}
	return nil
}

func validateHandler(h corev1.ProbeHandler, c *corev1.Container, r role) *apis.FieldError {
	switch {
	case count(h.HTTPGet != nil, h.TCPSocket != nil, h.Exec != nil, h.GRPC != nil) != 1:
		return apis.ErrGeneric("set exactly one", "httpGet", "tcpSocket", "exec", "grpc")
	case h.HTTPGet != nil:
		return validateProbePort(h.HTTPGet.Port, c, r).ViaField("httpGet")
	case h.TCPSocket != nil:
		return validateProbePort(h.TCPSocket.Port, c, r).ViaField("tcpSocket")
	case h.GRPC != nil:
		return validateProbePort(intstr.FromInt32(h.GRPC.Port), c, r).ViaField("grpc")
	}
	return nil
}

func validateProbePort(port intstr.IntOrString, c *corev1.Container, r role) *apis.FieldError {
	if r != servingRole && port.IntVal == 0 {
		return admit.Refuse("port", "give the number of the port to probe", "missing field(s)")
	}
	if port.Type == intstr.Int {
		return outside("port", int64(port.IntVal), 0, math.MaxUint16)
	}
	declared := "http"
	if len(c.Ports) > 0 {
		declared = cmp.Or(c.Ports[0].Name, declared)
	}
	if port.StrVal != declared {
		return admit.Refuse("port", "use a number or "+declared+", or leave the port out", "no port is named %q", port.StrVal)
	}
	return nil
}

func validateReadinessTiming(p *corev1.Probe) *apis.FieldError {
	errs := outside("periodSeconds", int64(p.PeriodSeconds), 0, math.MaxInt32).Also(
		outside("initialDelaySeconds", int64(p.InitialDelaySeconds), 0, math.MaxInt32),
		outside("successThreshold", int64(p.SuccessThreshold), 1, math.MaxInt32))
	for path, value := range map[string]int32{"failureThreshold": p.FailureThreshold, "timeoutSeconds": p.TimeoutSeconds} {
		if p.PeriodSeconds != 0 {
			errs = errs.Also(outside(path, int64(value), 1, math.MaxInt32))
		} else if value != 0 {
			errs = errs.Also(admit.Refuse(path, "remove it, or set periodSeconds", "the field has no meaning while periodSeconds is 0"))
		}
	}
	return errs
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
