package v1

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// SetDefaults implements apis.Defaultable.
func (s *Service) SetDefaults(ctx context.Context) {
	if !admit.Active(ctx) {
		return
	}
	old, updating := admit.Baseline[Service](ctx)
	s.Spec.Template.setDefaults(ctx, s.ObjectMeta, &old.Spec.Template, updating)
	if len(s.Spec.Traffic) == 0 {
		s.Spec.Traffic = []TrafficTarget{{Percent: new(int64(100))}}
	}
	s.Spec.setDefaults()
	admit.RecordUser(ctx, &s.ObjectMeta, old.ObjectMeta, !equality.Semantic.DeepEqual(old.Spec, s.Spec))
}

// SetDefaults implements apis.Defaultable. A Service's Configuration is left as
// the Service wrote it.
func (c *Configuration) SetDefaults(ctx context.Context) {
	if !admit.Active(ctx) || ownedBy(c, "Service") {
		return
	}
	old, updating := admit.Baseline[Configuration](ctx)
	c.Spec.Template.setDefaults(ctx, c.ObjectMeta, &old.Spec.Template, updating)
	if !inheritsUsers(c) {
		admit.RecordUser(ctx, &c.ObjectMeta, old.ObjectMeta, !equality.Semantic.DeepEqual(old.Spec, c.Spec))
	}
}

// SetDefaults implements apis.Defaultable.
func (r *Route) SetDefaults(ctx context.Context) {
	if !admit.Active(ctx) {
		return
	}
	old, _ := admit.Baseline[Route](ctx)
	r.Spec.setDefaults()
	if !inheritsUsers(r) {
		admit.RecordUser(ctx, &r.ObjectMeta, old.ObjectMeta, !equality.Semantic.DeepEqual(old.Spec, r.Spec))
	}
}

// SetDefaults implements apis.Defaultable. A Configuration's Revision is left as
// its template has it.
func (r *Revision) SetDefaults(ctx context.Context) {
	if apis.IsInCreate(ctx) && !ownedBy(r, "Configuration") {
		cfg := settings.FromContext(ctx)
		r.Spec.setDefaults(cfg, r.ObjectMeta, cfg.Defaults.EnableServiceLinks)
	}
}

// inheritsUsers reports whether a Configuration or Route has its creator and last
// modifier from an owner. A Service never has, though KServe or an operator own it.
func inheritsUsers(o metav1.Object) bool { return len(o.GetOwnerReferences()) > 0 }

func ownedBy(o metav1.Object, kind string) bool {
	owner := metav1.GetControllerOfNoCopy(o)
	return owner != nil && owner.Kind == kind && owner.APIVersion == SchemeGroupVersion.String()
}

func (s *RouteSpec) setDefaults() {
	for i := range s.Traffic {
		t := &s.Traffic[i]
		fill(&t.LatestRevision, t.RevisionName == "")
		fill(&t.Percent, 0)
	}
}

// setDefaults leaves an unchanged template alone, so that newer settings and an
// edit elsewhere in the object do not add up to a new revision.
func (t *RevisionTemplateSpec) setDefaults(ctx context.Context, parent metav1.ObjectMeta, old *RevisionTemplateSpec, updating bool) {
	if updating && equality.Semantic.DeepEqual(t.Spec, old.Spec) {
		return
	}
	cfg := settings.FromContext(ctx)
	serviceLinks := cfg.Defaults.EnableServiceLinks
	if updating {
		serviceLinks = old.Spec.EnableServiceLinks
	}
	t.Spec.setDefaults(cfg, parent, serviceLinks)
}

func (s *RevisionSpec) setDefaults(cfg *settings.Snapshot, parent metav1.ObjectMeta, serviceLinks *bool) {
	d := cfg.Defaults
	if s.TimeoutSeconds == nil || *s.TimeoutSeconds == 0 {
		s.TimeoutSeconds = new(int64(d.Timeout / time.Second))
	}
	shorterTimeout := func(field **int64, configured time.Duration) {
		if seconds := int64(configured / time.Second); seconds > 0 && seconds < *s.TimeoutSeconds {
			fill(field, seconds)
		}
	}
	shorterTimeout(&s.ResponseStartTimeoutSeconds, d.ResponseStartTimeout)
	shorterTimeout(&s.IdleTimeoutSeconds, d.IdleTimeout)
	fill(&s.ContainerConcurrency, d.ContainerConcurrency)
	if serviceLinks != nil {
		fill(&s.EnableServiceLinks, *serviceLinks)
	}

	taken := sets.New[string]()
	s.eachContainer(func(_ string, c *corev1.Container, _ role) { taken.Insert(c.Name) })
	nameContainers(s.Containers, d.ContainerName, parent, taken)
	nameContainers(s.InitContainers, d.InitContainerName, parent, taken)
	s.harden(cfg.PodHardening)

	serving := s.ServingContainer()
	for i := range s.Containers {
		c := &s.Containers[i]
		fillResources(&c.Resources.Requests, d.Resources.Requests)
		fillResources(&c.Resources.Limits, d.Resources.Limits)
		fillReadiness(c, c == serving)
		for j := range c.VolumeMounts {
			if m := &c.VolumeMounts[j]; !writable(volumeNamed(s.Volumes, m.Name)) {
				m.ReadOnly = true
			}
		}
	}
}

func fill[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}

func fillResources(list *corev1.ResourceList, defaults corev1.ResourceList) {
	for name, quantity := range defaults {
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		if _, set := (*list)[name]; !set {
			(*list)[name] = quantity
		}
	}
}

func nameContainers(containers []corev1.Container, template settings.Template[metav1.ObjectMeta], parent metav1.ObjectMeta, taken sets.Set[string]) {
	base, err := template.Name(parent)
	if err != nil {
		return // Validation then asks for the names.
	}
	for i := range containers {
		c := &containers[i]
		if c.Name != "" {
			continue
		}
		if len(containers) == 1 {
			c.Name = base
		}
		for n := 0; c.Name == "" || taken.Has(c.Name); n++ {
			c.Name = fmt.Sprintf("%s-%d", base, n)
		}
		taken.Insert(c.Name)
	}
}

func fillReadiness(c *corev1.Container, serving bool) {
	if serving {
		fill(&c.ReadinessProbe, corev1.Probe{})
		if c.ReadinessProbe.ProbeHandler == (corev1.ProbeHandler{}) {
			c.ReadinessProbe.TCPSocket = &corev1.TCPSocketAction{}
		}
	}
	p := c.ReadinessProbe
	if p == nil {
		return
	}
	p.SuccessThreshold = cmp.Or(p.SuccessThreshold, 1)
	if p.PeriodSeconds != 0 {
		p.FailureThreshold = cmp.Or(p.FailureThreshold, 3)
		p.TimeoutSeconds = cmp.Or(p.TimeoutSeconds, 1)
	}
}

func volumeNamed(volumes []corev1.Volume, name string) *corev1.Volume {
	for i := range volumes {
		if volumes[i].Name == name {
			return &volumes[i]
		}
	}
	return nil
}

func writable(v *corev1.Volume) bool {
	return v != nil && (v.EmptyDir != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil)
}
