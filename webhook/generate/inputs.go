package generate

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// input is an object that a binding depends on. Without a name it is all of a namespace, and without that all.
type input struct {
	resource schema.GroupVersionResource
	types.NamespacedName
}

// inputs wakes each binding when something that it read changes. A resource is watched only while one is read.
type inputs struct {
	ctx     context.Context
	cluster *cluster.Cluster
	wake    func(record string)
	// deleted has the inputs that were seen to go. If their CRD went too, nothing else can prove it.
	deleted *cache.Cache[types.UID, bool]

	mu      sync.Mutex
	of      map[string]sets.Set[input]
	watches map[schema.GroupVersionResource]*watch
}

type watch struct {
	*cluster.Mirror[work.Version]
	stop    context.CancelFunc
	readers map[types.NamespacedName]sets.Set[string]
}

func newInputs(ctx context.Context, c *cluster.Cluster, wake func(record string)) *inputs {
	return &inputs{
		ctx: ctx, cluster: c, wake: wake, deleted: cache.New[types.UID, bool](cache.Options{MaxEntries: maxNotes}),
		of: map[string]sets.Set[input]{}, watches: map[schema.GroupVersionResource]*watch{},
	}
}

// track returns the function to call before each of a record's reads, and one that then lets go of what it no longer reads.
func (x *inputs) track(record string) (follow func(context.Context, input), done func()) {
	read := sets.New[input]()
	follow = func(ctx context.Context, in input) {
		read.Insert(in)
		_ = x.add(record, in).Wait(ctx) // a list that fails is tried again, and then wakes the readers
	}
	return follow, func() { x.keep(record, read) }
}

func (x *inputs) add(record string, in input) *watch {
	x.mu.Lock()
	defer x.mu.Unlock()
	w := x.watches[in.resource]
	if w == nil {
		ctx, stop := context.WithCancel(x.ctx)
		w = &watch{stop: stop, readers: map[types.NamespacedName]sets.Set[string]{}}
		w.Mirror = work.Watch(ctx, x.cluster, cluster.Source{Resource: in.resource}, func(name types.NamespacedName, before, after work.Version) {
			x.mu.Lock()
			defer x.mu.Unlock()
			if w.readers[name] != nil && before.UID != "" && before.UID != after.UID {
				x.deleted.Put(before.UID, cache.Entry[bool]{Value: true, TTL: time.Hour})
			}
			for _, read := range []types.NamespacedName{name, {Namespace: name.Namespace}, {}} {
				for record := range w.readers[read] {
					x.wake(record)
				}
			}
		})
		x.watches[in.resource] = w
	}
	if w.readers[in.NamespacedName] == nil {
		w.readers[in.NamespacedName] = sets.New[string]()
	}
	w.readers[in.NamespacedName].Insert(record)
	return w
}

func (x *inputs) keep(record string, read sets.Set[input]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for in := range x.of[record].Difference(read) {
		w := x.watches[in.resource]
		if w.readers[in.NamespacedName].Delete(record).Len() == 0 {
			delete(w.readers, in.NamespacedName)
		}
		if len(w.readers) == 0 {
			w.stop()
			delete(x.watches, in.resource)
		}
	}
	if x.of[record] = read; read.Len() == 0 {
		delete(x.of, record)
	}
}
