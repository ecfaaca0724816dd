package global

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// minRefresh bounds how often an entry calls, and callTimeout each call.
	minRefresh, callTimeout = time.Second, 30 * time.Second
	// retryCallAfter is the wait after a failed call, if the interval is longer.
	retryCallAfter = 5 * time.Second
)

// entry is one generation of a GlobalContextEntry and its latest data.
type entry struct {
	written *api.GlobalContextEntry
	stop    context.CancelFunc
	tried   chan struct{}
	state   atomic.Pointer[state]
	changed func()
}

// state is the outcome of a load. Its data and each projection are worked out at their first use.
type state struct {
	// data is by the name that policies read: the entry's, or entry.projection.
	data map[string]func() (any, error)
	err  error
	at   metav1.Time
}

func (e *Entries) load(written *api.GlobalContextEntry) *entry {
	ctx, stop := context.WithCancel(e.ctx)
	loaded := &entry{written: written, stop: stop, tried: make(chan struct{}), changed: e.statuses.Poke}
	switch spec := written.Spec; {
	case spec.KubernetesResource != nil:
		go loaded.watch(ctx, e.cluster, *spec.KubernetesResource)
	case spec.APICall != nil:
		go loaded.poll(ctx, e.cluster, *spec.APICall)
	default:
		loaded.set(nil, errors.New("it needs kubernetesResource or apiCall"))
	}
	return loaded
}

func (e *entry) get(ctx context.Context, name string) (any, error) {
	select {
	case <-e.tried:
	case <-ctx.Done():
		return nil, fmt.Errorf("GlobalContextEntry %s is not loaded yet", e.written.Name)
	}
	state := e.state.Load()
	if state.err != nil {
		return nil, fmt.Errorf("GlobalContextEntry %s is not ready: %w", e.written.Name, state.err)
	}
	if state.data[name] == nil {
		return nil, fmt.Errorf("GlobalContextEntry %q has no projection %q", e.written.Name, name[len(e.written.Name)+1:])
	}
	return state.data[name]()
}

// set is called from one goroutine.
func (e *entry) set(data func() any, err error) {
	data = sync.OnceValue(data)
	named := map[string]func() (any, error){e.written.Name: func() (any, error) { return data(), nil }}
	for _, p := range e.written.Spec.Projections {
		named[e.written.Name+"."+p.Name] = sync.OnceValues(func() (any, error) { return policy.Project(p.JMESPath, data()) })
	}
	if e.state.Swap(&state{named, err, metav1.Now().Rfc3339Copy()}) == nil {
		close(e.tried)
	}
	e.changed()
}

func (e *entry) watch(ctx context.Context, c *cluster.Cluster, watched api.WatchedResource) {
	var mirror *cluster.Mirror[policy.Object]
	started := make(chan struct{})
	defer close(started)
	source := cluster.Source{Resource: schema.GroupVersionResource{Group: watched.Group, Version: watched.Version, Resource: watched.Resource}, Namespace: watched.Namespace}
	keep := func(object *unstructured.Unstructured, _ policy.Object) policy.Object {
		return cluster.ToObject(object)
	}
	mirror = cluster.Watch(ctx, c, source, keep, func() {
		<-started
		// The last objects stand in while the API server is away, but not once it refuses them.
		err := mirror.Err()
		if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			err = mirror.Wait(ctx)
		}
		e.set(func() any {
			objects, all := []any{}, mirror.All()
			for _, name := range slices.SortedFunc(maps.Keys(all), func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) }) {
				objects = append(objects, all[name])
			}
			return objects
		}, err)
	})
}

func (e *entry) poll(ctx context.Context, c *cluster.Cluster, repeated api.RepeatedCall) {
	call, interval := policy.GlobalCall(repeated.APICall), 10*time.Minute
	if repeated.RefreshInterval != nil {
		interval = max(repeated.RefreshInterval.Duration, minRefresh)
	}
	for failures := 0; ; {
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := c.Call(bounded, call)
		cancel()
		pause := interval
		if failures++; err == nil {
			failures = 0
		} else {
			pause = min(interval, retryCallAfter)
		}
		if err == nil || failures >= repeated.RetryLimit || e.state.Load() == nil {
			e.set(func() any { return reply }, err)
		}
		if !work.Sleep(ctx, pause) {
			return
		}
	}
}
