package planner

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

func randomTemplate(rng *rand.Rand) template {
	t := template{min: rng.Int32N(7), start: 1 + rng.IntN(8), drain: 1 + rng.IntN(5), crashes: rng.IntN(5) == 0}
	if rng.IntN(2) == 0 {
		t.max = max(1, t.min+rng.Int32N(2)*rng.Int32N(4))
	}
	return t
}

// history plays updates and mishaps, and then demands an end: first with the room that there is, then with plenty.
func history(seed uint64) *model {
	rng := rand.New(rand.NewPCG(seed, 1))
	p := Policy{
		Strategy: []policy.Strategy{policy.Availability, policy.ResourceUtil}[rng.IntN(2)], WhenFull: []policy.WhenFull{policy.Wait, policy.Swap}[rng.IntN(2)],
		Ratio: []int32{10, 30, 50, 100}[rng.IntN(4)], StageTimeout: time.Minute,
	}
	first, load := randomTemplate(rng), rng.Int32N(7)
	first.crashes = false
	m := newModel(p, 0, first, load)
	m.rng, m.lag, m.quota, m.slots = rng, rng.Float64()*0.6, rng.IntN(2) == 0, max(1, m.pods()+rng.Int32N(2)*rng.Int32N(4))
	m.note("%+v, %d slots, quota %v, load %d", p, m.slots, m.quota, load)

	m.update(randomTemplate(rng))
	for range rng.IntN(5) {
		for range rng.IntN(25) {
			m.tick()
		}
		switch rng.IntN(8) {
		case 0:
			m.load = rng.Int32N(9)
		case 1:
			m.stolen += min(1, max(0, m.free()))
		case 2:
			m.paused = !m.paused
		case 3:
			m.aborted = true
		default:
			m.update(randomTemplate(rng))
		}
		m.note("load %d, stolen %d, paused %v, aborted %v", m.load, m.stolen, m.paused, m.aborted)
	}
	m.paused = false

	if !m.run(250) {
		m.demand(m.free() == 0 && m.stage.Moving() && (m.report.Phase == WaitingForCapacity || m.report.Phase == RollingBack), "it is stuck, in %s", m.state())
		m.demand(m.total((*modelRevision).isReady) > 0 || m.slots == m.stolen || m.load == 0, "it waits with no pod to serve, in %s", m.state())
		fits := m.slots-m.stolen >= m.largest
		m.demand(!fits || p.Strategy == policy.Availability && p.WhenFull == policy.Wait, "it waits though it fits, in %s", m.state())
		m.slots += 20
		m.note("room appears")
		m.demand(m.run(250), "it does not end with plenty of room, in %s", m.state())
	}
	newest := m.newest()
	if m.report.Phase == Complete {
		m.demand(!newest.crashes, "a revision that crashes was rolled out")
	} else {
		m.demand(newest.crashes || m.aborted || m.stage.RollbackReason != "it crashes" && m.stage.RollbackReason != "", "it was rolled back for no reason")
	}
	for _, r := range m.revisions {
		m.demand(r.name == m.stage.Good || len(r.pods) == 0 || r == newest && len(r.pods) == 1, "%s has pods at the end", r.name)
		m.demand(r.name != m.stage.Good || !r.crashes && m.stage.Share(r.name).Percent == 100, "%s is left to serve", r.name)
	}
	return m
}

func TestEveryHistoryKeepsTheInvariantsAndEnds(t *testing.T) {
	t.Parallel()
	const shards, histories = 2, 10_000
	for shard := range uint64(shards) {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			ends := map[Phase]int{}
			for seed := shard; seed < histories; seed += shards {
				m := history(seed)
				if m.broken != nil {
					t.Fatalf("seed %d: %v", seed, m.broken)
				}
				ends[m.report.Phase]++
			}
			if ends[Complete] == 0 || ends[RolledBack] == 0 {
				t.Errorf("the histories ended in %v", ends)
			}
		})
	}
}
