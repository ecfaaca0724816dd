package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	// The pause between attempts doubles from soonest up to latest, or to latestIfRefused
	// if the API server answers that the resource is forbidden or unknown.
	soonest, latest, latestIfRefused = 250 * time.Millisecond, 3 * time.Second, 15 * time.Second
)

// Source names what to watch: a resource, optionally in one namespace, by one name or by a label selector.
type Source struct {
	Resource                  schema.GroupVersionResource
	Namespace, Name, Selector string
}

func (s Source) narrow(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector = s.Selector
	if s.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.Name).String()
	}
	return options
}

// Mirror keeps a current value for each watched object. Unlike an informer, it does
// not hold the objects. While the API server is away it keeps the last values.
type Mirror[T any] struct {
	keep func(metav1.Object, T) T
	// changed is told of each change as a whole, and of a failed list. each is told of every object in it.
	changed func()
	each    func(key types.NamespacedName, before, after T)

	tried   chan struct{}
	listing atomic.Bool
	restart atomic.Pointer[context.CancelFunc]

	mu      sync.RWMutex
	values  map[types.NamespacedName]T // nil until the first list
	version string                     // the resourceVersion that values are as of
	err     error
}

// Watch mirrors a source until ctx ends. keep gets each object, which it may take
// over, and its previous value. changed, if not nil, is called after each change.
func Watch[T any](ctx context.Context, c *Cluster, source Source, keep func(*unstructured.Unstructured, T) T, changed func()) *Mirror[T] {
	client := c.dynamic.Resource(source.Resource).Namespace(source.Namespace)
	m := &Mirror[T]{changed: changed, tried: make(chan struct{})}
	m.keep = func(object metav1.Object, previous T) T { return keep(object.(*unstructured.Unstructured), previous) }
	go m.run(ctx, source, client.Watch, func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	})
	return m
}

// WatchMetadata is [Watch] for metadata, of which keep must not read annotations and managedFields. changed is
// called, from one goroutine, once a value that differs is stored. An absent object's value is zero.
// [Mirror.Wait] returns after the calls for the first list.
func WatchMetadata[T comparable](ctx context.Context, c *Cluster, source Source,
	keep func(*metav1.PartialObjectMetadata, T) T, changed func(key types.NamespacedName, before, after T),
) *Mirror[T] {
	client := c.Metadata.Resource(source.Resource).Namespace(source.Namespace)
	m := &Mirror[T]{tried: make(chan struct{})}
	m.keep = func(object metav1.Object, previous T) T {
		return keep(object.(*metav1.PartialObjectMetadata), previous)
	}
	m.each = func(key types.NamespacedName, before, after T) {
		if before != after {
			changed(key, before, after)
		}
	}
	go m.run(ctx, source, client.Watch, func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := client.List(ctx, options)
		for i := 0; err == nil && i < len(page.Items); i++ {
			page.Items[i].ManagedFields, page.Items[i].Annotations = nil, nil // all pages are held at once
		}
		return page, err
	})
	return m
}

// OnChange calls changed whenever an object of the source changes, until ctx ends.
func (c *Cluster) OnChange(ctx context.Context, source Source, changed func()) {
	WatchMetadata(ctx, c, source, func(object *metav1.PartialObjectMetadata, _ string) string { return object.ResourceVersion },
		func(types.NamespacedName, string, string) { changed() })
}

func (m *Mirror[T]) run(ctx context.Context, source Source, follow cache.WatchFuncWithContext, list cache.ListWithContextFunc) {
	lister := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			m.listing.Store(true)
			defer m.listing.Store(false)
			// Any version will not do: an API server's cache may lack a policy that was enforced before.
			options.ResourceVersion = ""
			objects, err := list(ctx, source.narrow(options))
			if err != nil && ctx.Err() == nil {
				m.update(func() { m.err = fmt.Errorf("list %s: %w", source.Resource.GroupResource(), err) }, nil)
			}
			return objects, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			changes, err := follow(ctx, source.narrow(options))
			if utilnet.IsConnectionRefused(err) {
				// The reflector would resume. After a restore of etcd, a watch from a lost version tells of nothing.
				return nil, errors.New("the API server refuses connections")
			}
			return changes, err
		},
	}}
	for pause := soonest; ctx.Err() == nil; {
		attempt, restart := context.WithCancel(ctx)
		m.restart.Store(&restart)
		// The backoff is for a 429. The default waits up to a minute.
		options := cache.ReflectorOptions{Name: source.Resource.Resource, Backoff: &wait.Backoff{Duration: soonest, Factor: 2, Jitter: 0.5, Steps: 4, Cap: latest}}
		began := time.Now()
		err := cache.NewReflectorWithOptions(lister, nil, store[T]{m}, options).ListAndWatchWithContext(attempt)
		if time.Since(began) > latest {
			pause = soonest // a watch that ends at once gives no error, so only its length shows that it worked
		}
		if err != nil && pause == soonest && attempt.Err() == nil {
			slog.Warn("cannot watch", "resource", source.Resource.GroupResource().String(), "error", err)
		}
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			pause = min(2*pause, latestIfRefused)
		} else {
			pause = min(2*pause, latest)
		}
		select {
		case <-attempt.Done():
		case <-time.After(wait.Jitter(pause, 0.25)):
		}
		restart()
	}
}

// relist gives up on the watch and lists again, unless a list is under way. Call it after [Mirror.Wait].
func (m *Mirror[T]) relist() {
	if !m.listing.Load() {
		(*m.restart.Load())()
	}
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

// Err returns the error of the latest list.
func (m *Mirror[T]) Err() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.err
}

// Get returns the value of one object.
func (m *Mirror[T]) Get(namespace, name string) (value T, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	value, ok = m.values[types.NamespacedName{Namespace: namespace, Name: name}]
	return value, ok
}

// All returns a copy of every value, by name.
func (m *Mirror[T]) All() map[types.NamespacedName]T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.values)
}

// Values returns every value, in no order.
func (m *Mirror[T]) Values() []T {
	values, _ := m.valuesAsOf()
	return values
}

func (m *Mirror[T]) valuesAsOf() (values []T, version string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(make([]T, 0, len(m.values)), maps.Values(m.values)), m.version
}

// update makes a change, and tells of it. before holds the earlier values of the objects that it touches.
func (m *Mirror[T]) update(change func(), before map[types.NamespacedName]T) {
	m.mu.Lock()
	initial := m.values == nil && m.err == nil
	change()
	m.mu.Unlock()
	if m.each != nil {
		for key, value := range before {
			m.each(key, value, m.values[key])
		}
	}
	if initial {
		close(m.tried)
	}
	if m.changed != nil {
		m.changed()
	}
}

// store is a Mirror's side toward its reflector, which calls it from one goroutine.
type store[T any] struct{ *Mirror[T] }

func identify(item any) (metav1.Object, types.NamespacedName) {
	object := item.(metav1.Object)
	return object, types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (s store[T]) Update(item any) error { return s.Add(item) }
func (s store[T]) Resync() error         { return nil }

func (s store[T]) Add(item any) error {
	object, key := identify(item)
	version, before := object.GetResourceVersion(), s.values[key]
	value := s.keep(object, before)
	s.update(func() { s.values[key], s.version = value, version }, map[types.NamespacedName]T{key: before})
	return nil
}

func (s store[T]) Delete(item any) error {
	object, key := identify(item)
	s.update(func() {
		delete(s.values, key)
		s.version = object.GetResourceVersion()
	}, map[types.NamespacedName]T{key: s.values[key]})
	return nil
}

func (s store[T]) Replace(items []any, version string) error {
	values, before := make(map[types.NamespacedName]T, len(items)), map[types.NamespacedName]T{}
	maps.Copy(before, s.values)
	for _, item := range items {
		object, key := identify(item)
		before[key], values[key] = s.values[key], s.keep(object, s.values[key])
	}
	s.update(func() { s.values, s.version, s.err = values, version, nil }, before)
	return nil
}
