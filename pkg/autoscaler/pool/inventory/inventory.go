// Package inventory knows which devices the cluster's nodes have, and which of them
// other workloads hold or wait for. It reads nothing while no pool needs it.
package inventory

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
)

// unended selects the pods that hold devices or may come to.
const unended = "status.phase!=Succeeded,status.phase!=Failed"

// An Inventory is safe for concurrent use.
type Inventory struct {
	kube                      kubernetes.Interface
	changed, templatesChanged func()

	mu sync.RWMutex
	// core is nil while there is no pool, and claimed while none has a device class.
	core    *coreKinds
	claimed *claimedKinds
}

type coreKinds struct {
	stop   context.CancelFunc
	nodes  *digest[*corev1.Node, node]
	pods   *digest[*corev1.Pod, pod]
	quotas *digest[*corev1.ResourceQuota, quota]
}

type claimedKinds struct {
	stop      context.CancelFunc
	classes   *digest[*resourcev1.DeviceClass, class]
	slices    *digest[*resourcev1.ResourceSlice, slice]
	claims    *digest[*resourcev1.ResourceClaim, claim]
	templates *digest[*resourcev1.ResourceClaimTemplate, template]
}

// New returns an Inventory that follows nothing. It calls changed when a Survey may
// differ, and templatesChanged when the answer of Devices may.
func New(kube kubernetes.Interface, changed, templatesChanged func()) *Inventory {
	return &Inventory{kube: kube, changed: changed, templatesChanged: templatesChanged}
}

// Follow starts the watches that these pools need, and ends the others.
func (i *Inventory) Follow(pools []*poolv1alpha1.CapacityPool) {
	needsClaimed := false
	for _, p := range pools {
		needsClaimed = needsClaimed || p.Spec.DeviceClass != ""
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case len(pools) > 0 && i.core == nil:
		i.core = i.followCore()
	case len(pools) == 0 && i.core != nil:
		i.core.stop()
		i.core = nil
	}
	switch {
	case needsClaimed && i.claimed == nil:
		i.claimed = i.followClaimed()
	case !needsClaimed && i.claimed != nil:
		i.claimed.stop()
		i.claimed = nil
	}
}

func newDigest[T metav1.Object, V any](i *Inventory, reduce func(T) *V, changed func()) *digest[T, V] {
	return &digest[T, V]{reduce: reduce, changed: changed, mu: &i.mu}
}

func (i *Inventory) followCore() *coreKinds {
	ctx, stop := context.WithCancel(context.Background())
	api := i.kube.CoreV1()
	return &coreKinds{
		stop:   stop,
		nodes:  follow(ctx, i.kube, api.Nodes(), "", newDigest(i, reduceNode, i.changed)),
		pods:   follow(ctx, i.kube, api.Pods(metav1.NamespaceAll), unended, newDigest(i, reducePod, i.changed)),
		quotas: follow(ctx, i.kube, api.ResourceQuotas(metav1.NamespaceAll), "", newDigest(i, reduceQuota, i.changed)),
	}
}

func (i *Inventory) followClaimed() *claimedKinds {
	ctx, stop := context.WithCancel(context.Background())
	api := i.kube.ResourceV1()
	return &claimedKinds{
		stop:      stop,
		classes:   follow(ctx, i.kube, api.DeviceClasses(), "", newDigest(i, reduceClass, i.changed)),
		slices:    follow(ctx, i.kube, api.ResourceSlices(), "", newDigest(i, reduceSlice, i.changed)),
		claims:    follow(ctx, i.kube, api.ResourceClaims(metav1.NamespaceAll), "", newDigest(i, reduceClaim, i.changed)),
		templates: follow(ctx, i.kube, api.ResourceClaimTemplates(metav1.NamespaceAll), "", newDigest(i, reduceTemplate, i.templatesChanged)),
	}
}

func (i *Inventory) syncedLocked(spec *poolv1alpha1.CapacityPoolSpec) bool {
	core, claimed := i.core, i.claimed
	if core == nil || !core.nodes.syncedLocked() || !core.pods.syncedLocked() || !core.quotas.syncedLocked() {
		return false
	}
	return spec.DeviceClass == "" ||
		claimed != nil && claimed.classes.syncedLocked() && claimed.slices.syncedLocked() && claimed.claims.syncedLocked() && claimed.templates.syncedLocked()
}

// Knowledge says how far a count of devices can be trusted.
type Knowledge int

// The kinds of Knowledge.
const (
	Known Knowledge = iota
	// TemplateMissing counts nothing for a ResourceClaimTemplate that does not exist.
	TemplateMissing
	// NotRead has no count, since the templates have yet to be listed.
	NotRead
)

// Devices returns how many of a pool's devices a pod of that namespace asks for.
func (i *Inventory) Devices(spec *poolv1alpha1.CapacityPoolSpec, namespace string, needs *Needs) (int32, Knowledge) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.devicesLocked(spec, namespace, needs)
}

func (i *Inventory) devicesLocked(spec *poolv1alpha1.CapacityPoolSpec, namespace string, needs *Needs) (devices int32, knowledge Knowledge) {
	if spec.DeviceClass == "" {
		return needs.resources[spec.Resource], Known
	}
	for _, name := range needs.templates {
		if i.claimed == nil || !i.claimed.templates.syncedLocked() {
			return 0, NotRead
		}
		t := i.claimed.templates.values[key{Namespace: namespace, Name: name}]
		if t == nil {
			knowledge = TemplateMissing
			continue
		}
		devices = bounded(int64(devices) + int64(t.byClass[spec.DeviceClass]))
	}
	return devices, knowledge
}
