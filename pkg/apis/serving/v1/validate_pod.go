package v1

import (
	"fmt"
	"math"
	"slices"

	imagename "github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"knative.dev/networking/pkg/apis/networking"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// Pod fields that no feature can enable are absent from the CRD schemas, so the
// API server has pruned them before anything here runs.

// gate is a field that needs a feature.
type gate struct {
	path    string
	used    bool
	feature settings.Feature
}

func validateGates(on settings.Features, gates ...gate) (errs *apis.FieldError) {
	for _, g := range gates {
		if g.used && !on[g.feature] {
			errs = errs.Also(admit.Refuse(g.path, fmt.Sprintf("remove it, or set %s to Enabled in config-features", g.feature), "the field is not enabled"))
		}
	}
	return errs
}

func validatePod(s *RevisionSpec, on settings.Features) *apis.FieldError {
	errs := validateGates(on,
		gate{"affinity", s.Affinity != nil, settings.Affinity},
		gate{"topologySpreadConstraints", len(s.TopologySpreadConstraints) > 0, settings.TopologySpread},
		gate{"nodeSelector", len(s.NodeSelector) > 0, settings.NodeSelector},
		gate{"tolerations", len(s.Tolerations) > 0, settings.Tolerations},
		gate{"priorityClassName", s.PriorityClassName != "", settings.PriorityClassName},
		gate{"schedulerName", s.SchedulerName != "", settings.SchedulerName},
		gate{"runtimeClassName", s.RuntimeClassName != nil, settings.RuntimeClassName},
		gate{"hostAliases", len(s.HostAliases) > 0, settings.HostAliases},
		gate{"dnsPolicy", s.DNSPolicy != "", settings.DNSPolicy},
		gate{"dnsConfig", s.DNSConfig != nil, settings.DNSConfig},
		gate{"shareProcessNamespace", s.ShareProcessNamespace != nil, settings.ShareProcessNamespace},
		gate{"hostIPC", s.HostIPC, settings.HostIPC},
		gate{"hostPID", s.HostPID, settings.HostPID},
		gate{"hostNetwork", s.HostNetwork, settings.HostNetwork},
		gate{"initContainers", len(s.InitContainers) > 0, settings.InitContainers},
		gate{"containers[1]", len(s.Containers) > 1, settings.MultiContainer},
	).Also(validateContainers(s, on), validatePorts(s.Containers), validateVolumes(s, on), validateDevices(s, on))

	if s.ServiceAccountName != "" {
		errs = errs.Also(admit.Malformed("serviceAccountName", s.ServiceAccountName, validation.IsDNS1123Subdomain(s.ServiceAccountName)))
	}
	if ptr.Deref(s.AutomountServiceAccountToken, false) {
		errs = errs.Also(admit.Refuse("automountServiceAccountToken", "remove it; the service account then decides", "only false can be set"))
	}
	return errs
}

// role is what a container is for.
type role int

const (
	servingRole role = iota
	helperRole
	initRole
)

// eachContainer visits the containers and then the init containers, each with its path and its role.
func (s *RevisionSpec) eachContainer(visit func(path string, c *corev1.Container, r role)) {
	serving := s.ServingContainer()
	for i := range s.Containers {
		c, r := &s.Containers[i], helperRole
		if c == serving {
			r = servingRole
		}
		visit(fmt.Sprintf("containers[%d]", i), c, r)
	}
	for i := range s.InitContainers {
		visit(fmt.Sprintf("initContainers[%d]", i), &s.InitContainers[i], initRole)
	}
}

func validateContainers(s *RevisionSpec, on settings.Features) (errs *apis.FieldError) {
	if len(s.Containers) == 0 {
		return admit.Refuse("containers", "add a container, and set image to what it should run", "missing field(s)")
	}
	taken := sets.New(names.SidecarContainer)
	s.eachContainer(func(path string, c *corev1.Container, r role) {
		faults := validateContainer(c, r, on).Also(validateProbes(c, r, on), validateMounts(c, s.Volumes, on))
		if taken.Has(c.Name) {
			faults = faults.Also(admit.Refuse("name", "choose another name", "the name %q is taken", c.Name))
		}
		taken.Insert(c.Name)
		errs = errs.Also(faults.ViaField(path))
	})
	return errs
}

func validateContainer(c *corev1.Container, r role, on settings.Features) *apis.FieldError {
	const imageRemedy = "set image to the container image to run, such as registry.example.com/team/app:1.0"
	errs := admit.Malformed("name", c.Name, validation.IsDNS1123Label(c.Name))
	if c.Image == "" {
		errs = errs.Also(admit.Refuse("image", imageRemedy, "missing field(s)"))
	} else if _, err := imagename.ParseReference(c.Image); err != nil {
		errs = errs.Also(admit.Refuse("image", imageRemedy, "%q is not an image reference", c.Image))
	}
	if p := c.TerminationMessagePolicy; p != "" && p != corev1.TerminationMessageReadFile && p != corev1.TerminationMessageFallbackToLogsOnError {
		errs = errs.Also(admit.Refuse("terminationMessagePolicy", "use File or FallbackToLogsOnError", "invalid value %q", p))
	}
	for i, env := range c.Env {
		errs = errs.Also(validateEnv(env, r, on).ViaFieldIndex("env", i))
	}
	for i, from := range c.EnvFrom {
		if (from.ConfigMapRef == nil) == (from.SecretRef == nil) {
			errs = errs.Also(apis.ErrGeneric("set exactly one", "configMapRef", "secretRef").ViaFieldIndex("envFrom", i))
		}
	}
	return errs
}

func validateEnv(env corev1.EnvVar, r role, on settings.Features) (errs *apis.FieldError) {
	switch {
	case env.Name == "":
		errs = admit.Refuse("name", "give the variable a name", "missing field(s)")
	case env.Name == "PORT" && r == servingRole:
		errs = admit.Refuse("name", "set ports[0].containerPort instead", "Ebb sets PORT")
	case slices.Contains([]string{"K_SERVICE", "K_CONFIGURATION", "K_REVISION"}, env.Name):
		errs = admit.Refuse("name", "choose another name", "Ebb sets %s", env.Name)
	}
	if from := env.ValueFrom; from != nil {
		errs = errs.Also(validateGates(on,
			gate{"valueFrom.fieldRef", from.FieldRef != nil, settings.FieldRef},
			gate{"valueFrom.resourceFieldRef", from.ResourceFieldRef != nil, settings.FieldRef}))
	}
	return errs
}

var sidecarPorts = []int32{
	names.ProfilingPort, names.HTTP1Port, names.H2CPort, names.SidecarAdminPort, names.SidecarLoadPort, names.UserMetricsPort,
}

func validatePorts(containers []corev1.Container) (errs *apis.FieldError) {
	declared := 0
	for i := range containers {
		for j, port := range containers[i].Ports {
			faults := outside("containerPort", int64(port.ContainerPort), 0, math.MaxUint16)
			declared++
			if declared > 1 {
				faults = faults.Also(admit.Refuse(apis.CurrentField, "keep only the port that takes requests", "more than one port is declared"))
			}
			if slices.Contains(sidecarPorts, port.ContainerPort) {
				faults = faults.Also(admit.Refuse("containerPort", fmt.Sprintf("use a port other than %v", sidecarPorts), "port %d belongs to the sidecar", port.ContainerPort))
			}
			if p := networking.ProtocolType(port.Name); p != "" && p != networking.ProtocolHTTP1 && p != networking.ProtocolH2C {
				faults = faults.Also(admit.Refuse("name", "use http1 or h2c, or leave the name out", "invalid value %q", port.Name))
			}
			if port.Protocol != "" && port.Protocol != corev1.ProtocolTCP {
				faults = faults.Also(admit.Refuse("protocol", "use TCP", "invalid value %q", port.Protocol))
			}
			errs = errs.Also(faults.ViaFieldIndex("ports", j).ViaFieldIndex("containers", i))
		}
	}
	if declared == 0 && len(containers) > 1 {
		errs = admit.Refuse("containers[*].ports", "declare a port on the container that takes requests", "missing field(s)")
	}
	return errs
}
