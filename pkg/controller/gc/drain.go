package gc

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
	"github.com/ebb-serving/ebb/pkg/kube/podstate"
)

const (
	// settleTime is how long a revision must be seen idle. In that time an autoscaler hears of
	// the last requests that an activator holds, even one that has just started.
	settleTime = 5 * time.Second
	// drainPoll is how often the caches are asked about a revision that is not drained.
	drainPoll = time.Second
)

// usage is what shows whether a revision still has requests.
type usage struct {
	// autoscaler is nil if the revision has none.
	autoscaler *v1alpha1.PodAutoscaler
	// staged says that a rollout bounds its pods, so that requests may wait though it wants none.
	staged bool
	pods   []*corev1.Pod
}

// idle reports that the autoscaler knows a revision to be unrouted and wants no pod
// for it, which it would for one request, and that the last pod has finished.
func (u usage) idle() bool {
	if u.staged || slices.ContainsFunc(u.pods, func(pod *corev1.Pod) bool { return !podstate.Ended(pod) }) {
		return false
	}
	pa := u.autoscaler
	return pa == nil ||
		pa.Spec.Reachability == v1alpha1.Unreachable && pa.Status.ObservedGeneration == pa.Generation && ptr.Equal(pa.Status.DesiredScale, new(int32(0)))
}

// drained reports that a revision in reserve has no accepted request left. idleSince is zero unless it
// is idle. No request outlasts its timeout, so a lost node or autoscaler keeps no revision for ever.
func drained(rev *v1.Revision, idleSince, now time.Time) bool {
	timeout := time.Duration(ptr.Deref(rev.Spec.TimeoutSeconds, 0)) * time.Second
	return !idleSince.IsZero() && now.Sub(idleSince) >= settleTime || now.Sub(lastActive(rev)) >= timeout+settleTime
}

// idleTimes has, by Configuration, since when each revision that waits to be deleted has been seen idle.
type idleTimes struct {
	mu    sync.Mutex
	since map[loop.Key]map[types.UID]time.Time
}

// observe replaces a Configuration's idle revisions, and returns since when each has been so.
func (t *idleTimes) observe(config loop.Key, idle []types.UID, now time.Time) map[types.UID]time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	since := map[types.UID]time.Time{}
	for _, uid := range idle {
		since[uid] = now
		if earlier, seen := t.since[config][uid]; seen {
			since[uid] = earlier
		}
	}
	t.since[config] = since
	if len(since) == 0 {
		delete(t.since, config)
	}
	return since
}
