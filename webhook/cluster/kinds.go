package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
)

// Resource is a resource or a subresource in one version.
type Resource struct {
	schema.GroupVersionResource
	SubResource string
	// Kind is that of the resource, also for a subresource.
	Kind       string
	Namespaced bool
	// Preferred marks the first version that serves the resource.
	Preferred bool
	Verbs     []string

	// takes is the kind that a subresource is sent, such as Scale.
	takes schema.GroupVersionKind
}

// Kinds follows the resources that the API server serves.
type Kinds struct {
	client     discovery.DiscoveryInterface
	refreshing sync.Mutex
	// asked remembers for a second that a miss has caused a refresh.
	asked *cache.Cache[struct{}, struct{}]

	mu        sync.RWMutex
	resources []Resource // the core group first, and in a group the preferred version
	failed    []schema.GroupVersion
	changed   chan struct{}
}

func newKinds(client discovery.DiscoveryInterface) *Kinds {
	return &Kinds{client: client, asked: cache.New[struct{}, struct{}](cache.Options{}), changed: make(chan struct{})}
}

// Changed returns a channel that is closed at the next change.
func (k *Kinds) Changed() <-chan struct{} {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.changed
}

// Unsure reports whether a group, which may hold wildcards, did not answer when it was last asked for its kinds.
func (k *Kinds) Unsure(group string) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.ContainsFunc(k.failed, func(failed schema.GroupVersion) bool { return glob(group, failed.Group) })
}

func (k *Kinds) all() []Resource {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.resources
}

// Refresh asks the API server again. No resource is dropped on doubtful word, since that would
// end its route: neither if its group does not answer, nor by an API server that is still loading its CRDs.
func (k *Kinds) Refresh() error {
	k.refreshing.Lock()
	defer k.refreshing.Unlock()
	starting := k.client.RESTClient().Get().AbsPath("/readyz").Do(context.Background()).Error()
	_, lists, err := k.client.ServerGroupsAndResources()
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return err
	}
	var resources []Resource
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		kinds := map[string]string{}
		for _, served := range list.APIResources {
			kinds[served.Name] = served.Kind
		}
		for _, served := range list.APIResources {
			name, sub, _ := strings.Cut(served.Name, "/")
			resources = append(resources, Resource{
				GroupVersionResource: version.WithResource(name), SubResource: sub, Kind: kinds[name], Namespaced: served.Namespaced, Verbs: served.Verbs,
				takes: schema.GroupVersionKind{Group: cmp.Or(served.Group, version.Group), Version: cmp.Or(served.Version, version.Version), Kind: served.Kind},
			})
		}
	}
	for _, r := range k.all() {
		if apierrors.IsInternalError(starting) || failed[r.GroupVersion()] != nil {
			resources = append(resources, r)
		}
	}
	order := func(a, b Resource) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Resource, b.Resource),
			strings.Compare(a.SubResource, b.SubResource), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	}
	slices.SortStableFunc(resources, order)
	resources = slices.CompactFunc(resources, func(a, b Resource) bool { return order(a, b) == 0 })
	for i, r := range resources {
		resources[i].Preferred = i == 0 || resources[i-1].GroupResource() != r.GroupResource() || resources[i-1].SubResource != r.SubResource
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !reflect.DeepEqual(resources, k.resources) || len(failed) != len(k.failed) {
		close(k.changed)
		k.resources, k.changed = slices.Clone(resources), make(chan struct{})
	}
	k.failed = slices.Collect(maps.Keys(failed))
	return nil
}

// find returns the first match. Without one it asks the API server again, at most once a
// second, and waits for no longer than that, since an admission may be waiting too.
func (k *Kinds) find(matches func(*Resource) bool) (Resource, bool) {
	for asked := false; ; asked = true {
		resources := k.all()
		for i := range resources {
			if resources[i].SubResource == "" && matches(&resources[i]) {
				return resources[i], true
			}
		}
		if asked {
			return Resource{}, false
		}
		k.askAgain()
	}
}

func (k *Kinds) askAgain() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = k.asked.Get(ctx, struct{}{}, func(context.Context) (cache.Entry[struct{}], error) {
		_ = k.Refresh() // the kind is unknown either way
		return cache.Entry[struct{}]{TTL: time.Second}, nil
	})
}

// Find returns the resource that holds a kind. An empty apiVersion means the preferred one.
func (k *Kinds) Find(apiVersion, kind string) (Resource, error) {
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		return Resource{}, err
	}
	resource, ok := k.find(func(r *Resource) bool { return r.Kind == kind && (apiVersion == "" || r.GroupVersion() == version) })
	if !ok {
		err = fmt.Errorf("the cluster does not serve the kind %s", path.Join(apiVersion, kind))
	}
	return resource, err
}

func (k *Kinds) kindOf(resource schema.GroupVersionResource) string {
	found, _ := k.find(func(r *Resource) bool { return r.GroupVersionResource == resource })
	return found.Kind
}

// Match returns the resources of a route, in every version that it covers.
// A wildcard kind never covers what the cluster needs to stay up or to recover.
func (k *Kinds) Match(route policy.Route) (matched []Resource) {
	matches := func(kind schema.GroupVersionKind) bool {
		return glob(route.Kind, kind.Kind) && glob(route.Group, kind.Group) && glob(route.Version, kind.Version)
	}
	wildcard := strings.ContainsAny(cmp.Or(route.Resource, route.Kind), "*?")
	for _, r := range k.all() {
		if route.Resource != "" && !glob(route.Resource, r.Resource) {
			continue
		}
		if matches(r.GroupVersion().WithKind(r.Kind)) {
			ephemeral := route.SubResource == "" && r.Group == "" && r.SubResource == "ephemeralcontainers"
			if (glob(route.SubResource, r.SubResource) || ephemeral) && (!wildcard || !policy.Vital(r.Group, r.Kind, r.SubResource)) {
				matched = append(matched, r)
			}
		} else if route.SubResource+route.Resource == "" && !wildcard && matches(r.takes) {
			matched = append(matched, r)
		}
	}
	return matched
}

func glob(pattern, name string) bool {
	matched, _ := path.Match(pattern, name)
	return matched
}

// followKinds refreshes the kinds when a CRD or an APIService changes. Discovery
// trails those objects, so it asks again at growing intervals, up to a few minutes.
func (c *Cluster) followKinds(ctx context.Context) {
	const soonest, latest = 50 * time.Millisecond, 3 * time.Minute
	poke, poked := newSignal()
	c.OnChange(ctx, Source{Resource: schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}}, poke)
	c.OnChange(ctx, Source{Resource: schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}}, poke)
	for pause := latest; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
			return
		case <-poked:
			pause = soonest
			time.Sleep(pause)
		case <-time.After(pause):
		}
		if err := c.Kinds.Refresh(); err != nil {
			slog.Warn("cannot refresh the served kinds", "error", err)
		}
		pause = min(8*pause, latest)
	}
}

// newSignal returns a function that never blocks, and a channel that receives once for any number of calls.
func newSignal() (send func(), received <-chan struct{}) {
	signal := make(chan struct{}, 1)
	return func() {
		select {
		case signal <- struct{}{}:
		default:
		}
	}, signal
}
