// Package prerequisite says what a pod needs of its namespace: the objects that it
// names, and room in the quotas. It does no I/O and reads no clock.
package prerequisite

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Kind is that of an object which a pod can name.
type Kind string

// The kinds. A service account, a RuntimeClass and a PriorityClass are not among
// them, since admission looks those up itself.
const (
	Secret        Kind = "Secret"
	ConfigMap     Kind = "ConfigMap"
	VolumeClaim   Kind = "PersistentVolumeClaim"
	StorageClass  Kind = "StorageClass"
	CSIDriver     Kind = "CSIDriver"
	DeviceClaim   Kind = "ResourceClaim"
	ClaimTemplate Kind = "ResourceClaimTemplate"
	DeviceClass   Kind = "DeviceClass"
)

// An Object is in the pod's namespace, unless its kind has none.
type Object struct {
	Kind Kind
	Name string
}

func (o Object) String() string { return fmt.Sprintf("%s %q", o.Kind, o.Name) }

// A Reference is a pod's need of an object.
type Reference struct {
	Object
	// Key is empty if the object need only exist.
	Key string
	// AsText says that the key is for a variable, which a ConfigMap's binaryData cannot fill.
	AsText bool
	// User is the part of the pod that has the need.
	User string
}

// secretsStoreDrivers opens the names of the Secrets Store CSI driver and its
// managed variants, which make Secrets only once a pod has mounted their volume.
const secretsStoreDrivers = "secrets-store"

// References returns those without which a pod cannot start, in the order of its
// spec. It leaves out pull secrets, since the kubelet tries without one that is missing.
func References(spec *corev1.PodSpec) []Reference {
	var all references
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		all.addContainer(&c)
	}
	for i := range spec.Volumes {
		all.addVolume(&spec.Volumes[i])
	}
	if slices.ContainsFunc(spec.Volumes, syncsSecrets) {
		all = slices.DeleteFunc(all, func(r Reference) bool { return r.Kind == Secret })
	}
	for _, v := range spec.Volumes {
		if v.CSI != nil && v.CSI.NodePublishSecretRef != nil {
			all.add(Reference{Object: Object{Secret, v.CSI.NodePublishSecretRef.Name}, User: fmt.Sprintf("the driver of volume %q", v.Name)}, nil)
		}
	}
	for _, claim := range spec.ResourceClaims {
		user := fmt.Sprintf("entry %q of resourceClaims", claim.Name)
		if claim.ResourceClaimName != nil {
			all.add(Reference{Object: Object{DeviceClaim, *claim.ResourceClaimName}, User: user}, nil)
		}
		if claim.ResourceClaimTemplateName != nil {
			all.add(Reference{Object: Object{ClaimTemplate, *claim.ResourceClaimTemplateName}, User: user}, nil)
		}
	}
	return all
}

// Kept returns the references of an admitted pod to objects that its template names
// too. What a webhook has added may be made only for a pod that is no dry run.
func Kept(template, admitted *corev1.PodSpec) []Reference {
	named := map[Object]bool{}
	for _, r := range References(template) {
		named[r.Object] = true
	}
	return slices.DeleteFunc(References(admitted), func(r Reference) bool { return !named[r.Object] })
}

func syncsSecrets(v corev1.Volume) bool {
	return v.CSI != nil && strings.HasPrefix(v.CSI.Driver, secretsStoreDrivers)
}

type references []Reference

func (all *references) add(r Reference, optional *bool) {
	if !ptr.Deref(optional, false) {
		*all = append(*all, r)
	}
}

func (all *references) addContainer(c *corev1.Container) {
	for _, from := range c.EnvFrom {
		user := fmt.Sprintf("envFrom of container %q", c.Name)
		if ref := from.SecretRef; ref != nil {
			all.add(Reference{Object: Object{Secret, ref.Name}, User: user}, ref.Optional)
		}
		if ref := from.ConfigMapRef; ref != nil {
			all.add(Reference{Object: Object{ConfigMap, ref.Name}, User: user}, ref.Optional)
		}
	}
	for _, env := range c.Env {
		from, user := ptr.Deref(env.ValueFrom, corev1.EnvVarSource{}), fmt.Sprintf("env %s of container %q", env.Name, c.Name)
		if ref := from.SecretKeyRef; ref != nil {
			all.add(Reference{Object: Object{Secret, ref.Name}, Key: ref.Key, AsText: true, User: user}, ref.Optional)
		}
		if ref := from.ConfigMapKeyRef; ref != nil {
			all.add(Reference{Object: Object{ConfigMap, ref.Name}, Key: ref.Key, AsText: true, User: user}, ref.Optional)
		}
	}
}

func (all *references) addVolume(v *corev1.Volume) {
	user := fmt.Sprintf("volume %q", v.Name)
	mount := func(o Object, items []corev1.KeyToPath, optional *bool) {
		all.add(Reference{Object: o, User: user}, optional)
		for _, item := range items {
			all.add(Reference{Object: o, Key: item.Key, User: user}, optional)
		}
	}
	switch {
	case v.Secret != nil:
		mount(Object{Secret, v.Secret.SecretName}, v.Secret.Items, v.Secret.Optional)
	case v.ConfigMap != nil:
		mount(Object{ConfigMap, v.ConfigMap.Name}, v.ConfigMap.Items, v.ConfigMap.Optional)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if s := source.Secret; s != nil {
				mount(Object{Secret, s.Name}, s.Items, s.Optional)
			}
			if s := source.ConfigMap; s != nil {
				mount(Object{ConfigMap, s.Name}, s.Items, s.Optional)
			}
		}
	case v.PersistentVolumeClaim != nil:
		mount(Object{VolumeClaim, v.PersistentVolumeClaim.ClaimName}, nil, nil)
	case v.CSI != nil:
		mount(Object{CSIDriver, v.CSI.Driver}, nil, nil)
	case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
		if class := ptr.Deref(v.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName, ""); class != "" {
			mount(Object{StorageClass, class}, nil, nil)
		}
	}
}
