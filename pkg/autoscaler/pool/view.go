package pool

import (
	"cmp"
	"crypto/subtle"
	"maps"
	"slices"
	"time"

	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/protocol/explain"
)

// HasUID reports whether a pool of that name and UID exists, whoever owns it.
func (p *Pools) HasUID(name, uid string) bool {
	d := p.directory.find(name)
	return d != nil && subtle.ConstantTimeCompare([]byte(d.UID), []byte(uid)) == 1
}

// Explain returns the whole view of a pool, which only those who may read the pool
// may have. It returns nil unless this process has allocated it.
func (p *Pools) Explain(name string) *explain.Pool {
	one := p.ownedPool(name)
	if one == nil {
		return nil
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	if one.allocated.IsZero() {
		return nil
	}
	view := one.viewLocked(time.Now())
	view.Autoscaler, view.Bucket = p.daemon.PodName, p.BucketOf(one.def.key()).Name()
	return view
}

// ExplainMember returns what a revision's own namespace may know of its place in a pool, or nil.
func (p *Pools) ExplainMember(key loop.Key) *explain.Member {
	one := p.ownedPool(p.PoolOf(key))
	if one == nil {
		return nil
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	m := one.members[key]
	if m == nil || !m.granted {
		return nil
	}
	return new(one.memberLocked(m, reader{namespace: key.Namespace}, time.Now()))
}

func (p *pool) viewLocked(now time.Time) *explain.Pool {
	view := &explain.Pool{Name: p.name, Time: now, Devices: p.def.Spec.Devices(), Namespaces: []explain.Namespace{}, Members: []explain.Member{}}
	view.Capacity, view.Others = p.capacityLocked()
	heldBy := map[string]int32{}
	for name := range p.policy.Shares {
		heldBy[name] = 0
	}
	for _, m := range p.members {
		held, busy := m.held()
		view.Held, view.Busy = view.Held+held, view.Busy+busy
		heldBy[m.key.Namespace] += held
		if m.granted && (len(m.pods) > 0 || m.grant.Pods > 0 || m.grant.Wait.Reason != "") {
			view.Members = append(view.Members, p.memberLocked(m, reader{administrator: true}, now))
		} else {
			view.Asleep++
		}
	}
	slices.SortFunc(view.Members, func(a, b explain.Member) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Revision, b.Revision))
	})
	for _, name := range slices.Sorted(maps.Keys(heldBy)) {
		share := p.policy.Shares[name]
		if quota, has := p.survey.Quotas[name]; has && (share.Limit == nil || quota < *share.Limit) {
			share.Limit = &quota
		}
		view.Namespaces = append(view.Namespaces, explain.Namespace{
			Name: name, Guarantee: share.Guarantee, Limit: share.Limit, Weight: max(share.Weight, 1), Held: heldBy[name],
		})
	}
	return view
}

func (p *pool) memberLocked(m *member, r reader, now time.Time) explain.Member {
	demand := m.request.Demand
	view := explain.Member{
		Pool: p.name, Namespace: m.key.Namespace, Service: m.service().name, Revision: m.key.Name, Priority: m.request.Priority,
		DevicesPerPod: m.devices, Wanted: m.wanted(), Granted: m.grant.Pods, InFlight: demand.InFlight, Queued: demand.Waiting, LastRequest: m.lastRequest,
	}
	for _, pod := range m.pods {
		shown := explain.Pod{Name: string(pod.Name), Node: string(pod.Node), State: m.stateOf(pod)}
		for _, stored := range m.request.Pods {
			if stored.Name == shown.Name {
				shown.Created = stored.CreationTimestamp.Time
			}
		}
		view.Pods = append(view.Pods, shown)
	}
	slices.SortFunc(view.Pods, func(a, b explain.Pod) int { return cmp.Compare(a.Name, b.Name) })
	if wait := m.grant.Wait; wait.Reason != "" {
		reason, _ := p.conditionLocked(m)
		behind := p.behindLocked(wait, r)
		view.Wait = &explain.Wait{
			Since: wait.Since, Reason: explain.Reason(cmp.Or(reason, string(wait.Reason))), Because: p.waitLocked(m, behind, r, now), Behind: behind,
		}
	}
	if d := m.displaced; d != nil {
		view.Displaced = &explain.Displacement{Time: d.at, Reason: explain.Reason(d.reason), Because: p.displacementLocked(d, r) + ".", By: r.sees(d.by)}
	}
	return view
}

// wanted leaves out the pods that the member's window asks for and nobody waits for.
func (m *member) wanted() int32 {
	if m.grant.Wait.Reason == "" {
		return min(m.request.Demand.Wanted, m.grant.Pods)
	}
	return m.request.Demand.Wanted
}

// behindLocked adds up those that the reader cannot tell apart.
func (p *pool) behindLocked(wait allocator.Wait, r reader) (behind []explain.Party) {
	devices := map[explain.Party]int32{}
	for _, key := range wait.Behind {
		if other := p.members[loop.Key(key)]; other != nil {
			held, _ := other.held()
			devices[r.sees(p.partyLocked(key))] += held
		}
	}
	for seen, held := range devices {
		seen.Devices = held
		behind = append(behind, seen)
	}
	slices.SortFunc(behind, func(a, b explain.Party) int {
		return cmp.Or(cmp.Compare(b.Devices, a.Devices), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Service, b.Service))
	})
	return behind[:min(len(behind), explain.MaxBehind)]
}

func (m *member) stateOf(pod allocator.Pod) explain.PodState {
	switch {
	case pod.Phase == allocator.Leaving:
		return explain.PodLeaving
	case pod.Phase == allocator.Pending:
		return explain.PodPending
	case m.isBusy(pod):
		return explain.PodBusy
	case pod.Phase == allocator.Ready:
		return explain.PodIdle
	default:
		return explain.PodStarting
	}
}
