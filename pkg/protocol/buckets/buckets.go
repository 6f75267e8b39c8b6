// Package buckets hashes revisions into the buckets that autoscalers own, and names
// one in a request for an activator's load.
package buckets

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/hash"
	"knative.dev/pkg/reconciler"

	"github.com/ebb-serving/ebb/pkg/settings"
)

// maxRemembered bounds a Layout's memory of keys. When it is full it starts anew.
const maxRemembered = 1 << 17

// A Layout is one way to hash revisions into buckets.
type Layout struct {
	names []string
	set   sets.Set[string]

	// Hashing a key builds a ring each time. hash.BucketSet remembers only
	// 4,096 keys, fewer than a large cluster asks about in turn.
	mu         sync.RWMutex
	remembered map[types.NamespacedName]uint8
}

var layouts sync.Map // of *Layout, by the number of buckets

// LayoutOf returns the Layout with n buckets, from 1 to settings.MaxBuckets.
func LayoutOf(n int) *Layout {
	stored, ok := layouts.Load(n)
	if !ok {
		l := &Layout{remembered: map[types.NamespacedName]uint8{}}
		for i := range n {
			l.names = append(l.names, fmt.Sprintf("autoscaler-bucket-%02d-of-%02d", i, n))
		}
		l.set = sets.New(l.names...)
		stored, _ = layouts.LoadOrStore(n, l)
	}
	l, _ := stored.(*Layout)
	return l
}

// All returns the Bucket that has every revision.
func All() Bucket { return LayoutOf(1).Bucket(0) }

// Len returns the number of buckets.
func (l *Layout) Len() int { return len(l.names) }

// Bucket returns bucket i.
func (l *Layout) Bucket(i int) Bucket { return Bucket{l, i} }

// IndexOf returns the number of the bucket with that name, if the Layout has one.
func (l *Layout) IndexOf(name string) (int, bool) {
	i := slices.Index(l.names, name)
	return i, i >= 0
}

// BucketOf returns the bucket of a revision.
func (l *Layout) BucketOf(key types.NamespacedName) Bucket {
	l.mu.RLock()
	i, ok := l.remembered[key]
	l.mu.RUnlock()
	if !ok {
		name, _ := hash.GetAny(hash.ChooseSubset(l.set, 1, key.String()))
		i = uint8(slices.Index(l.names, name))
		l.mu.Lock()
		if len(l.remembered) >= maxRemembered {
			clear(l.remembered)
		}
		l.remembered[key] = i
		l.mu.Unlock()
	}
	return Bucket{l, int(i)}
}

// A Bucket is a set of revisions that has one owner at a time. Buckets can be
// compared with ==.
type Bucket struct {
	layout *Layout
	index  int
}

var _ reconciler.Bucket = Bucket{}

// Name returns the name of the bucket's Lease.
func (b Bucket) Name() string { return b.layout.names[b.index] }

// Index returns the bucket's number.
func (b Bucket) Index() int { return b.index }

// Has reports whether a revision is in the bucket.
func (b Bucket) Has(key types.NamespacedName) bool { return b.layout.BucketOf(key) == b }

const bucketParam, bucketsParam = "bucket", "of"

// Query names the bucket in a request for an activator's load stream.
func (b Bucket) Query() url.Values {
	return url.Values{bucketParam: {strconv.Itoa(b.index)}, bucketsParam: {strconv.Itoa(b.layout.Len())}}
}

// ParseQuery reads what Query wrote.
func ParseQuery(query url.Values) (Bucket, error) {
	n, err := strconv.Atoi(query.Get(bucketsParam))
	if err != nil || n < 1 || n > settings.MaxBuckets {
		return Bucket{}, fmt.Errorf("%s must be a number of buckets from 1 to %d", bucketsParam, settings.MaxBuckets)
	}
	i, err := strconv.Atoi(query.Get(bucketParam))
	if err != nil || i < 0 || i >= n {
		return Bucket{}, fmt.Errorf("%s must be a number from 0 to %d", bucketParam, n-1)
	}
	return LayoutOf(n).Bucket(i), nil
}
