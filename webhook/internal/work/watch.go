package work

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/attestgate/attestgate/webhook/cluster"
)

// Version is all that a Watcher keeps of an object.
type Version struct {
	UID             types.UID
	ResourceVersion string
}

// Change says that an object came, changed or went.
type Change struct {
	types.NamespacedName
	Version
	// Meta is nil if the object is gone.
	Meta *metav1.PartialObjectMetadata
	// Initial marks what the first attempt to list found.
	Initial bool
}

// Watcher follows the metadata of one resource. An informer would hold every
// page of a list at once, which for 10,000 Pods is most of the gate's memory.
type Watcher struct {
	// Stop ends the watch.
	Stop context.CancelFunc

	client   metadata.ResourceInterface
	selector string
	changed  func(Change)
	tried    chan struct{}

	mu    sync.RWMutex
	known map[types.NamespacedName]Version
}

// Watch calls changed, from one goroutine, for the objects that a label selector picks in a namespace or in all.
func Watch(ctx context.Context, c *cluster.Cluster, resource schema.GroupVersionResource, namespace, selector string, changed func(Change)) *Watcher {
	w := &Watcher{
		client: c.Metadata.Resource(resource).Namespace(namespace), selector: selector, changed: changed,
		tried: make(chan struct{}), known: map[types.NamespacedName]Version{},
	}
	ctx, w.Stop = context.WithCancel(ctx)
	go func() {
		const soonest, latest = 250 * time.Millisecond, 15 * time.Second
		version, err := w.list(ctx, true)
		close(w.tried)
		for pause := soonest; ; version, err = w.list(ctx, false) {
			if err == nil {
				pause, err = soonest, w.follow(ctx, version)
			}
			if ctx.Err() == nil && pause == soonest && !apierrors.IsResourceExpired(err) {
				slog.Warn("cannot watch", "resource", resource.GroupResource().String(), "error", err)
			}
			if !Sleep(ctx, pause) {
				return
			}
			pause = min(2*pause, latest)
		}
	}()
	return w
}

// Wait returns after the first attempt to list, which ends with the watch's context.
func (w *Watcher) Wait() { <-w.tried }

// Get returns the version last seen of an object, which is zero if there is none.
func (w *Watcher) Get(name types.NamespacedName) Version {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.known[name]
}

// Each calls visit, which must not block, for every object.
func (w *Watcher) Each(visit func(types.NamespacedName, Version)) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for name, version := range w.known {
		visit(name, version)
	}
}

func (w *Watcher) list(ctx context.Context, initial bool) (version string, err error) {
	unseen := maps.Clone(w.known)
	err = Pages(ctx, w.client.List, w.selector, func(page *metav1.PartialObjectMetadataList) {
		version = page.ResourceVersion
		for i := range page.Items {
			delete(unseen, w.see(&page.Items[i], initial))
		}
	})
	if err == nil {
		for name := range unseen {
			w.forget(name)
		}
	}
	return version, err
}

func (w *Watcher) follow(ctx context.Context, version string) error {
	for {
		events, err := w.client.Watch(ctx, metav1.ListOptions{LabelSelector: w.selector, ResourceVersion: version, AllowWatchBookmarks: true})
		if err != nil {
			return err
		}
		for event := range events.ResultChan() {
			object, ok := event.Object.(*metav1.PartialObjectMetadata)
			if !ok {
				events.Stop()
				return apierrors.FromObject(event.Object)
			}
			if version = object.ResourceVersion; event.Type == watch.Deleted {
				w.forget(types.NamespacedName{Namespace: object.Namespace, Name: object.Name})
			} else if event.Type != watch.Bookmark {
				w.see(object, false)
			}
		}
		if !Sleep(ctx, 250*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (w *Watcher) see(object *metav1.PartialObjectMetadata, initial bool) types.NamespacedName {
	name, version := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}, Version{object.UID, object.ResourceVersion}
	if last := w.known[name]; last != version {
		if last.UID != version.UID {
			w.forget(name)
		}
		w.mu.Lock()
		w.known[name] = version
		w.mu.Unlock()
		w.changed(Change{name, version, object, initial})
	}
	return name
}

func (w *Watcher) forget(name types.NamespacedName) {
	if last, ok := w.known[name]; ok {
		w.mu.Lock()
		delete(w.known, name)
		w.mu.Unlock()
		w.changed(Change{NamespacedName: name, Version: last})
	}
}
