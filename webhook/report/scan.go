package report

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	scanWorkers = 4
	// A scan starts when the policies have been left alone for quietTime, or after maxQuietTries of it,
	// so that applying a folder of them writes each report once.
	quietTime, maxQuietTries = 500 * time.Millisecond, 10
)

// subject is an object that has a report or may need one.
type subject struct {
	kind schema.GroupKind
	types.NamespacedName
	uid types.UID
}

// kind is a kind that some rule gives results for.
type kind struct {
	// scanned are the versions to scan it in. It is watched as resource even without any, for deletions.
	resource cluster.Resource
	scanned  []cluster.Resource
	*follower
}

// plan is what the scanner works to. Its policies change only together with its kinds.
type plan struct {
	*rules
	set   *policy.Set
	kinds map[schema.GroupKind]*kind
}

// scanner is one term of the leader's scanning. It keeps no object but the page in hand.
type scanner struct {
	*Reporter
	store    store
	queue    *work.Queue[subject]
	registry *rate.Limiter
	plan     atomic.Pointer[plan]
	// listed holds a listedObject for each subject that a list has queued.
	listed sync.Map

	mu      sync.Mutex
	reports map[types.UID]known
}

// Scan keeps the reports of all existing objects true until ctx ends.
func (r *Reporter) Scan(ctx context.Context) error {
	if !r.awaitWork(ctx) {
		return nil
	}
	s := &scanner{
		Reporter: r, store: r.newStore(), queue: work.NewQueue[subject]("scan", 2*time.Second), reports: map[types.UID]known{},
		registry: rate.NewLimiter(rate.Limit(r.RegistryRate), max(1, int(r.RegistryRate))),
	}
	s.plan.Store(&plan{})
	for _, resource := range []schema.GroupVersionResource{policyReports, clusterPolicyReports} {
		work.Watch(ctx, r.Cluster, resource, "", managedByUs, s.reportChanged).Wait()
	}
	s.watchNamespaces(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	start := sync.OnceFunc(func() { workers.Go(func() { s.queue.Run(ctx, scanWorkers, s.reconcile) }) })
	defer start()

	interval := time.NewTicker(r.Interval)
	defer interval.Stop()
	for due := true; ctx.Err() == nil; {
		kindsChanged, snapshot := r.Cluster.Kinds.Changed(), r.quietPolicies(ctx)
		if s.replan(ctx, snapshot.Set) || due {
			s.rescan()
		}
		start()
		due = false
		select {
		case <-ctx.Done():
		case <-snapshot.Stale:
		case <-kindsChanged:
		case <-interval.C:
			due = true
		}
	}
	return nil
}

const managedByUs = work.ManagedBy + "=" + work.Manager

// awaitWork waits until reports are served, and there is a rule that gives results or a report left from one.
func (r *Reporter) awaitWork(ctx context.Context) bool {
	exist := func(resource schema.GroupVersionResource) bool {
		list, err := r.Cluster.Metadata.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1, LabelSelector: managedByUs})
		return err != nil || len(list.Items) > 0
	}
	for ctx.Err() == nil {
		kindsChanged, snapshot := r.Cluster.Kinds.Changed(), r.Policies.Current()
		if r.Cluster.Kinds.Match(policy.Route{Group: policyReports.Group, Version: policyReports.Version, Kind: "PolicyReport"}) == nil {
			slog.Warn("writing no reports until their CRDs in charts/attestgate/crds are applied")
		} else if len(r.rules(snapshot.Set).all) > 0 || exist(policyReports) || exist(clusterPolicyReports) {
			return true
		}
		select {
		case <-ctx.Done():
		case <-snapshot.Stale:
		case <-kindsChanged:
		}
	}
	return false
}

func (r *Reporter) quietPolicies(ctx context.Context) *cluster.Snapshot {
	for range maxQuietTries {
		if snapshot := r.Policies.Current(); !work.Sleep(ctx, quietTime) || snapshot == r.Policies.Current() {
			break
		}
	}
	return r.Policies.Current()
}

// replan watches the kinds that the rules match and no others. It reports whether the rules or the kinds changed.
func (s *scanner) replan(ctx context.Context, set *policy.Set) bool {
	old, next := s.plan.Load(), &plan{rules: s.rules(set), set: set, kinds: map[schema.GroupKind]*kind{}}
	matched := map[[4]string][]cluster.Resource{}
	for _, rule := range next.all {
		for _, route := range rule.Routes() {
			pattern := [4]string{route.Group, route.Version, route.Kind, route.SubResource}
			if _, ok := matched[pattern]; !ok {
				matched[pattern] = work.Resources(s.Cluster.Kinds, route)
			}
			for _, resource := range matched[pattern] {
				name := schema.GroupKind{Group: resource.Group, Kind: resource.Kind}
				if next.kinds[name] == nil {
					next.kinds[name] = &kind{resource: resource}
				}
				k := next.kinds[name]
				if rule.Policy.Background && work.Creates(route) && !slices.ContainsFunc(k.scanned, func(r cluster.Resource) bool { return r.Version == resource.Version }) {
					k.scanned = append(k.scanned, resource)
				}
			}
		}
	}
	for name, k := range old.kinds {
		if kept := next.kinds[name]; kept != nil && kept.resource.GroupVersionResource == k.resource.GroupVersionResource {
			kept.follower = k.follower
		} else {
			k.stop()
		}
	}
	for name, k := range next.kinds {
		if k.follower == nil {
			k.follower = s.follow(ctx, name, k.resource)
		}
	}
	s.plan.Store(next)
	return old.set != set || !maps.EqualFunc(old.kinds, next.kinds, func(a, b *kind) bool { return a.follower == b.follower && reflect.DeepEqual(a.scanned, b.scanned) })
}

// watchNamespaces scans a namespace's objects again when its labels change, since rules select by them.
func (s *scanner) watchNamespaces(ctx context.Context) {
	labels := map[string]string{}
	work.Watch(ctx, s.Cluster, corev1.SchemeGroupVersion.WithResource("namespaces"), "", "", func(change work.Change) {
		before, known := labels[change.Name]
		if change.Meta == nil {
			delete(labels, change.Name)
			return
		}
		if labels[change.Name] = work.Sum(change.Meta.Labels); !known || labels[change.Name] == before {
			return
		}
		for name, k := range s.plan.Load().kinds {
			k.watcher.Each(func(object types.NamespacedName, version work.Version) {
				if object.Namespace == change.Name {
					// The engine's own copy of the namespace comes from another watch.
					s.queue.AddAfter(subject{name, object, version.UID}, time.Second)
				}
			})
		}
	})
}
