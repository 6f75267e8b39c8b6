package revision

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/reconciler"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/kube/loop"
)

// memory is what one reconcile of a revision leaves for the next. None of it is worth a write.
type memory struct {
	uid types.UID
	// history is of all its pods, and freshHistory of those of the template generation fresh.
	history, freshHistory diagnosis.History
	fresh                 string

	// events are those of the pod suspect.
	suspect types.UID
	events  polled[[]corev1.Event]
	// check is of the pods that it has, and upgradeCheck of those that it is to get.
	check, upgradeCheck polled[*diagnosis.Finding]
	// metAt is when a check last passed after one that did not.
	metAt time.Time
}

// memories has an entry for each revision that wants pods or waits for something.
// Only the reconcile of its own revision touches an entry.
type memories struct{ byKey sync.Map }

func (all *memories) of(rev *v1.Revision) *memory {
	stored, _ := all.byKey.Load(loop.KeyOf(rev))
	if m, _ := stored.(*memory); m != nil && m.uid == rev.UID {
		return m
	}
	m := &memory{uid: rev.UID, history: diagnosis.Resume(rev.Status.Diagnosis)}
	all.byKey.Store(loop.KeyOf(rev), m)
	return m
}

func (all *memories) forget(key loop.Key) { all.byKey.Delete(key) }

// forgetBucket is for the revisions that another process takes over. They may come back in any state.
func (all *memories) forgetBucket(bucket reconciler.Bucket) {
	for key := range all.byKey.Range {
		if bucket.Has(key.(loop.Key)) {
			all.byKey.Delete(key)
		}
	}
}

// A wait is looked at again after a quarter of its length, within these bounds.
const leastPoll, mostPoll = 2 * time.Second, 30 * time.Second

// polled is something that is read from the API server only while a revision waits
// for it. A cache of Events or Secrets would cost every cluster memory. The zero value has not been read.
type polled[T any] struct {
	value T
	// known says that a read has succeeded.
	known       bool
	since, next time.Time
}

// refresh reads the value if that is due. After an error the last value stands.
func (p *polled[T]) refresh(now time.Time, read func() (T, error)) error {
	if now.Before(p.next) {
		return nil
	}
	if p.since.IsZero() {
		p.since = now
	}
	p.next = now.Add(min(max(now.Sub(p.since)/4, leastPoll), mostPoll))
	value, err := read()
	if err == nil {
		p.value, p.known = value, true
	}
	return err
}
