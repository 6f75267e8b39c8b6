package inventory

import (
	"context"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

type key = types.NamespacedName

// A digest follows one kind and keeps a V for each object that matters. An informer
// would keep something of every pod in the cluster, and tell of every heartbeat.
type digest[T metav1.Object, V any] struct {
	// reduce returns nil for an object that does not matter.
	reduce  func(T) *V
	changed func()

	// mu is the Inventory's, and guards the rest. It is not held while changed is called.
	mu     *sync.RWMutex
	values map[key]*V // nil until the first list is in
	// version rises with each change of values.
	version int
}

type client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// follow fills d until ctx ends, with the objects that a field selector chooses.
func follow[T metav1.Object, V any, L runtime.Object](ctx context.Context, kube kubernetes.Interface, c client[L], fields string, d *digest[T, V]) *digest[T, V] {
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			o.FieldSelector = fields
			return c.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.FieldSelector = fields
			return c.Watch(ctx, o)
		},
	}, kube)
	var kind T
	go cache.NewReflector(source, kind, d, 0).RunWithContext(ctx)
	return d
}

func (d *digest[T, V]) syncedLocked() bool { return d != nil && d.values != nil }

// entry is an object as a digest takes it.
type entry[V any] struct {
	metav1.ObjectMeta

	value *V
}

func (d *digest[T, V]) entryOf(obj any) *entry[V] {
	if o, whole := obj.(T); whole {
		return &entry[V]{metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName()}, d.reduce(o)}
	}
	return obj.(*entry[V])
}

// Transformer implements cache.TransformingStore, so that a streamed list is never whole in memory.
func (d *digest[T, V]) Transformer() cache.TransformFunc {
	return func(obj any) (any, error) { return d.entryOf(obj), nil }
}

// Add implements cache.ReflectorStore.
func (d *digest[T, V]) Add(obj any) error { return d.Update(obj) }

// Update implements cache.ReflectorStore.
func (d *digest[T, V]) Update(obj any) error {
	e := d.entryOf(obj)
	d.set(key{Namespace: e.Namespace, Name: e.Name}, e.value)
	return nil
}

// Delete implements cache.ReflectorStore.
func (d *digest[T, V]) Delete(obj any) error {
	e := d.entryOf(obj)
	d.set(key{Namespace: e.Namespace, Name: e.Name}, nil)
	return nil
}

func (d *digest[T, V]) set(k key, value *V) {
	d.mu.Lock()
	if reflect.DeepEqual(d.values[k], value) {
		d.mu.Unlock()
		return
	}
	d.version++
	d.values[k] = value
	if value == nil {
		delete(d.values, k)
	}
	d.mu.Unlock()
	d.changed()
}

// Replace implements cache.ReflectorStore.
func (d *digest[T, V]) Replace(objects []any, _ string) error {
	values := map[key]*V{}
	for _, obj := range objects {
		if e := d.entryOf(obj); e.value != nil {
			values[key{Namespace: e.Namespace, Name: e.Name}] = e.value
		}
	}
	d.mu.Lock()
	d.values = values
	d.version++
	d.mu.Unlock()
	d.changed()
	return nil
}

// Resync implements cache.ReflectorStore.
func (*digest[T, V]) Resync() error { return nil }
