package report

import (
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// retryScanAfter is the wait after a list has failed.
const retryScanAfter = 15 * time.Second

// follower watches one kind and lists it on demand, so that a large kind holds up no other.
type follower struct {
	watcher *work.Watcher
	due     chan struct{}
	stop    context.CancelFunc
}

// listedObject saves a worker the read. Taking it makes room in window.
type listedObject struct {
	object *unstructured.Unstructured
	window <-chan struct{}
}

func (s *scanner) follow(ctx context.Context, name schema.GroupKind, resource cluster.Resource) *follower {
	f := &follower{due: make(chan struct{}, 1)}
	ctx, f.stop = context.WithCancel(ctx)
	f.watcher = work.Watch(ctx, s.Cluster, resource.GroupVersionResource, "", "", func(change work.Change) {
		if !change.Initial {
			s.queue.AddAfter(subject{name, change.NamespacedName, change.UID}, settleTime)
		}
	})
	go func() {
		f.watcher.Wait()
		for again := (<-chan time.Time)(nil); ; {
			select {
			case <-ctx.Done():
				return
			case <-f.due:
			case <-again:
			}
			// The watcher tells of a kind that it may not list, and catches up once it may.
			if err := s.sweep(ctx, name); err != nil && !apierrors.IsForbidden(err) && ctx.Err() == nil {
				slog.Warn("cannot scan", "kind", name.String(), "error", err)
				again = time.After(retryScanAfter)
			}
		}
	}()
	return f
}

// rescan takes every object and every report through the queue.
func (s *scanner) rescan() {
	kinds := s.plan.Load().kinds
	for _, k := range kinds {
		select {
		case k.due <- struct{}{}:
		default:
		}
	}
	s.addReports(func(owner subject) bool { return kinds[owner.kind] == nil })
}

func (s *scanner) sweep(ctx context.Context, name schema.GroupKind) (err error) {
	k, start, objects := s.plan.Load().kinds[name], time.Now(), 0
	if k == nil {
		return nil
	}
	if len(k.scanned) > 0 {
		// The window keeps a change from standing behind more than a few listed objects.
		window := make(chan struct{}, scanWorkers)
		err = work.Pages(ctx, work.Client(s.Cluster, k.scanned[0], "").List, "", func(page *unstructured.UnstructuredList) {
			for _, object := range page.Items {
				select {
				case window <- struct{}{}:
				case <-ctx.Done():
					return
				}
				key := subject{name, types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}, object.GetUID()}
				if earlier, ok := s.listed.Swap(key, listedObject{&object, window}); ok {
					<-earlier.(listedObject).window
				}
				s.queue.Add(key)
				objects++
			}
		})
		slog.Debug("scanned", "kind", name.String(), "objects", objects, "took", time.Since(start).String())
	}
	s.addReports(func(owner subject) bool {
		return owner.kind == name && (len(k.scanned) == 0 || k.watcher.Get(owner.NamespacedName).UID != owner.uid)
	})
	return err
}

// addReports queues the reports that no list of objects leads to.
func (s *scanner) addReports(unlisted func(owner subject) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, report := range s.reports {
		if unlisted(report.owner) {
			s.queue.Add(report.owner)
		}
	}
}
