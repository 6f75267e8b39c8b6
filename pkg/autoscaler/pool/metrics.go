package pool

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/observability/metric"
)

var (
	capacityMetric = &metric.Desc{Name: "ebb.pool.capacity.devices", Help: "The devices that a pool's members may hold together."}
	heldMetric     = &metric.Desc{Name: "ebb.pool.held.devices", Help: "The devices of a Service's pods that have a node."}
	wantedMetric   = &metric.Desc{Name: "ebb.pool.wanted.devices", Help: "The devices that a Service needs or waits for. Warm pods are not counted."}

	heldTimeMetric = &metric.Desc{Kind: metric.Counter, Name: "ebb.pool.held.device_seconds", Help: "The devices that a Service has held, times the seconds."}
	busyTimeMetric = &metric.Desc{
		Kind: metric.Counter, Name: "ebb.pool.busy.device_seconds", Help: "The part of the held device-seconds in which the pod had a request.",
	}
	displacementsMetric = &metric.Desc{Kind: metric.Counter, Name: "ebb.pool.displacements", Help: "The pods that a Service has lost because their room was needed."}
	waitMetric          = &metric.Desc{
		Kind: metric.Distribution, Name: "ebb.pool.wait.duration", Unit: "s", Help: "The time from asking for a pod to its grant, which is 0 if there was room.",
	}
)

type serviceKey struct{ namespace, name string }

func (m *member) service() serviceKey {
	return serviceKey{m.key.Namespace, cmp.Or(m.request.Service, m.key.Name)}
}

// An account is what one Service has used of a pool. It lasts while the Service has a member.
type account struct {
	heldSeconds, busySeconds float64
	displacements            map[allocator.Claim]int
	waits                    *metric.Histogram
}

func (p *pool) accountLocked(m *member) *account {
	key := m.service()
	if p.accounts[key] == nil {
		usual := map[allocator.Claim]int{allocator.ClaimFirstPod: 0, allocator.ClaimTurn: 0}
		p.accounts[key] = &account{displacements: usual, waits: metric.NewHistogram(metric.LongSeconds)}
	}
	return p.accounts[key]
}

// chargeLocked counts the pods of the last allocation as held until now.
func (p *pool) chargeLocked(now time.Time) {
	seconds, live := now.Sub(p.allocated).Seconds(), make(sets.Set[serviceKey], len(p.accounts))
	for _, m := range p.members {
		live.Insert(m.service())
		if held, busy := m.held(); held > 0 {
			a := p.accountLocked(m)
			a.heldSeconds += float64(held) * seconds
			a.busySeconds += float64(busy) * seconds
		}
	}
	maps.DeleteFunc(p.accounts, func(key serviceKey, _ *account) bool { return !live.Has(key) })
}

// countWaitLocked takes in a member's next grant. A wait that is given up is not counted.
func (p *pool) countWaitLocked(m *member, next allocator.Grant, now time.Time) {
	before := m.request.Replicas
	if m.granted {
		before = m.grant.Pods
	}
	if next.Pods > before {
		p.accountLocked(m).waits.Observe(now.Sub(cmp.Or(m.waitingSince, now)).Seconds())
	}
	switch {
	case next.Wait.Reason == "":
		m.waitingSince = time.Time{}
	case next.Pods > before || m.waitingSince.IsZero():
		m.waitingSince = now
	}
}

// collect is the metric.Source of the pools that this ordinal owns.
func (p *Pools) collect(sink *metric.Sink) {
	for _, d := range p.directory.all() {
		if one := p.ownedPool(d.Name); one != nil {
			one.collect(sink)
		}
	}
}

func (p *pool) collect(sink *metric.Sink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.allocated.IsZero() {
		return
	}
	ofPool := metric.Label{Key: "ebb.pool.name", Value: p.name}
	of := func(s serviceKey) []metric.Label {
		return []metric.Label{ofPool, {Key: "k8s.namespace.name", Value: s.namespace}, {Key: "kn.service.name", Value: s.name}}
	}
	capacity, _ := p.capacityLocked()
	sink.Value(capacityMetric, float64(capacity), ofPool)
	for _, m := range p.members {
		if !m.granted {
			continue
		}
		held, _ := m.held()
		sink.Value(heldMetric, float64(held), of(m.service())...)
		sink.Value(wantedMetric, float64(m.wanted())*float64(m.devices), of(m.service())...)
		p.accountLocked(m) // A counter that begins at 0 loses nothing to a rate.
	}
	for key, a := range p.accounts {
		labels := of(key)
		sink.Value(heldTimeMetric, a.heldSeconds, labels...)
		sink.Value(busyTimeMetric, a.busySeconds, labels...)
		sink.Histogram(waitMetric, a.waits, labels...)
		for reason, count := range a.displacements {
			sink.Value(displacementsMetric, float64(count), append(slices.Clip(labels), metric.Label{Key: "ebb.reason", Value: string(reason)})...)
		}
	}
}
