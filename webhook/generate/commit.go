package generate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// maxKeptBytes bounds each of the two objects that a trigger may keep, so that both fit in a Secret.
const maxKeptBytes = 480 << 10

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
	name, err := record.describe(a.Request, readsOld)
	if name != "" {
		// A request that is sent again, or through a second webhook, has the same name.
		secret := g.newSecret(name)
		if err = g.save(ctx, secret, record); apierrors.IsAlreadyExists(err) {
			err = g.Client.Update(ctx, secret)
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

// describe fills in the record from its request, and returns its name. A request that changes nothing has none.
func (t *trigger) describe(request *policy.Request, readsOld bool) (name string, err error) {
	var old policy.Object
	if request.OldObject != nil {
		if old, err = request.OldObject(); err != nil {
			return "", err
		}
	}
	t.Operation, t.Resource, t.SubResource = request.Operation, request.Resource, request.SubResource
	t.User, t.FromGate, t.Options, t.Trigger = request.User, request.FromGate, request.Options, work.Reference(request.Object)
	before := unstructured.Unstructured{Object: old}
	switch {
	case request.SubResource != "" && request.Kind != request.ParentKind:
		t.Trigger.Namespace, t.Trigger.Name, t.Trigger.UID = request.Namespace, request.Name, ""
		t.Trigger.SetGroupVersionKind(request.ParentKind)
		t.Object, t.Confirmed, name = bounded(request.Object), true, request.UID // nothing is stored that could confirm it
	case request.Operation == admissionv1.Delete:
		if before.GetDeletionTimestamp() != nil {
			return "", nil // the first request was the trigger
		}
		t.Trigger, readsOld = work.Reference(old), true
	case request.Operation == admissionv1.Update:
		t.Trigger.UID = before.GetUID()
		if t.Changes = changes(withoutVersions(old), withoutVersions(request.Object)); len(t.Changes) == 0 {
			return "", nil
		}
		t.Changes, name = bounded(t.Changes), before.GetResourceVersion()
	}
	if readsOld {
		t.Old = bounded(old)
	}
	return triggerPrefix + work.Sum(t.Trigger, t.Operation, t.Changes, name), nil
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

func withoutVersions(object policy.Object) policy.Object {
	metadata, _ := object["metadata"].(policy.Object)
	object, metadata = maps.Clone(object), maps.Clone(metadata)
	maps.DeleteFunc(metadata, func(key string, _ any) bool {
		return key == "resourceVersion" || key == "generation" || key == "managedFields"
	})
	object["metadata"] = metadata
	return object
}

// changes returns the merge patch from one object to another.
func changes(from, to policy.Object) policy.Object {
	patch := policy.Object{}
	for key := range from {
		if to[key] == nil && from[key] != nil {
			patch[key] = nil
		}
	}
	for key, value := range to {
		before, wasMap := from[key].(policy.Object)
		if after, isMap := value.(policy.Object); wasMap && isMap {
			if inner := changes(before, after); len(inner) > 0 {
				patch[key] = inner
			}
		} else if !reflect.DeepEqual(from[key], value) {
			patch[key] = value
		}
	}
	return patch
}

// shows reports whether a value has any of the changes of a merge patch. Later writes may have undone the rest.
func shows(value, patch any) bool {
	members, isMap := patch.(policy.Object)
	if !isMap {
		return reflect.DeepEqual(value, patch)
	}
	object, isMap := value.(policy.Object)
	for key, member := range members {
		if isMap && shows(object[key], member) {
			return true
		}
	}
	return isMap && len(members) == 0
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
