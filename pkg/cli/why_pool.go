package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/scaling"
	"github.com/ebb-serving/ebb/pkg/protocol/explain"
)

// maxHoldersAsked bounds the revisions whose idleness the autoscaler is asked about.
const maxHoldersAsked = 32

// poolWait is nil unless the revision waits in a pool's queue.
func (v revisionView) poolWait() *explain.Wait {
	if v.Decision == nil || v.Decision.Member == nil {
		return nil
	}
	return v.Decision.Member.Wait
}

// placeInPool words what the autoscaler tells a member's own namespace, which has no name from another.
func placeInPool(m *explain.Member, now time.Time) (sentences []string) {
	pods := stateCounts{}
	pods.add(m, 1)
	switch {
	case m.Wait != nil:
		sentences = append(sentences, fmt.Sprintf("it has waited %s for CapacityPool %q to give it %s", age(m.Wait.Since, now), m.Pool, counted(lackedPods(m), "pod")),
			m.Wait.Because)
	case m.Granted > m.Wanted && pods[explain.PodIdle] > 0:
		sentences = append(sentences, fmt.Sprintf("CapacityPool %q keeps %s warm, until the room is needed or keepWarm has passed", m.Pool, counted(m.Granted-m.Wanted, "pod")))
	case m.Granted == 0:
		sentences = append(sentences, fmt.Sprintf("CapacityPool %q grants it no pod until a request asks for one", m.Pool))
	default:
		sentences = append(sentences, fmt.Sprintf("it shares CapacityPool %q, which grants it %s", m.Pool, counted(m.Granted, "pod")))
	}
	if d := m.Displaced; d != nil {
		sentences = append(sentences, fmt.Sprintf("it was displaced %s ago: %s", age(d.Time, now), d.Because))
	}
	return sentences
}

// devices are of one kind. Exactly one field is set, as in a pool's spec.
type devices struct {
	Resource    corev1.ResourceName `json:"resource,omitempty"`
	DeviceClass string              `json:"deviceClass,omitempty"`
}

func (d devices) String() string { return string(d.Resource) + d.DeviceClass }

// poolAdvice is for a revision outside every pool, whose requests wait for devices.
type poolAdvice struct {
	devices

	// IdlePods hold them. OwnNamespaceOnly says that the user may not list the pods of the others.
	IdlePods         int32 `json:"idlePods"`
	OwnNamespaceOnly bool  `json:"ownNamespaceOnly"`
	// Pool names one that has these devices already. Without one there is a Manifest.
	Pool     string `json:"pool,omitempty"`
	Manifest string `json:"manifest,omitempty"`
}

// advisePool returns nil if a pool would not help, or if what would tell cannot be read.
func (c *cluster) advisePool(ctx context.Context, r revisionView) *poolAdvice {
	if d := r.Decision; r.Shortage == "" || d == nil || d.Member != nil || d.Queued == 0 {
		return nil
	}
	rev, err := c.ebb.ServingV1().Revisions(c.namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	classes := claimClasses{cluster: c, known: map[types.NamespacedName][]devices{}}
	asked := classes.devicesOf(ctx, rev.Namespace, &rev.Spec.PodSpec)
	i := slices.IndexFunc(asked, func(d devices) bool { return d.lackingIn(r.Shortage) })
	if i < 0 {
		return nil
	}
	advice := &poolAdvice{devices: asked[i]}
	pods, err := c.revisionPods(ctx, metav1.NamespaceAll)
	if apierrors.IsForbidden(err) {
		advice.OwnNamespaceOnly = true
		pods, err = c.revisionPods(ctx, c.namespace)
	}
	if err != nil {
		return nil
	}
	advice.IdlePods = c.countIdle(ctx, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !slices.Contains(classes.devicesOf(ctx, pod.Namespace, &pod.Spec), advice.devices)
	}))
	if advice.IdlePods == 0 && !advice.OwnNamespaceOnly {
		return nil
	}
	pools, _ := c.pools(ctx) // A tenant may not list them.
	for _, pool := range pools {
		if (devices{pool.Spec.Resource, pool.Spec.DeviceClass}) == advice.devices {
			advice.Pool = pool.Name
			return advice
		}
	}
	advice.Manifest = advice.manifest()
	return advice
}

// lackingIn reads the scheduler's or a quota's words, which are all that Kubernetes gives.
func (d devices) lackingIn(shortage string) bool {
	return strings.Contains(shortage, d.String()) || d.DeviceClass != "" && strings.Contains(shortage, "cannot allocate all claims")
}

func (d devices) manifest() string {
	field := "resource"
	if d.DeviceClass != "" {
		field = "deviceClass"
	}
	// The name is the devices' own, so that applying this cannot change a pool of other devices.
	name := strings.ToLower(strings.NewReplacer("/", "-", ".", "-", "_", "-").Replace(d.String()))
	return fmt.Sprintf("apiVersion: %s\nkind: CapacityPool\nmetadata: {name: %s}\nspec: {%s: %s}\n", poolv1alpha1.SchemeGroupVersion, name, field, d)
}

// claimClasses reads each ResourceClaimTemplate once. One that cannot be read has no class.
type claimClasses struct {
	*cluster

	known map[types.NamespacedName][]devices
}

func (c claimClasses) devicesOf(ctx context.Context, namespace string, spec *corev1.PodSpec) (all []devices) {
	for _, container := range slices.Concat(spec.Containers, spec.InitContainers) {
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			if poolv1alpha1.IsExtendedResource(name) {
				all = append(all, devices{Resource: name})
			}
		}
	}
	for _, claim := range spec.ResourceClaims {
		if name := claim.ResourceClaimTemplateName; name != nil {
			all = append(all, c.ofTemplate(ctx, types.NamespacedName{Namespace: namespace, Name: *name})...)
		}
	}
	return all
}

func (c claimClasses) ofTemplate(ctx context.Context, key types.NamespacedName) []devices {
	classes, read := c.known[key]
	if read {
		return classes
	}
	if template, err := c.kube.ResourceV1().ResourceClaimTemplates(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); err == nil {
		for _, request := range template.Spec.Spec.Devices.Requests {
			if request.Exactly != nil {
				classes = append(classes, devices{DeviceClass: request.Exactly.DeviceClassName})
			}
		}
	}
	c.known[key] = classes
	return classes
}

// revisionPods returns the running pods of revisions.
func (c *cluster) revisionPods(ctx context.Context, namespace string) (pods []*corev1.Pod, _ error) {
	list := func(ctx context.Context, o metav1.ListOptions) (*corev1.PodList, error) {
		o.LabelSelector, o.FieldSelector = serving.RevisionUIDLabel, "status.phase="+string(corev1.PodRunning)
		return c.kube.CoreV1().Pods(namespace).List(ctx, o)
	}
	err := each(ctx, list, func(pod *corev1.Pod) { pods = append(pods, pod) })
	return pods, err
}

// countIdle counts the pods whose revisions have no request, and would give them up in a pool.
func (c *cluster) countIdle(ctx context.Context, pods []*corev1.Pod) int32 {
	type revision struct{ namespace, name, uid string }
	holders := map[revision]int32{}
	for _, pod := range pods {
		key := revision{pod.Namespace, pod.Labels[serving.RevisionLabel], pod.Labels[serving.RevisionUIDLabel]}
		if holders[key] > 0 || len(holders) < maxHoldersAsked {
			holders[key]++
		}
	}
	var idle atomic.Int32
	var questions sync.WaitGroup
	for key, count := range holders {
		questions.Go(func() {
			d, err := c.ask(ctx, &v1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: key.namespace, Name: key.name, UID: types.UID(key.uid)}})
			if err == nil && d.InFlight == 0 && scaling.Reason(d.Reason) != scaling.ReasonMinScale {
				idle.Add(count)
			}
		})
	}
	questions.Wait()
	return idle.Load()
}

func (a *poolAdvice) write(p *page) {
	switch {
	case a.IdlePods == 0:
		p.line("Requests wait for %s. You may not see whether idle pods of other namespaces hold it.", a.devices)
	case a.OwnNamespaceOnly:
		p.line("Requests wait for %s, which is held by %s in this namespace.", a.devices, counted(a.IdlePods, "idle pod"))
	default:
		p.line("Requests wait for %s, which is held by %s.", a.devices, counted(a.IdlePods, "idle pod"))
	}
	if a.Pool != "" {
		p.line("The revision is not a member of CapacityPool %q. Compare their node selectors, and see: ebb pool %s", a.Pool, a.Pool)
		return
	}
	p.line("In a CapacityPool, an idle pod gives way to a request. An administrator can apply this, and no Service has to change:")
	p.line("")
	for line := range strings.Lines(a.Manifest) {
		p.line("  %s", line)
	}
}
