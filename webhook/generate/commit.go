package generate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// maxKeptBytes bounds each of the two objects that a trigger may keep, so that both fit in a Secret.
const maxKeptBytes = 480 << 10

// maxChanges of an update are enough to know it by.
const maxChanges = 32

// changeTheirParent are the subresources of another kind whose effect shows in storage.
var changeTheirParent = []string{"scale", "eviction", "binding"}

// Commit writes down a request that a rule selects, before it is allowed. So the trigger
// outlives this replica, and with it the requester and a deleted object, which nothing else records.
func (g *Generator) Commit(ctx context.Context, a webhook.Admission) error {
	rules := g.rules(a.Set)
	if len(rules) == 0 {
		return nil
	}
	probe, engine := &probe{Cluster: g.Cluster}, *g.Engine
	engine.Cluster, engine.Verifier = probe, nil
	record, readsOld, required := trigger{}, false, false
	for _, result := range engine.Intents(ctx, a.Set, a.Request) {
		if result.Status != policy.Skip || probe.refused {
			rule := rules[ruleName{result.Rule.Policy.Key(), result.Rule.Name}]
			record.Tasks = append(record.Tasks, task{ruleName: rule.name})
			readsOld, required = readsOld || rule.mentions("oldObject"), required || !rule.Policy.IgnoreErrors
		}
	}
	if record.Tasks == nil {
		return nil
	}
	record.Roles, record.At = probe.roles, time.Now()
	var name string
	stored, err := g.stored(ctx, a.Request)
	if err == nil {
		name = record.describe(a.Request, stored, readsOld)
	}
	if name != "" {
		// A request that is sent again, or through a second webhook, has the same name.
		if err = g.save(ctx, newSecret(name), record); apierrors.IsAlreadyExists(err) {
			err = g.overwrite(ctx, name, record)
		}
	}
	if err != nil && required {
		return fmt.Errorf("policy %s: cannot record the request for rule %s: %w", record.Tasks[0].Policy, record.Tasks[0].Rule, err)
	} else if err != nil {
		work.Dropped.WithLabelValues("trigger").Inc()
		slog.Warn("cannot record a trigger, which failurePolicy: Ignore lets pass", "policy", record.Tasks[0].Policy, "error", err)
	}
	return nil
}

// stored reads a request's object as it is before the request. The gate cannot tell who calls it, so it
// takes no review's word for that: a made-up request would otherwise seem to have taken effect.
func (g *Generator) stored(ctx context.Context, request *policy.Request) (object policy.Object, err error) {
	if ofOtherKind(request) {
		if slices.Contains(changeTheirParent, request.SubResource) {
			object, err = work.At(g.Cluster, request.Resource, request.Namespace).Object(ctx, request.Name, false)
		}
		if apierrors.IsForbidden(err) {
			return nil, nil // it is served on the review's word, like a request that stores nothing
		}
		return object, err
	}
	if object = request.Object; object == nil && request.OldObject != nil {
		if object, err = request.OldObject(); err != nil {
			return nil, err
		}
	}
	named := work.Reference(object)
	client, err := work.For(g.Cluster, named)
	if err != nil {
		return nil, err
	}
	return client.Object(ctx, named.Name, false)
}

func ofOtherKind(request *policy.Request) bool {
	return request.SubResource != "" && request.Kind != request.ParentKind
}

// describe fills in the record from its request, and returns its name. A request that can change nothing has none.
func (t *trigger) describe(request *policy.Request, old policy.Object, readsOld bool) (name string) {
	t.Operation, t.Resource, t.SubResource = request.Operation, request.Resource, request.SubResource
	t.User, t.FromGate, t.Options, t.Trigger = request.User, request.FromGate, request.Options, work.Reference(old)
	switch before := (&unstructured.Unstructured{Object: old}); {
	case ofOtherKind(request):
		t.Trigger = corev1.ObjectReference{Namespace: request.Namespace, Name: request.Name}
		t.Trigger.SetGroupVersionKind(request.ParentKind)
		if t.Object, t.Confirmed, name = bounded(request.Object), old == nil, request.UID; old != nil {
			t.Parent = stateOf(old)
			name = work.Sum(t.Parent, request.SubResource, request.Object["spec"]) // so that a drain's many tries are one
		}
		if old = nil; request.OldObject != nil {
			old, _ = request.OldObject() // a rule that needs it gives an error
		}
	case request.Operation == admissionv1.Create:
		if t.Trigger, old = work.Reference(request.Object), nil; t.Trigger.UID == before.GetUID() {
			return ""
		}
	case old == nil:
		return ""
	case request.Operation == admissionv1.Delete:
		if readsOld = true; before.GetDeletionTimestamp() != nil {
			return "" // the first request was the trigger
		}
	default:
		if t.Changes, name = changes(nil, nil, old, request.Object), before.GetResourceVersion(); t.Changes == nil {
			return ""
		}
	}
	if readsOld {
		t.Old = bounded(old)
	}
	return triggerPrefix + work.Sum(t.Trigger, t.Operation, t.Changes, name)
}

// stateOf is the Sum of an object apart from its status. It has one for no object too.
func stateOf(object policy.Object) string {
	u := unstructured.Unstructured{Object: object}
	return work.Sum(u.GetUID(), u.GetGeneration(), u.GetDeletionTimestamp(), object["spec"])
}

// bounded cuts an object that is too large to keep down to what names it.
func bounded(object policy.Object) policy.Object {
	if text, _ := json.Marshal(object); len(text) <= maxKeptBytes {
		return object
	}
	cut := maps.Clone(object)
	maps.DeleteFunc(cut, func(key string, _ any) bool { return key != "apiVersion" && key != "kind" && key != "metadata" })
	return cut
}

// change is a field that an update sets, and the Sum of its new value.
type change struct {
	Path []string
	Sum  string
}

// changes appends the first fields under a path that differ, apart from those that every write changes.
func changes(found []change, path []string, from, to any) []change {
	before, wasMap := from.(policy.Object)
	after, isMap := to.(policy.Object)
	switch {
	case len(found) >= maxChanges:
	case len(path) == 2 && path[0] == "metadata" && slices.Contains([]string{"resourceVersion", "generation", "managedFields"}, path[1]):
	case wasMap && isMap:
		for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
			found = changes(found, append(slices.Clip(path), key), before[key], after[key])
		}
	case !reflect.DeepEqual(from, to):
		found = append(found, change{path, work.Sum(to)})
	}
	return found
}

// shows reports whether an object has any of the changes. Later writes may have undone the rest.
func shows(object policy.Object, changes []change) bool {
	return slices.ContainsFunc(changes, func(c change) bool {
		value, _, _ := unstructured.NestedFieldNoCopy(object, c.Path...)
		return work.Sum(value) == c.Sum
	})
}

// probe lets match and preconditions run during admission, and refuses the reads that would delay it.
type probe struct {
	policy.Cluster
	refused bool
	roles   [2][]string
}

func (p *probe) refuse() error {
	p.refused = true
	return errors.New("left to the leader")
}

func (p *probe) Get(ctx context.Context, apiVersion, kind, namespace, name string) (policy.Object, error) {
	if kind == "Namespace" {
		return p.Cluster.Get(ctx, apiVersion, kind, namespace, name)
	}
	return nil, p.refuse()
}

func (p *probe) List(context.Context, string, string, string, labels.Selector) ([]policy.Object, error) {
	return nil, p.refuse()
}

func (p *probe) Call(context.Context, policy.Call) (any, error) { return nil, p.refuse() }

func (p *probe) Roles(ctx context.Context, user authenticationv1.UserInfo) (roles, clusterRoles []string, err error) {
	p.roles[0], p.roles[1], err = p.Cluster.Roles(ctx, user)
	return p.roles[0], p.roles[1], err
}
