package v1alpha1

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
)

// The bounds of a spec.
const (
	maxDevices  = 1_000_000
	maxWeight   = 1000
	maxShares   = 1000
	maxDuration = 30 * 24 * time.Hour
)

// SetDefaults implements apis.Defaultable.
func (p *CapacityPool) SetDefaults(context.Context) {
	p.Spec.KeepWarm = cmp.Or(p.Spec.KeepWarm, "1h")
	p.Spec.MinResidency = cmp.Or(p.Spec.MinResidency, "30s")
	p.Spec.MaxWait = cmp.Or(p.Spec.MaxWait, "2m")
}

// Validate implements apis.Validatable. It cannot see other pools; CheckOverlap does.
func (p *CapacityPool) Validate(context.Context) *apis.FieldError {
	s := &p.Spec
	errs := s.validateDevices().Also(
		validateCount("capacity", s.Capacity, 0, maxDevices),
		s.KeepWarm.validate("keepWarm"), s.MinResidency.validate("minResidency"), s.MaxWait.validate("maxWait"),
		s.validateShares())
	for key, value := range s.NodeSelector {
		path := "nodeSelector[" + key + "]"
		errs = errs.Also(admit.Malformed(path, key, validation.IsQualifiedName(key)), admit.Malformed(path, value, validation.IsValidLabelValue(value)))
	}
	return errs.ViaField("spec")
}

// IsExtendedResource tells a device that a node advertises from cpu, memory and Kubernetes' other own resources.
func IsExtendedResource(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

func (s *CapacityPoolSpec) validateDevices() *apis.FieldError {
	switch {
	case s.Resource == "" && s.DeviceClass == "":
		return admit.Refuse("resource", "set resource, such as nvidia.com/gpu, or deviceClass for claimed devices", "the pool names no devices")
	case s.Resource != "" && s.DeviceClass != "":
		return admit.Refuse("deviceClass", "remove one of them, or make two pools", "resource and deviceClass are both set")
	case s.DeviceClass != "":
		return admit.Malformed("deviceClass", s.DeviceClass, validation.IsDNS1123Subdomain(s.DeviceClass))
	case !IsExtendedResource(s.Resource):
		return admit.Refuse("resource", "name it as the containers' limits do, with its domain, such as nvidia.com/gpu", "%q is not an extended resource", s.Resource)
	default:
		return admit.Malformed("resource", string(s.Resource), validation.IsQualifiedName(string(s.Resource)))
	}
}

func (d Duration) validate(path string) *apis.FieldError {
	value, err := time.ParseDuration(string(d))
	if d == "" || err == nil && value >= 0 && value <= maxDuration {
		return nil
	}
	return admit.Refuse(path, fmt.Sprintf("use a duration from 0s to %.0fh, such as 90s, 5m or 24h", maxDuration.Hours()), "invalid value %q", d)
}

func validateCount(path string, n *int32, least, most int32) *apis.FieldError {
	if n == nil || *n >= least && *n <= most {
		return nil
	}
	return admit.Refuse(path, fmt.Sprintf("use a whole number from %d to %d, or leave it out", least, most), "invalid value %d", *n)
}

func (s *CapacityPoolSpec) validateShares() (errs *apis.FieldError) {
	if len(s.Shares) > maxShares {
		return admit.Refuse("shares", fmt.Sprintf("list at most %d; a namespace that is left out has a weight of 1", maxShares), "there are %d shares", len(s.Shares))
	}
	seen := sets.New[string]()
	for i, share := range s.Shares {
		faults := share.validate()
		if seen.Has(share.Namespace) {
			faults = faults.Also(admit.Refuse("namespace", "give each namespace one share", "%q is listed twice", share.Namespace))
		}
		seen.Insert(share.Namespace)
		errs = errs.Also(faults.ViaFieldIndex("shares", i))
	}
	if s.Capacity != nil && s.Guaranteed() > int64(max(*s.Capacity, 0)) {
		errs = errs.Also(admit.Refuse("shares", "lower the guarantees, or raise spec.capacity",
			"the guarantees add up to %d, and the capacity is %d", s.Guaranteed(), *s.Capacity))
	}
	return errs
}

func (s Share) validate() *apis.FieldError {
	errs := admit.Malformed("namespace", s.Namespace, validation.IsDNS1123Label(s.Namespace)).Also(
		validateCount("guarantee", &s.Guarantee, 0, maxDevices), validateCount("limit", s.Limit, 0, maxDevices), validateCount("weight", s.Weight, 1, maxWeight))
	if errs == nil && s.Limit != nil && s.Guarantee > *s.Limit {
		return admit.Refuse("guarantee", "lower the guarantee, or raise the limit", "the guarantee of %d is above the limit of %d", s.Guarantee, *s.Limit)
	}
	return errs
}

// CheckOverlap refuses p if it could count the same devices as one of the others. Two pools
// of one kind of device are apart only if their selectors give one label different values.
func (p *CapacityPool) CheckOverlap(others []*CapacityPool) *apis.FieldError {
	for _, other := range others {
		if other.Name != p.Name && p.Spec.overlaps(&other.Spec) {
			return admit.Refuse("spec.nodeSelector", "use that pool, or give both pools a nodeSelector with different values for the same label",
				"CapacityPool %q has %s on nodes that this pool could select too", other.Name, p.Spec.Devices())
		}
	}
	return nil
}

func (s *CapacityPoolSpec) overlaps(other *CapacityPoolSpec) bool {
	for key, value := range s.NodeSelector {
		if theirs, selects := other.NodeSelector[key]; selects && theirs != value {
			return false
		}
	}
	return s.Resource == other.Resource && s.DeviceClass == other.DeviceClass
}
