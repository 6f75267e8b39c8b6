package loop

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ebb-serving/ebb/pkg/kube/inform"
)

// Watch enqueues the keys that a change to one of the informer's objects
// concerns, both as it was and as it is. The informer's initial list and its
// relists enqueue nothing unchanged: promotion has covered that.
func Watch[T metav1.Object](l *Loop, informer cache.SharedInformer, concerns func(T) []Key) {
	l.group.watches.add(informer, func(obj metav1.Object) {
		defer inform.Survive(obj)
		if o, ok := obj.(T); ok {
			for _, key := range concerns(o) {
				l.Enqueue(key)
			}
		}
	})
}

// Self concerns the object with the same name.
func Self(o metav1.Object) []Key { return []Key{KeyOf(o)} }

// Label concerns the object that a label names.
func Label(label string) func(metav1.Object) []Key {
	return func(o metav1.Object) []Key { return In(o.GetNamespace(), o.GetLabels()[label]) }
}

// watches gives all the loops of a Group one handler on each informer. Each handler
// has two goroutines and a buffer, and every event passes through them.
type watches struct {
	mu sync.Mutex
	of map[cache.SharedInformer][]func(metav1.Object)
}

func (w *watches) add(informer cache.SharedInformer, changed func(metav1.Object)) {
	w.mu.Lock()
	w.of[informer] = append(w.of[informer], changed)
	first := len(w.of[informer]) == 1
	w.mu.Unlock()
	if first {
		inform.OnChange(informer, func(o metav1.Object) { w.tell(informer, o) })
	}
}

func (w *watches) tell(informer cache.SharedInformer, o metav1.Object) {
	w.mu.Lock()
	all := w.of[informer]
	w.mu.Unlock()
	for _, changed := range all {
		changed(o)
	}
}
