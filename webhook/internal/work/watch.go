package work

import (
	"context"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/webhook/cluster"
)

// Version is all that a watch keeps of most objects.
type Version struct {
	UID             types.UID
	ResourceVersion string
}

// KeepVersion is for [Watch].
func KeepVersion(object *metav1.PartialObjectMetadata, _ Version) Version {
	return Version{object.UID, object.ResourceVersion}
}

// Watcher is a mirror for those who read what there is after [Watcher.Begin], and want to hear only of what comes later.
type Watcher[T comparable] struct {
	*cluster.Mirror[T]
	begun atomic.Bool
}

// Watch is [cluster.WatchMetadata] for a Watcher.
func Watch[T comparable](ctx context.Context, c *cluster.Cluster, source cluster.Source,
	keep func(*metav1.PartialObjectMetadata, T) T, changed func(name types.NamespacedName, before, after T),
) *Watcher[T] {
	w := &Watcher[T]{}
	w.Mirror = cluster.WatchMetadata(ctx, c, source, keep, func(name types.NamespacedName, before, after T) {
		if w.begun.Load() {
			changed(name, before, after)
		}
	})
	return w
}

// Begin waits for the first attempt to list. If that fails, all that a later one finds is a change.
func (w *Watcher[T]) Begin(ctx context.Context) error {
	err := w.Wait(ctx)
	if ctx.Err() == nil {
		w.begun.Store(true)
	}
	return err
}
