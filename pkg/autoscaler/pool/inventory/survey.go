package inventory

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/allocator"
)

const (
	// maxOutsiders is how many pending pods of other workloads count, the oldest first.
	maxOutsiders = 256
	// maxPlacements bounds a Surveyor's memory of placements. When it is full it starts anew.
	maxPlacements = 4096
)

// A Survey is what surrounds a pool's members at one moment.
type Survey struct {
	// Nodes are sorted by name.
	Nodes     []allocator.Node
	Outsiders []allocator.Outsider
	Quotas    map[string]int32
}

// Owner is a revision, as its pods name it.
type Owner struct {
	Namespace string
	Revision  types.UID
}

// A Surveyor surveys for one spec of one pool, and keeps what changes only with the
// nodes. It is not safe for concurrent use.
type Surveyor struct {
	inventory *Inventory
	spec      *poolv1alpha1.CapacityPoolSpec

	nodesVersion, devicesVersion int
	// deviceNodes has the node of each device of the pool's class.
	deviceNodes map[deviceID]string
	nodes       map[allocator.NodeName]*node
	totals      []allocator.Node
	placements  map[placement]sets.Set[allocator.NodeName]
}

// Surveyor returns one for a spec, which must not change.
func (i *Inventory) Surveyor(spec *poolv1alpha1.CapacityPoolSpec) *Surveyor {
	return &Surveyor{inventory: i, spec: spec}
}

// Synced reports whether all that the pool depends on has been listed.
func (s *Surveyor) Synced() bool {
	s.inventory.mu.RLock()
	defer s.inventory.mu.RUnlock()
	return s.inventory.syncedLocked(s.spec)
}

// Survey takes every pod that no member owns for another workload's. It returns false unless Synced.
func (s *Surveyor) Survey(members sets.Set[Owner]) (Survey, bool) {
	i := s.inventory
	i.mu.RLock()
	defer i.mu.RUnlock()
	if !i.syncedLocked(s.spec) {
		return Survey{}, false
	}
	s.refreshLocked()

	held, used := map[string]int32{}, map[string]int32{} // by node, and by namespace
	var pending []key
	for k, p := range i.core.pods.values {
		if members.Has(Owner{k.Namespace, p.revision}) {
			continue
		}
		devices, _ := i.devicesLocked(s.spec, k.Namespace, p.needs)
		held[p.node] = bounded(int64(held[p.node] + devices))
		used[k.Namespace] = bounded(int64(used[k.Namespace] + devices))
		if p.unschedulable && devices > 0 {
			pending = append(pending, k)
		}
	}
	if s.spec.DeviceClass != "" {
		held = s.claimedLocked(members)
	}
	survey := Survey{Nodes: slices.Clone(s.totals), Outsiders: s.outsidersLocked(pending), Quotas: s.quotasLocked(used)}
	for n := range survey.Nodes {
		node := &survey.Nodes[n]
		node.Others = min(held[string(node.Name)], node.Devices)
	}
	return survey, true
}

// refreshLocked works out the pool's nodes again if they may have changed.
func (s *Surveyor) refreshLocked() {
	core, claimed := s.inventory.core, s.inventory.claimed
	devicesVersion := 0
	if s.spec.DeviceClass != "" {
		devicesVersion = claimed.classes.version + claimed.slices.version
	}
	if s.nodesVersion == core.nodes.version && s.devicesVersion == devicesVersion {
		return
	}
	if s.devicesVersion != devicesVersion {
		s.deviceNodes = nil
		if c := claimed.classes.values[key{Name: s.spec.DeviceClass}]; c != nil {
			s.deviceNodes = classDevices(c, claimed.slices.values)
		}
	}
	s.nodesVersion, s.devicesVersion = core.nodes.version, devicesVersion

	published := map[string]int32{}
	for _, name := range s.deviceNodes {
		published[name]++
	}
	selector := labels.SelectorFromValidatedSet(s.spec.NodeSelector)
	s.nodes, s.totals, s.placements = map[allocator.NodeName]*node{}, nil, map[placement]sets.Set[allocator.NodeName]{}
	for k, n := range core.nodes.values {
		if devices := n.resources[s.spec.Resource] + published[k.Name]; devices > 0 && selector.Matches(labels.Set(n.labels)) {
			s.nodes[allocator.NodeName(k.Name)] = n
			s.totals = append(s.totals, allocator.Node{Name: allocator.NodeName(k.Name), Devices: devices})
		}
	}
	slices.SortFunc(s.totals, func(a, b allocator.Node) int { return cmp.Compare(a.Name, b.Name) })
}

// claimedLocked counts, by node, the devices that are allocated to others. A claim
// outlasts its pod by a moment, and is as good as free then.
func (s *Surveyor) claimedLocked(members sets.Set[Owner]) map[string]int32 {
	held, counted := map[string]int32{}, sets.New[deviceID]()
	for k, c := range s.inventory.claimed.claims.values {
		p := s.inventory.core.pods.values[key{Namespace: k.Namespace, Name: c.pod}]
		if c.pod != "" && (p == nil || p.uid != c.podUID || members.Has(Owner{k.Namespace, p.revision})) {
			continue
		}
		for _, device := range c.devices {
			if name, ours := s.deviceNodes[device]; ours && !counted.Has(device) {
				counted.Insert(device)
				held[name]++
			}
		}
	}
	return held
}

func (s *Surveyor) outsidersLocked(pending []key) []allocator.Outsider {
	pods := s.inventory.core.pods.values
	slices.SortFunc(pending, func(a, b key) int {
		return cmp.Or(pods[a].created.Compare(pods[b].created), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	var outsiders []allocator.Outsider
	for _, k := range pending {
		needs := pods[k].needs
		if nodes := s.nodesOf(needs, true); len(nodes) > 0 && len(outsiders) < maxOutsiders {
			devices, _ := s.inventory.devicesLocked(s.spec, k.Namespace, needs)
			outsiders = append(outsiders, allocator.Outsider{Key: allocator.Key(k), Devices: devices, Nodes: nodes})
		}
	}
	return outsiders
}

// quotasLocked returns what each namespace's tightest quota leaves to its members.
func (s *Surveyor) quotasLocked(used map[string]int32) map[string]int32 {
	left, name := map[string]int32{}, quotaName(s.spec)
	for k, q := range s.inventory.core.quotas.values {
		hard, bounds := q.hard[name]
		room := max(hard-used[k.Namespace], 0)
		if tightest, seen := left[k.Namespace]; bounds && (!seen || room < tightest) {
			left[k.Namespace] = room
		}
	}
	return left
}

// NodesOf returns the nodes of the last Survey that pods of a template may run on, or nil for all. If
// taints alone rule out every one, it leaves that to the scheduler: admission may add tolerations to a pod.
func (s *Surveyor) NodesOf(template *Needs) sets.Set[allocator.NodeName] {
	nodes := s.nodesOf(template, true)
	if len(nodes) == 0 {
		nodes = s.nodesOf(template, false)
	}
	if len(nodes) == len(s.nodes) {
		return nil
	}
	return nodes
}

// placement is what decides a pod's nodes.
type placement struct {
	key         string
	heedsTaints bool
}

func (s *Surveyor) nodesOf(needs *Needs, heedTaints bool) sets.Set[allocator.NodeName] {
	id := placement{needs.placementKey, heedTaints}
	if nodes, known := s.placements[id]; known {
		return nodes
	}
	nodes, selects := sets.New[allocator.NodeName](), needs.selects()
	for name, n := range s.nodes {
		if selects(string(name), n.labels) && (!heedTaints || needs.tolerates(n.taints)) {
			nodes.Insert(name)
		}
	}
	if len(s.placements) >= maxPlacements {
		clear(s.placements)
	}
	s.placements[id] = nodes
	return nodes
}
