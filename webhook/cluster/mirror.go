package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/attestgate/attestgate/policy"
)

// Source names what to watch: a resource, optionally in one namespace or by one name.
type Source struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
}

// Mirror keeps a current value for each watched object. Unlike an informer, it does
// not hold the objects. While the API server is away it keeps the last values.
type Mirror[T any] struct {
	keep    func(metav1.Object, T) T
	changed func()
	tried   chan struct{}
	onTried sync.Once

	mu     sync.RWMutex
	values map[types.NamespacedName]T // nil until the first list
	err    error
}

// Watch mirrors a source until ctx ends. keep gets each object, which it may take
// over, and its previous value. changed, if not nil, is called after each change.
func Watch[T any](ctx context.Context, c *Cluster, source Source, keep func(*unstructured.Unstructured, T) T, changed func()) *Mirror[T] {
	client := c.Dynamic.Resource(source.Resource).Namespace(source.Namespace)
	list, follow := client.List, client.Watch
	if source.holdsPolicies() {
		list, follow = noting(c, list), noting(c, follow)
	}
	return mirror(ctx, source, list, follow, changed, func(object metav1.Object, previous T) T {
		return keep(object.(*unstructured.Unstructured), previous)
	})
}

// OnChange calls changed whenever an object of the source changes, until ctx ends. It fetches only metadata.
func (c *Cluster) OnChange(ctx context.Context, source Source, changed func()) {
	client := c.Metadata.Resource(source.Resource).Namespace(source.Namespace)
	mirror(ctx, source, client.List, client.Watch, changed, func(metav1.Object, struct{}) struct{} { return struct{}{} })
}

func mirror[T any, L runtime.Object](ctx context.Context, source Source,
	list func(context.Context, metav1.ListOptions) (L, error), follow func(context.Context, metav1.ListOptions) (watch.Interface, error),
	changed func(), keep func(metav1.Object, T) T,
) *Mirror[T] {
	m := &Mirror[T]{keep: keep, changed: changed, tried: make(chan struct{})}
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		if source.Name != "" {
			options.FieldSelector = fields.OneTermEqualSelector("metadata.name", source.Name).String()
		}
		return options
	}
	lister := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// Any version will not do: an API server's cache may lack a policy that was enforced before.
			options.ResourceVersion = ""
			objects, err := list(ctx, narrow(options))
			if err != nil {
				m.update(func() { m.err = fmt.Errorf("list %s: %w", source.Resource.GroupResource(), err) })
			}
			return objects, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return follow(ctx, narrow(options))
		},
	}}
	// The default waits up to a minute.
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 4, Cap: 3 * time.Second}
	if source.holdsPolicies() {
		backoff.Cap = policyRetry
	}
	go cache.NewReflectorWithOptions(lister, nil, store[T]{m}, cache.ReflectorOptions{Name: source.Resource.Resource, Backoff: backoff}).RunWithContext(ctx)
	return m
}

// listThenWatch turns off streamed lists, which cost a failed attempt on the clusters that lack them.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// Wait waits for the first attempt to list. It returns an error until an attempt succeeds.
func (m *Mirror[T]) Wait(ctx context.Context) error {
	select {
	case <-m.tried:
	case <-ctx.Done():
		return ctx.Err()
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.values == nil {
		return m.err
	}
	return nil
}

// Get returns the value of one object.
func (m *Mirror[T]) Get(namespace, name string) (value T, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	value, ok = m.values[types.NamespacedName{Namespace: namespace, Name: name}]
	return value, ok
}

// Values returns every value, in no order.
func (m *Mirror[T]) Values() []T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(make([]T, 0, len(m.values)), maps.Values(m.values))
}

func (m *Mirror[T]) update(change func()) {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	m.onTried.Do(func() { close(m.tried) })
	if m.changed != nil {
		m.changed()
	}
}

// store is a Mirror's side toward its reflector, which calls it from one goroutine.
type store[T any] struct{ *Mirror[T] }

func keyOf(object any) types.NamespacedName {
	return types.NamespacedName{Namespace: object.(metav1.Object).GetNamespace(), Name: object.(metav1.Object).GetName()}
}

func (s store[T]) Update(object any) error { return s.Add(object) }
func (s store[T]) Resync() error           { return nil }

func (s store[T]) Add(object any) error {
	key := keyOf(object)
	value := s.keep(object.(metav1.Object), s.values[key])
	s.update(func() { s.values[key] = value })
	return nil
}

func (s store[T]) Delete(object any) error {
	s.update(func() { delete(s.values, keyOf(object)) })
	return nil
}

func (s store[T]) Replace(objects []any, _ string) error {
	values := make(map[types.NamespacedName]T, len(objects))
	for _, object := range objects {
		key := keyOf(object)
		values[key] = s.keep(object.(metav1.Object), s.values[key])
	}
	s.update(func() { s.values = values })
	return nil
}

// ToObject makes an engine's object, without managedFields, out of a client's, which it takes over.
func ToObject(object *unstructured.Unstructured) policy.Object {
	object.SetManagedFields(nil)
	return toFloats(object.Object).(policy.Object)
}

func toFloats(node any) any {
	switch node := node.(type) {
	case int64:
		return float64(node)
	case map[string]any:
		for key, value := range node {
			node[key] = toFloats(value)
		}
	case []any:
		for i, value := range node {
			node[i] = toFloats(value)
		}
	}
	return node
}
