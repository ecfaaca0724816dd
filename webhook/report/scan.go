package report

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// A scan starts when the policies have been left alone for quietTime, or after maxQuietTries of it,
// so that applying a folder of them writes each report once.
const quietTime, maxQuietTries = 500 * time.Millisecond, 10

// subject is an object that has a report or may need one.
type subject struct {
	kind schema.GroupKind
	types.NamespacedName
	uid types.UID
}

// plan is what the scanner works to. Its policies change only together with its kinds.
type plan struct {
	set   *policy.Set
	kinds map[schema.GroupKind]*kind
}

// kind is a kind that some rule gives results for.
type kind struct {
	// scanned are the versions to scan it in. It is watched as resource even without any, for deletions.
	resource cluster.Resource
	scanned  []cluster.Resource
	*follower
}

// follower watches one kind and lists it on demand, so that a large kind holds up no other.
type follower struct {
	objects *cluster.Mirror[work.Version]
	sweeps  work.Chore
	stop    context.CancelFunc
}

// scanner is one term of the leader's scanning. Whatever may have made a report untrue puts its
// subject in one queue. It keeps no object but the page in hand.
type scanner struct {
	*Reporter
	store    store
	queue    *work.Queue[subject]
	registry *rate.Limiter
	plan     atomic.Pointer[plan]
	// reports are by whether they are namespaced.
	reports map[bool]*cluster.Mirror[watchedReport]
	// checked holds a checkedReport by its subject's UID.
	checked sync.Map
	// listed holds the object of each subject that a list has queued, which saves a worker the
	// read. Each takes a place in window, so that no change stands behind more than a few.
	listed sync.Map
	window chan struct{}
}

// Scan keeps the reports of all existing objects true until ctx ends.
func (r *Reporter) Scan(ctx context.Context) error {
	work.Follow(ctx, r.Cluster.Kinds, r.Policies, func(*policy.Set) bool {
		missing := r.Cluster.Kinds.Match(policy.Route{Group: policyReports.Group, Version: policyReports.Version, Kind: "PolicyReport"}) == nil
		if missing {
			slog.Warn("writing no reports until their CRDs in charts/attestgate/crds are applied")
		}
		return missing
	})
	s := &scanner{
		Reporter: r, store: r.newStore(), queue: work.NewQueue[subject]("scan", 2*time.Second), window: make(chan struct{}, workers),
		registry: rate.NewLimiter(rate.Limit(r.RegistryRate), max(1, int(r.RegistryRate))), reports: map[bool]*cluster.Mirror[watchedReport]{},
	}
	s.plan.Store(&plan{})
	for namespaced, resource := range map[bool]schema.GroupVersionResource{true: policyReports, false: clusterPolicyReports} {
		source := cluster.Source{Resource: resource, Selector: work.ManagedBy + "=" + work.Manager}
		s.reports[namespaced] = cluster.WatchMetadata(ctx, r.Cluster, source, keepReport, s.reportChanged)
		_ = s.reports[namespaced].Wait(ctx) // a write finds out about a report that no list showed
	}
	s.watchNamespaces(ctx)
	// A worker without a plan would take every result for stale.
	s.replan(ctx)
	go work.Follow(ctx, r.Cluster.Kinds, r.Policies, func(*policy.Set) bool {
		s.replan(ctx)
		return true
	})
	s.queue.Run(ctx, workers, s.reconcile)
	return nil
}

// replan watches the kinds that the rules match and no others, and scans those that are new or whose rules may be.
func (s *scanner) replan(ctx context.Context) {
	for range maxQuietTries {
		if snapshot := s.Policies.Current(); !work.Sleep(ctx, quietTime) || snapshot == s.Policies.Current() {
			break
		}
	}
	old, next := s.plan.Load(), s.newPlan(s.Policies.Current().Set)
	for name, k := range old.kinds {
		if kept := next.kinds[name]; kept != nil && kept.resource.GroupVersionResource == k.resource.GroupVersionResource {
			kept.follower = k.follower
		} else {
			k.stop()
		}
	}
	planned := make(chan struct{})
	defer close(planned)
	for name, k := range next.kinds {
		if k.follower == nil {
			k.follower = s.follow(ctx, name, k.resource, planned)
		} else if old.set != next.set || !reflect.DeepEqual(old.kinds[name].scanned, k.scanned) {
			defer k.sweeps.Poke()
		}
	}
	s.plan.Store(next)
	s.addReports(func(owner subject) bool { return next.kinds[owner.kind] == nil })
}

func (s *scanner) newPlan(set *policy.Set) *plan {
	next, matched := &plan{set, map[schema.GroupKind]*kind{}}, map[[4]string][]cluster.Resource{}
	for _, rule := range s.rules(set).all {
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
	return next
}

// follow starts on a kind once the plan that has it is in force.
func (s *scanner) follow(ctx context.Context, name schema.GroupKind, resource cluster.Resource, planned <-chan struct{}) *follower {
	f := &follower{sweeps: work.NewChore()}
	var sweeping atomic.Bool // until then, the first sweep will see what changes
	ctx, f.stop = context.WithCancel(ctx)
	f.objects = work.Watch(ctx, s.Cluster, cluster.Source{Resource: resource.GroupVersionResource}, func(object types.NamespacedName, before, after work.Version) {
		for _, uid := range []types.UID{before.UID, after.UID} {
			if uid != "" && sweeping.Load() {
				s.queue.AddAfter(subject{name, object, uid}, settleTime)
			}
		}
	})
	go func() {
		<-planned
		_ = f.objects.Wait(ctx) // the watch tells of a kind that it may not list, and catches up once it may
		sweeping.Store(true)
		f.sweeps.Run(ctx, slog.With("scan", name.String()), s.Interval, func(bool) error { return s.sweep(ctx, name) })
	}()
	return f
}

// sweep takes every object of a kind, and every report on one, through the queue.
func (s *scanner) sweep(ctx context.Context, name schema.GroupKind) (err error) {
	plan, start := s.plan.Load(), time.Now()
	k := plan.kinds[name]
	if k == nil {
		return nil
	}
	if len(k.scanned) > 0 {
		err = work.In(s.Cluster, k.scanned[0], "").Each(ctx, plan.set.ReadsManagedFields(), func(object policy.Object) {
			select {
			case <-ctx.Done():
			case s.window <- struct{}{}:
				named := work.Reference(object)
				key := subject{name, types.NamespacedName{Namespace: named.Namespace, Name: named.Name}, named.UID}
				if _, replaced := s.listed.Swap(key, object); replaced {
					<-s.window
				}
				s.queue.Add(key)
			}
		})
		slog.Debug("scanned", "kind", name.String(), "took", time.Since(start).String())
	}
	s.addReports(func(owner subject) bool { return owner.kind == name && (len(k.scanned) == 0 || !k.has(owner)) })
	if apierrors.IsForbidden(err) {
		return nil // the policy's status says so
	}
	return err
}

func (k *kind) has(key subject) bool {
	version, _ := k.objects.Get(key.Namespace, key.Name)
	return version.UID == key.uid
}

// addReports queues the reports that no list of objects leads to.
func (s *scanner) addReports(unlisted func(owner subject) bool) {
	for _, reports := range s.reports {
		for _, report := range reports.Values() {
			if report.owner.uid != "" && unlisted(report.owner) {
				s.queue.Add(report.owner)
			}
		}
	}
}

// watchNamespaces scans a namespace's objects again when its labels change, since rules select by them.
func (s *scanner) watchNamespaces(ctx context.Context) {
	labels := func(namespace *metav1.PartialObjectMetadata, _ string) string { return work.Sum(namespace.Labels) }
	source := cluster.Source{Resource: corev1.SchemeGroupVersion.WithResource("namespaces")}
	cluster.WatchMetadata(ctx, s.Cluster, source, labels, func(namespace types.NamespacedName, before, after string) {
		if before == "" || after == "" {
			return
		}
		for name, k := range s.plan.Load().kinds {
			for object, version := range k.objects.All() {
				if object.Namespace == namespace.Name {
					// The engine's own copy of the namespace comes from another watch.
					s.queue.AddAfter(subject{name, object, version.UID}, time.Second)
				}
			}
		}
	})
}
