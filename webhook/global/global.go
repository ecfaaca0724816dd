// Package global keeps the data of GlobalContextEntries in memory.
//
// Start with [New]. Each replica loads the entries for itself, and the leader writes their statuses.
package global

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// statusInterval bounds how often an entry's status is written.
const statusInterval = time.Second

// Entries follows the cluster's GlobalContextEntries from its first use on.
type Entries struct {
	ctx     context.Context
	cluster *cluster.Cluster

	mu       sync.Mutex
	resource cluster.Resource
	stored   *cluster.Mirror[*api.GlobalContextEntry]
	loaded   map[string]*entry
	// changed is signalled when a status may have to be written.
	changed chan struct{}
}

// New returns Entries that work until ctx ends.
func New(ctx context.Context, c *cluster.Cluster) *Entries {
	return &Entries{ctx: ctx, cluster: c, loaded: map[string]*entry{}, changed: make(chan struct{}, 1)}
}

// watch starts following the entries, and returns nil if the cluster does not serve them.
func (e *Entries) watch() *cluster.Mirror[*api.GlobalContextEntry] {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stored != nil {
		return e.stored
	}
	for _, e.resource = range work.Resources(e.cluster.Kinds, policy.Route{Group: api.Group, Version: "*", Kind: "GlobalContextEntry"}) {
		e.stored = cluster.Watch(e.ctx, e.cluster, cluster.Source{Resource: e.resource.GroupVersionResource},
			func(object *unstructured.Unstructured, _ *api.GlobalContextEntry) *api.GlobalContextEntry {
				written := &api.GlobalContextEntry{}
				_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, written) // a spec left empty says so in its status
				return written
			}, func() { e.current() })
	}
	return e.stored
}

// current starts and stops loaders to match the stored entries, and returns them.
func (e *Entries) current() map[string]*entry {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.signal()
	next := map[string]*entry{}
	for _, written := range e.stored.Values() {
		if old := e.loaded[written.Name]; old != nil && old.written.UID == written.UID && old.written.Generation == written.Generation {
			next[written.Name] = old
		} else {
			next[written.Name] = e.load(written)
		}
	}
	for name, old := range e.loaded {
		if next[name] != old {
			old.stop()
		}
	}
	e.loaded = next
	return next
}

func (e *Entries) signal() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// Get returns an entry's data, or for entry.projection that projection. It waits for the first load.
func (e *Entries) Get(ctx context.Context, name string) (any, error) {
	stored := e.watch()
	if stored == nil {
		return nil, errors.New("the cluster does not serve GlobalContextEntries")
	}
	if err := stored.Wait(ctx); err != nil {
		return nil, err
	}
	find := func(loaded map[string]*entry) *entry {
		return cmp.Or(loaded[name], loaded[name[:max(0, strings.LastIndexByte(name, '.'))]])
	}
	e.mu.Lock()
	found := find(e.loaded)
	e.mu.Unlock()
	if found == nil {
		if found = find(e.current()); found == nil {
			return nil, fmt.Errorf("there is no GlobalContextEntry %q", name)
		}
	}
	return found.get(ctx, name)
}

// Remarks tells of the entries that a policy names and that cannot be read now.
func (e *Entries) Remarks(ctx context.Context, p *policy.Policy) (remarks []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, rule := range p.Rules {
		if rule.Spec == nil || rule.Name != rule.Origin {
			continue
		}
		for _, variable := range rule.Spec.Context {
			if named := variable.GlobalReference; named != nil && !strings.Contains(named.Name, "{{") {
				if _, err := e.Get(ctx, named.Name); err != nil {
					remarks = append(remarks, fmt.Sprintf("rule %s: %v", rule.Name, err))
				}
			}
		}
	}
	return remarks
}

// WriteStatuses keeps each entry's status true until ctx ends.
func (e *Entries) WriteStatuses(ctx context.Context) error {
	for served := e.cluster.Kinds.Changed(); e.watch() == nil; served = e.cluster.Kinds.Changed() {
		select {
		case <-ctx.Done():
			return nil
		case <-served:
		}
	}
	for e.signal(); ; work.Sleep(ctx, statusInterval) {
		select {
		case <-ctx.Done():
			return nil
		case <-e.changed:
		}
		e.mu.Lock()
		loaded := slices.Collect(maps.Values(e.loaded))
		e.mu.Unlock()
		for _, entry := range loaded {
			if err := e.writeStatus(ctx, entry); err != nil && ctx.Err() == nil {
				slog.Warn("cannot write the status of a GlobalContextEntry", "name", entry.written.Name, "error", err)
				e.signal()
			}
		}
	}
}

func (e *Entries) writeStatus(ctx context.Context, loaded *entry) error {
	written, ok := e.stored.Get("", loaded.written.Name)
	state := loaded.state.Load()
	if !ok || state == nil {
		return nil
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Succeeded", Message: "Ready", ObservedGeneration: loaded.written.Generation}
	if state.err != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Failed", state.err.Error()
	}
	status := written.Status.DeepCopy()
	changed := meta.SetStatusCondition(&status.Conditions, ready)
	// A watched resource may change all the time, which is no reason to write.
	if state.err == nil && (changed || loaded.written.Spec.APICall != nil && !state.at.Equal(status.LastRefreshTime)) {
		status.LastRefreshTime, changed = &state.at, true
	}
	if !changed {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"status": status})
	if err == nil {
		_, err = e.cluster.Metadata.Resource(e.resource.GroupVersionResource).Patch(ctx, written.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: cluster.FieldManager}, "status")
	}
	return err
}
