package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/pool/inventory"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
)

// A definition is one generation of a CapacityPool, with its defaults. It never changes.
type definition struct {
	*poolv1alpha1.CapacityPool

	// fault is why the pool has no members, and reason its reason. Both are empty for an active pool.
	fault  *apis.FieldError
	reason string
}

func (d *definition) key() loop.Key { return loop.Key{Name: d.Name} }

// define judges the pools, the oldest first. The webhook refuses what is found here, but
// two pools can pass it at the same moment.
func define(ctx context.Context, stored []*poolv1alpha1.CapacityPool) (all []*definition, active []*poolv1alpha1.CapacityPool) {
	for _, p := range slices.SortedFunc(slices.Values(stored), func(a, b *poolv1alpha1.CapacityPool) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}) {
		d := &definition{CapacityPool: p.DeepCopy()}
		d.SetDefaults(ctx)
		switch invalid, overlap := d.Validate(ctx), d.CheckOverlap(active); {
		case invalid != nil:
			d.fault, d.reason = invalid, poolv1alpha1.ReasonInvalid
		case overlap != nil:
			d.fault, d.reason = overlap, poolv1alpha1.ReasonOverlap
		default:
			active = append(active, d.CapacityPool)
		}
		all = append(all, d)
	}
	return all, active
}

// A Template is what decides a revision's pool.
type Template struct {
	UID types.UID
	// Spec need have only what package podneeds keeps.
	Spec *corev1.PodSpec
}

// A membership is a revision's place in a pool. The zero one is in none.
type membership struct {
	pool     string
	revision types.UID
	devices  int32
	needs    *inventory.Needs
}

func (m membership) equal(other membership) bool {
	return m.pool == other.pool && m.revision == other.revision && m.devices == other.devices && (m.pool == "" || m.needs.Equal(other.needs))
}

// choose finds a revision's pool: one whose nodes its pods keep to, or else the oldest whose
// nodes they may use. It returns false while that cannot be told.
func choose(pools []*definition, devices *inventory.Inventory, key loop.Key, t Template, before membership) (chosen membership, known bool) {
	needs := inventory.NeedsOf(t.Spec)
	if needs == nil {
		return membership{}, true
	}
	best := inventory.Outside
	for _, p := range pools {
		fit := needs.Fit(p.Spec.NodeSelector)
		if p.fault != nil || fit <= best {
			continue
		}
		count, knowledge := devices.Devices(&p.Spec, key.Namespace, needs)
		if knowledge == inventory.NotRead {
			return before, false
		}
		if knowledge == inventory.TemplateMissing && before.pool == p.Name && before.revision == t.UID {
			count = before.devices // Its pods keep the devices that they have.
		}
		if count > 0 {
			chosen, best = membership{pool: p.Name, revision: t.UID, devices: count, needs: needs}, fit
		}
	}
	return chosen, true
}

// A directory has every pool and its members, whoever owns them. It calls nothing while
// it holds its lock, so the engine and the loops may ask it while they hold theirs.
type directory struct {
	mu      sync.RWMutex
	pools   []*definition // the oldest first; replaced, never changed
	members map[loop.Key]membership
}

func (d *directory) all() []*definition {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.pools
}

func (d *directory) find(name string) *definition {
	for _, p := range d.all() {
		if p.Name == name {
			return p
		}
	}
	return nil
}

func (d *directory) setPools(pools []*definition) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pools = pools
}

func (d *directory) membershipOf(key loop.Key) membership {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.members[key]
}

func (d *directory) setMembership(key loop.Key, m membership) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.members[key] = m
	if m.pool == "" {
		delete(d.members, key)
	}
}

func (d *directory) membersOf(pool string) map[loop.Key]membership {
	d.mu.RLock()
	defer d.mu.RUnlock()
	members := maps.Clone(d.members)
	maps.DeleteFunc(members, func(_ loop.Key, m membership) bool { return m.pool != pool })
	return members
}

func (d *directory) keys() []loop.Key {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Keys(d.members))
}
