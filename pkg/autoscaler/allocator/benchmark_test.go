package allocator

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// fleet fills 200 nodes of 8 devices with the pods of 700 members in 50 namespaces. Of 300 more,
// waiters have requests. A tenth of the members take several devices, and a tenth select nodes.
func fleet(busyPercent, waiters int) Snapshot {
	rng := rand.New(rand.NewPCG(1, 0))
	s, half := pool(nil), sets.New[NodeName]()
	for i := range 200 {
		s.Nodes = append(s.Nodes, Node{Name: NodeName(fmt.Sprint("node-", i)), Devices: 8})
		if i%2 == 0 {
			half.Insert(s.Nodes[i].Name)
		}
	}
	s.Policy.Shares = map[string]Share{}
	for i := range 1000 {
		m := model(fmt.Sprintf("team-%d/model-%d", i%50, i)).called(float64(rng.IntN(1000)))
		s.Policy.Shares[m.Key.Namespace] = Share{Guarantee: int32(i % 5), Weight: int32(1 + i%2), Limit: new(int32(60))}
		switch rng.IntN(10) {
		case 0:
			m.Devices = 2 << rng.IntN(2)
		case 1:
			m.Nodes = half
		}
		if i >= 1000-waiters {
			m = m.waiting(5, 3)
		}
		s.Members = append(s.Members, m)
	}
	next := 0
	for _, n := range s.Nodes {
		for free := n.Devices; free > 0; next++ {
			m := &s.Members[next%700]
			if m.Devices > free || m.Nodes != nil && !m.Nodes.Has(n.Name) {
				continue
			}
			p := Pod{Name: PodName(fmt.Sprint("pod-", next)), Node: n.Name, Phase: Ready, Since: epoch.Add(-time.Duration(rng.IntN(3600)) * time.Second)}
			if rng.IntN(100) < busyPercent {
				p.Busyness = 2
				m.InFlight++
				m.Needed++
			}
			m.Pods, free = append(m.Pods, p), free-m.Devices
			m.Replicas++
			m.Wanted++
		}
	}
	return s
}

// BenchmarkAllocate is one allocation for 1,000 members on 200 nodes.
func BenchmarkAllocate(b *testing.B) {
	for _, tt := range []struct {
		name string
		in   Snapshot
	}{
		{"settled", fleet(50, 0).after(time.Second)},
		{"300 wake at once", fleet(50, 300)},
		{"300 wake and all pods are busy", fleet(100, 300)},
	} {
		b.Run(tt.name, func(b *testing.B) {
			var a Allocation
			for b.Loop() {
				a = Allocate(tt.in)
			}
			b.ReportMetric(float64(len(a.Displacements)), "displacements")
		})
	}
}
