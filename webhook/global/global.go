// Package global keeps the data of GlobalContextEntries in memory.
//
// Start with [New]. Each replica loads the entries for itself, and the leader writes their statuses.
package global

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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

// Entries follows the cluster's GlobalContextEntries from its first use on.
type Entries struct {
	ctx      context.Context
	cluster  *cluster.Cluster
	statuses work.Chore
	// running belongs to the mirror's goroutine.
	running []*entry

	mu     sync.Mutex
	client work.Client
	mirror *cluster.Mirror[stored]
}

// stored is an entry and the status that the cluster has for it.
type stored struct {
	*entry
	status api.GlobalContextStatus
}

// New returns Entries that work until ctx ends.
func New(ctx context.Context, c *cluster.Cluster) *Entries {
	return &Entries{ctx: ctx, cluster: c, statuses: work.NewChore()}
}

// watch starts following the entries, and returns nil if the cluster does not serve them.
func (e *Entries) watch() *cluster.Mirror[stored] {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.mirror == nil {
		for _, resource := range work.Resources(e.cluster.Kinds, policy.Route{Group: api.Group, Version: "*", Kind: "GlobalContextEntry"}) {
			e.client = work.In(e.cluster, resource, "")
			e.mirror = cluster.Watch(e.ctx, e.cluster, cluster.Source{Resource: resource.GroupVersionResource}, e.keep, e.stopUnused)
		}
	}
	return e.mirror
}

// keep loads each generation of an entry once.
func (e *Entries) keep(object *unstructured.Unstructured, previous stored) stored {
	written := &api.GlobalContextEntry{}
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, written) // a spec left empty says so in its status
	if previous.entry == nil || previous.written.UID != written.UID || previous.written.Generation != written.Generation {
		previous.entry = e.load(written)
		e.running = append(e.running, previous.entry)
	}
	return stored{previous.entry, written.Status}
}

func (e *Entries) stopUnused() {
	e.running = slices.DeleteFunc(e.running, func(old *entry) bool {
		now, _ := e.watch().Get("", old.written.Name)
		if now.entry != old {
			old.stop()
		}
		return now.entry != old
	})
	e.statuses.Poke()
}

// Get returns an entry's data, or for entry.projection that projection. It waits for the first load.
func (e *Entries) Get(ctx context.Context, name string) (any, error) {
	mirror := e.watch()
	if mirror == nil {
		return nil, errors.New("the cluster does not serve GlobalContextEntries")
	}
	if err := mirror.Wait(ctx); err != nil {
		return nil, err
	}
	for _, entryName := range []string{name, name[:max(0, strings.LastIndexByte(name, '.'))]} {
		if found, ok := mirror.Get("", entryName); ok {
			return found.get(ctx, name)
		}
	}
	return nil, fmt.Errorf("there is no GlobalContextEntry %q", name)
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
	e.statuses.Run(ctx, slog.With("status", "GlobalContextEntry"), time.Hour, func(bool) (errs error) {
		for _, entry := range e.watch().Values() {
			errs = errors.Join(errs, e.writeStatus(ctx, entry))
		}
		return errs
	})
	return nil
}

func (e *Entries) writeStatus(ctx context.Context, s stored) error {
	state := s.state.Load()
	if state == nil {
		return nil
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Succeeded", Message: "Ready", ObservedGeneration: s.written.Generation}
	if state.err != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Failed", state.err.Error()
	}
	status := s.status.DeepCopy()
	status.Ready = new(state.err == nil)
	changed := meta.SetStatusCondition(&status.Conditions, ready)
	// A watched resource may change all the time, which is no reason to write.
	if state.err == nil && (changed || s.written.Spec.APICall != nil && !state.at.Equal(status.LastRefreshTime)) {
		status.LastRefreshTime, changed = &state.at, true
	}
	if !changed {
		return nil
	}
	return e.client.Patch(ctx, s.written.Name, "status", types.MergePatchType, map[string]any{"status": status}, nil)
}
