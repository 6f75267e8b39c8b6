package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/ebb-serving/ebb/pkg/protocol/explain"
)

func (l poolListing) write(p *page) {
	if len(l.Pools) == 0 {
		p.line("The cluster has no CapacityPool.")
	}
	for i, v := range l.Pools {
		if i > 0 {
			p.line("")
		}
		v.write(p)
	}
}

func (v poolView) write(p *page) {
	switch {
	case v.Ready.Status == corev1.ConditionFalse:
		p.headline(bad, "Failed", "%s (%s) %s", v.Name, v.Ready.Reason, v.Ready.Message)
	case v.Allocation == nil:
		p.headline(warning, "Waiting", "%s: %s", v.Name, sentence(v.Unanswered))
	default:
		p.headline(good, "Ready", "%s.", v.usage())
	}
	if v.MembersFit != nil {
		p.line("%s", v.MembersFit.Message)
	}
	a := v.Allocation
	if a == nil {
		return
	}
	if a.Others > 0 {
		p.line("Other workloads hold %d more on its nodes.", a.Others)
	}
	writeHolders(p, a)
	writeQueue(p, a)
	writeShares(p, a)
	if a.Asleep > 0 {
		p.line("")
		p.line("%s at zero not shown.", counted(a.Asleep, "revision"))
	}
}

// podStates are in the order in which they are printed.
var podStates = []explain.PodState{explain.PodBusy, explain.PodIdle, explain.PodStarting, explain.PodLeaving, explain.PodPending}

// stateCounts are of pods or of devices.
type stateCounts map[explain.PodState]int32

func (n stateCounts) add(m *explain.Member, each int32) {
	for _, pod := range m.Pods {
		n[pod.State] += each
	}
}

func (n stateCounts) words() (parts []string) {
	for _, state := range podStates {
		if n[state] > 0 {
			parts = append(parts, fmt.Sprint(n[state], " ", strings.ToLower(string(state))))
		}
	}
	return parts
}

// usage needs an Allocation.
func (v poolView) usage() string {
	a, devices := v.Allocation, stateCounts{}
	for i := range a.Members {
		devices.add(&a.Members[i], a.Members[i].DevicesPerPod)
	}
	delete(devices, explain.PodPending) // Such a pod holds nothing.
	parts := append(devices.words(), fmt.Sprint(max(a.Capacity-a.Held, 0), " free"))
	return fmt.Sprintf("%s has %d %s: %s", v.Name, a.Capacity, v.Devices, strings.Join(parts, ", "))
}

// age is as kubectl writes it.
func age(since, now time.Time) string { return duration.HumanDuration(max(now.Sub(since), 0)) }

func writeHolders(p *page, a *explain.Pool) {
	rows := [][]string{{"NAMESPACE", "HOLDER", "DEVICES", "PODS", "RUNNING", "LAST REQUEST"}}
	for i := range a.Members {
		m, pods, last := &a.Members[i], stateCounts{}, ""
		if len(m.Pods) == 0 {
			continue
		}
		pods.add(m, 1)
		switch {
		case m.InFlight > 0:
			last = "now"
		case !m.LastRequest.IsZero():
			last = age(m.LastRequest, a.Time) + " ago"
		}
		held := (int32(len(m.Pods)) - pods[explain.PodPending]) * m.DevicesPerPod
		rows = append(rows, []string{m.Namespace, m.Revision, fmt.Sprint(held), strings.Join(pods.words(), ", "), fmt.Sprint(max(m.InFlight-m.Queued, 0)), last})
	}
	p.section(rows)
}

// writeQueue has the longest wait first.
func writeQueue(p *page, a *explain.Pool) {
	waiting := slices.DeleteFunc(slices.Clone(a.Members), func(m explain.Member) bool { return m.Wait == nil })
	slices.SortStableFunc(waiting, func(a, b explain.Member) int { return a.Wait.Since.Compare(b.Wait.Since) })
	rows := [][]string{{"NAMESPACE", "WAITING", "DEVICES", "FOR", "QUEUE", "WHY"}}
	for i := range waiting {
		m := &waiting[i]
		rows = append(rows, []string{m.Namespace, m.Revision, fmt.Sprint(lackedPods(m) * m.DevicesPerPod), age(m.Wait.Since, a.Time), fmt.Sprint(m.Queued), m.Wait.Because})
	}
	p.section(rows)
}

// lackedPods is at least one, since a pod that calls for a new node has its grant and still waits.
func lackedPods(m *explain.Member) int32 { return max(m.Wanted-m.Granted, 1) }

// writeShares writes nothing for a lone namespace that no share or quota sets apart.
func writeShares(p *page, a *explain.Pool) {
	if len(a.Namespaces) == 1 && a.Namespaces[0].Guarantee == 0 && a.Namespaces[0].Limit == nil {
		return
	}
	rows := [][]string{{"NAMESPACE", "HOLDS", "GUARANTEE", "LIMIT", "WEIGHT"}}
	for _, n := range a.Namespaces {
		limit := ""
		if n.Limit != nil {
			limit = fmt.Sprint(*n.Limit)
		}
		rows = append(rows, []string{n.Name, fmt.Sprint(n.Held), fmt.Sprint(n.Guarantee), limit, fmt.Sprint(n.Weight)})
	}
	p.section(rows)
}

// section is a table after an empty line, unless it has only its header.
func (p *page) section(rows [][]string) {
	if len(rows) > 1 {
		p.line("")
		p.table(rows)
	}
}
