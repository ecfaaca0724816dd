package generate

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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
	watch func(schema.GroupVersionResource) *work.Watcher

	mu       sync.Mutex
	of       map[string]sets.Set[input]
	readers  map[input]sets.Set[string]
	watchers map[schema.GroupVersionResource]*work.Watcher
	uses     map[schema.GroupVersionResource]int
}

func newInputs(ctx context.Context, c *cluster.Cluster, wake func(record string)) *inputs {
	x := &inputs{
		of: map[string]sets.Set[input]{}, readers: map[input]sets.Set[string]{},
		watchers: map[schema.GroupVersionResource]*work.Watcher{}, uses: map[schema.GroupVersionResource]int{},
	}
	x.watch = func(resource schema.GroupVersionResource) *work.Watcher {
		return work.Watch(ctx, c, resource, "", "", func(change work.Change) {
			if change.Initial {
				return // every reader waits for the list
			}
			x.mu.Lock()
			defer x.mu.Unlock()
			for _, name := range []types.NamespacedName{change.NamespacedName, {Namespace: change.Namespace}, {}} {
				for record := range x.readers[input{resource, name}] {
					wake(record)
				}
			}
		})
	}
	return x
}

// track returns the function to call before each of a record's reads, and one that then lets go of what it no longer reads.
func (x *inputs) track(record string) (follow func(input), done func()) {
	read := sets.New[input]()
	return func(in input) {
			read.Insert(in)
			x.add(record, in).Wait()
		}, func() {
			x.keep(record, read)
		}
}

func (x *inputs) add(record string, in input) *work.Watcher {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.of[record].Has(in) {
		if x.of[record] == nil {
			x.of[record] = sets.New[input]()
		}
		if x.readers[in] == nil {
			x.readers[in] = sets.New[string]()
		}
		x.of[record].Insert(in)
		x.readers[in].Insert(record)
		if x.uses[in.resource]++; x.uses[in.resource] == 1 {
			x.watchers[in.resource] = x.watch(in.resource)
		}
	}
	return x.watchers[in.resource]
}

func (x *inputs) keep(record string, read sets.Set[input]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for in := range x.of[record].Difference(read) {
		if x.readers[in].Delete(record).Len() == 0 {
			delete(x.readers, in)
		}
		if x.uses[in.resource]--; x.uses[in.resource] == 0 {
			x.watchers[in.resource].Stop()
			delete(x.watchers, in.resource)
		}
	}
	if x.of[record] = read; read.Len() == 0 {
		delete(x.of, record)
	}
}
