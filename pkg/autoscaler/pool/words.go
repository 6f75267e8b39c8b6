package pool

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/protocol/explain"
)

// A reader is who is told. A tenant learns no name from another namespace.
type reader struct {
	namespace     string
	administrator bool
}

// A party is a member's Service, or a pod of another workload. The zero party is nobody.
type party struct {
	serviceKey

	otherWorkload bool
}

func (p *pool) partyLocked(key allocator.Key) party {
	if m := p.members[loop.Key(key)]; m != nil {
		return party{serviceKey: m.service()}
	}
	return party{otherWorkload: key != allocator.Key{}}
}

// sees is the only way from a party to anything that leaves the process.
func (r reader) sees(p party) explain.Party {
	if !r.administrator && p.namespace != r.namespace {
		p.serviceKey = serviceKey{}
	}
	return explain.Party{Namespace: p.namespace, Service: p.name, OtherWorkload: p.otherWorkload}
}

func (r reader) names(p explain.Party) string {
	switch {
	case p.OtherWorkload:
		return "another workload"
	case p.Service == "":
		return "another namespace"
	case r.administrator:
		return p.Namespace + "/" + p.Service
	default:
		return p.Service
	}
}

// conditionLocked returns the reason and the message of CapacityGranted, or nothing if the member does
// not wait. The message has only what seldom changes, since each new one costs writes.
func (p *pool) conditionLocked(m *member) (reason, message string) {
	spec, name := &p.def.Spec, fmt.Sprintf("CapacityPool %q", p.name)
	switch m.grant.Wait.Reason {
	case allocator.WaitDraining:
		return v1alpha1.ReasonPoolDraining, fmt.Sprintf("%s has promised it %s that another pod is giving up.", name, spec.Devices())
	case allocator.WaitMinResidency, allocator.WaitBusy, allocator.WaitQueued:
		return v1alpha1.ReasonPoolFull, fmt.Sprintf("%s has no free %s. An idle pod gives way once it has been ready for %s, and a busy one to a Service "+
			"that has waited without a pod for %s.", name, spec.Devices(), spec.MinResidency, spec.MaxWait)
	case allocator.WaitReserved:
		return v1alpha1.ReasonPoolFull, fmt.Sprintf("%s has no free %s, and guarantees or min-scale hold the rest. It waits until they need less.", name, spec.Devices())
	case allocator.WaitNoNode:
		return v1alpha1.ReasonPoolFull, fmt.Sprintf("%s has no node with enough %s that its pods may run on and other workloads leave. "+
			"Check the template's nodeSelector and affinity.", name, spec.Devices())
	case allocator.WaitLimit:
		return v1alpha1.ReasonPoolLimit, fmt.Sprintf("Its namespace may hold %d %s of %s, and another pod would pass that. The limit is in the pool's spec.shares.",
			ptr.Deref(p.policy.Shares[m.key.Namespace].Limit, 0), spec.Devices(), name)
	case allocator.WaitQuota:
		return v1alpha1.ReasonPoolLimit, fmt.Sprintf("Another pod would pass its namespace's ResourceQuota for %s, so %s grants none.", spec.Devices(), name)
	case allocator.WaitBlocked:
		return v1alpha1.ReasonPoolLimit, fmt.Sprintf("Its last pod was refused for something other than %s, such as memory, so %s displaces no pod for it for now.",
			spec.Devices(), name)
	case allocator.WaitTooLarge:
		return v1alpha1.ReasonPodTooLarge, fmt.Sprintf("A pod asks for %d %s in %s, and %s can give one pod at most %d.",
			m.devices, spec.Devices(), p.requestFieldLocked(), name, p.largestLocked(m))
	default: // A pod that calls for a new node has its grant, and tells of its own wait.
		return "", ""
	}
}

// largestLocked returns the most devices that a pod of the member could get.
func (p *pool) largestLocked(m *member) (most int32) {
	nodes := p.surveyor.NodesOf(m.needs)
	for _, n := range p.survey.Nodes {
		if nodes == nil || nodes.Has(n.Name) {
			most = max(most, n.Devices)
		}
	}
	if capacity := p.policy.Capacity; capacity != nil && (most == 0 || *capacity < most) {
		return *capacity
	}
	return most
}

func (p *pool) requestFieldLocked() string {
	if p.def.Spec.DeviceClass != "" {
		return "the count of its ResourceClaimTemplate"
	}
	return "the containers' resources.limits"
}

// becauseLocked says, to the member's own namespace, why it is not granted what it wants.
func (p *pool) becauseLocked(m *member) string {
	switch wanted := m.request.Demand.Wanted; {
	case m.displaced != nil && m.displaced.standing:
		return p.displacementLocked(m.displaced, reader{namespace: m.key.Namespace})
	case m.grant.Pods < wanted:
		return fmt.Sprintf("CapacityPool %q grants %d of the %d pods that the revision wants", p.name, m.grant.Pods, wanted)
	case m.grant.Pods >= m.request.Replicas:
		return ""
	case m.grant.Pods < m.request.Demand.Max:
		return fmt.Sprintf("the revision has not needed more for %s, the keepWarm of CapacityPool %q", p.def.Spec.KeepWarm, p.name)
	case m.grant.Pods > wanted:
		return fmt.Sprintf("max-scale or its rollout allows %d, warm pods included", m.grant.Pods)
	default:
		return ""
	}
}

func (p *pool) displacementLocked(d *displacement, r reader) string {
	taker := r.names(r.sees(d.by))
	var why string
	switch d.reason {
	case allocator.ClaimCapacity:
		return fmt.Sprintf("CapacityPool %q held more than its capacity", p.name)
	case allocator.ClaimLimit:
		return fmt.Sprintf("its namespace held more than its limit in CapacityPool %q", p.name)
	case allocator.ClaimGuarantee:
		why = "which was below its namespace's guarantee"
	case allocator.ClaimMinScale:
		why = "which was below its min-scale"
	case allocator.ClaimTurn:
		why = "which had waited for " + string(p.def.Spec.MaxWait)
	case allocator.ClaimFirstPod:
		why = "which had requests and no pod"
	case allocator.ClaimFurtherPod:
		why = "whose load needed another pod"
	case allocator.ClaimFirstStart, allocator.ClaimReplacement:
		why = "which had a new pod to start"
	case allocator.ClaimOutsider:
		why = "which had a pending pod"
	case allocator.ClaimSpare:
		why = "which was far more likely to use it"
	}
	return fmt.Sprintf("CapacityPool %q gave a pod's room to %s, %s", p.name, taker, why)
}

// waitLocked says what a member waits for at this moment, which is more than its condition does.
func (p *pool) waitLocked(m *member, behind []explain.Party, r reader, now time.Time) string {
	var names []string
	for _, other := range behind {
		names = append(names, r.names(other))
	}
	wait, others := m.grant.Wait, "other members"
	if len(names) > 0 {
		others = strings.Join(names, ", ")
	}
	left := max(wait.Until.Sub(now).Round(time.Second), time.Second)
	switch {
	case wait.Reason == allocator.WaitDraining:
		return "It has been promised its room, and waits for a pod of " + others + " to end."
	case wait.Reason == allocator.WaitMinResidency && wait.Until.IsZero():
		return "It is next in line for a pod of " + others + " that is still starting."
	case wait.Reason == allocator.WaitMinResidency:
		return fmt.Sprintf("It is next in line for a pod of %s, which minResidency protects for %v more.", others, left)
	case wait.Reason == allocator.WaitBusy && !slices.ContainsFunc(wait.Behind, p.hasRequestsLocked):
		return "The devices are held by pods of " + others + " that are still starting."
	case wait.Reason == allocator.WaitBusy && wait.Until.IsZero():
		return "The devices are in use by " + others + "."
	case wait.Reason == allocator.WaitBusy:
		return fmt.Sprintf("The devices are in use by %s. It gets a turn in %v.", others, left)
	case wait.Reason == allocator.WaitQueued:
		return "The next free devices are promised to " + others + "."
	case wait.Reason == allocator.WaitReserved:
		return "The devices are held by the guarantee or min-scale of " + others + ", which gives no turns."
	case wait.Reason == allocator.WaitTooLarge:
		_, message := p.conditionLocked(m)
		return message + " Ask for fewer, or add a larger node."
	case wait.Reason == allocator.WaitNewNode:
		return "Its pod is pending, and calls for a new node."
	default:
		_, message := p.conditionLocked(m)
		return message
	}
}

func (p *pool) hasRequestsLocked(key allocator.Key) bool {
	m := p.members[loop.Key(key)]
	return m != nil && (m.request.Demand.InFlight > 0 || slices.ContainsFunc(m.pods, m.isBusy))
}
