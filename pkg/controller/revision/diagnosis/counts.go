package diagnosis

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ebb-serving/ebb/pkg/controller/internal/recheck"
	"github.com/ebb-serving/ebb/pkg/kube/podstate"
)

// PodCounts counts the pods that hold capacity or wait for it. Like quota and the
// scheduler, it leaves out those whose containers have ended for good, and like quota those that are lost.
type PodCounts struct {
	// Live pods are not being deleted. Placed of them have a node, and Ready can serve.
	Live, Placed, Ready int32
	// Leaving pods are being deleted. LeavingPlaced of them have a node.
	Leaving, LeavingPlaced int32
}

// All returns the live and the leaving pods together.
func (c PodCounts) All() int32 { return c.Live + c.Leaving }

// Plus returns the sum of two counts.
func (c PodCounts) Plus(d PodCounts) PodCounts {
	return PodCounts{c.Live + d.Live, c.Placed + d.Placed, c.Ready + d.Ready, c.Leaving + d.Leaving, c.LeavingPlaced + d.LeavingPlaced}
}

// CountPods returns the PodCounts of some pods.
func CountPods(pods []*corev1.Pod, now time.Time) (c PodCounts) {
	for _, pod := range pods {
		if !podstate.Holds(pod, now) {
			continue
		}
		count, placed := &c.Live, &c.Placed
		if pod.DeletionTimestamp != nil {
			count, placed = &c.Leaving, &c.LeavingPlaced
		}
		*count++
		if pod.Spec.NodeName != "" {
			*placed++
		}
		if podstate.Serving(pod) {
			c.Ready++
		}
	}
	return c
}

// NextLoss returns when time alone next changes the PodCounts of some pods, or zero.
func NextLoss(pods []*corev1.Pod, now time.Time) (at time.Time) {
	for _, pod := range pods {
		at = recheck.Earliest(now, at, podstate.LostAt(pod))
	}
	return at
}
