package v1

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
	"github.com/ebb-serving/ebb/pkg/settings"
)

func validateVolumes(s *RevisionSpec, on settings.Features) (errs *apis.FieldError) {
	mounted, declared := sets.New[string](), sets.New[string]()
	for _, c := range slices.Concat(s.Containers, s.InitContainers) {
		for _, m := range c.VolumeMounts {
			mounted.Insert(m.Name)
		}
	}
	for i := range s.Volumes {
		v := &s.Volumes[i]
		faults := admit.Malformed("name", v.Name, validation.IsDNS1123Label(v.Name)).Also(validateSource(&v.VolumeSource, on))
		switch {
		case declared.Has(v.Name):
			faults = faults.Also(admit.Refuse("name", "choose another name", "the name %q is taken", v.Name))
		case !mounted.Has(v.Name):
			faults = faults.Also(admit.Refuse("name", "mount it, or remove it", "no container mounts volume %q", v.Name))
		}
		declared.Insert(v.Name)
		errs = errs.Also(faults.ViaFieldIndex("volumes", i))
	}
	return errs
}

func validateSource(v *corev1.VolumeSource, on settings.Features) *apis.FieldError {
	claim := v.PersistentVolumeClaim
	gated := []gate{
		{"emptyDir", v.EmptyDir != nil, settings.EmptyDirVolumes},
		{"persistentVolumeClaim", claim != nil, settings.VolumeClaims},
		{"hostPath", v.HostPath != nil, settings.HostPathVolumes},
		{"csi", v.CSI != nil, settings.CSIVolumes},
		{"ephemeral", v.Ephemeral != nil, settings.EphemeralVolumes},
		{"image", v.Image != nil, settings.ImageVolumes},
	}
	sources := count(v.Secret != nil, v.ConfigMap != nil, v.Projected != nil)
	for _, g := range gated {
		sources += count(g.used)
	}
	if sources != 1 {
		return admit.Refuse(apis.CurrentField,
			"set exactly one of secret, configMap, projected, emptyDir, persistentVolumeClaim, hostPath, csi, ephemeral and image",
			"the volume has %d supported sources", sources)
	}
	if errs := validateGates(on, gated...); errs != nil {
		return errs
	}
	switch {
	case v.Secret != nil:
		return validateItems(v.Secret.Items).ViaField("secret")
	case v.ConfigMap != nil:
		return validateItems(v.ConfigMap.Items).ViaField("configMap")
	case v.Projected != nil:
		return validateProjections(v.Projected.Sources).ViaField("projected")
	case v.EmptyDir != nil:
		return validateEmptyDir(v.EmptyDir).ViaField("emptyDir")
	case claim != nil && !claim.ReadOnly && !on[settings.VolumeClaimWrites]:
		return admit.Refuse("persistentVolumeClaim.readOnly",
			"set it to true, or set "+string(settings.VolumeClaimWrites)+" to Enabled in config-features", "writing to a claim is not enabled")
	case v.Image != nil && v.Image.Reference == "":
		return admit.Refuse("image.reference", "name the image to mount", "missing field(s)")
	}
	return nil
}

func validateItems(items []corev1.KeyToPath) (errs *apis.FieldError) {
	for i, item := range items {
		if item.Key == "" || item.Path == "" {
			errs = errs.Also(admit.Refuse(apis.CurrentField, "set both key and path", "the item is incomplete").ViaFieldIndex("items", i))
		}
	}
	return errs
}

func validateProjections(sources []corev1.VolumeProjection) (errs *apis.FieldError) {
	for i, p := range sources {
		var faults *apis.FieldError
		switch {
		case count(p.Secret != nil, p.ConfigMap != nil, p.ServiceAccountToken != nil, p.DownwardAPI != nil) != 1:
			faults = apis.ErrGeneric("set exactly one", "secret", "configMap", "serviceAccountToken", "downwardAPI")
		case p.Secret != nil:
			faults = validateItems(p.Secret.Items).ViaField("secret")
		case p.ConfigMap != nil:
			faults = validateItems(p.ConfigMap.Items).ViaField("configMap")
		}
		errs = errs.Also(faults.ViaFieldIndex("sources", i))
	}
	return errs
}

func validateEmptyDir(dir *corev1.EmptyDirVolumeSource) (errs *apis.FieldError) {
	if dir.Medium != corev1.StorageMediumDefault && dir.Medium != corev1.StorageMediumMemory {
		errs = admit.Refuse("medium", "use Memory, or leave it out", "invalid value %q", dir.Medium)
	}
	if dir.SizeLimit != nil && dir.SizeLimit.Sign() < 0 {
		errs = errs.Also(admit.Refuse("sizeLimit", "use a size of at least 0", "invalid value %s", dir.SizeLimit))
	}
	return errs
}

func validateMounts(c *corev1.Container, volumes []corev1.Volume, on settings.Features) (errs *apis.FieldError) {
	taken := sets.New("/", "/dev", "/dev/log")
	for i, m := range c.VolumeMounts {
		faults := validateGates(on, gate{"mountPropagation", m.MountPropagation != nil, settings.MountPropagation})
		if p := m.MountPropagation; p != nil && *p != corev1.MountPropagationNone && *p != corev1.MountPropagationHostToContainer {
			faults = faults.Also(admit.Refuse("mountPropagation", "use None or HostToContainer", "invalid value %q", *p))
		}
		switch v := volumeNamed(volumes, m.Name); {
		case v == nil:
			faults = faults.Also(admit.Refuse("name", "declare it under volumes", "no volume is named %q", m.Name))
		case v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly && !m.ReadOnly:
			faults = faults.Also(admit.Refuse("readOnly", "set it to true", "the claim of volume %q is read-only", m.Name))
		}
		switch at := path.Clean(m.MountPath); {
		case !path.IsAbs(at):
			faults = faults.Also(admit.Refuse("mountPath", "use an absolute path", "invalid value %q", m.MountPath))
		case taken.Has(at):
			faults = faults.Also(admit.Refuse("mountPath", "choose another path", "%q is reserved or mounted already", at))
		default:
			taken.Insert(at)
		}
		errs = errs.Also(faults.ViaFieldIndex("volumeMounts", i))
	}
	return errs
}
