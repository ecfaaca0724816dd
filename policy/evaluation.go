package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// maxSteps bounds the foreach elements and attestation combinations of one
// evaluation. The largest object has room for about a tenth of that many list items.
const maxSteps = 2_000_000

// maxProducedBytes bounds the patches and generated objects of one evaluation together, as a loop can repeat the largest value.
const maxProducedBytes = 64 << 20

// evaluation is the state of one call to the Engine. It looks up each thing at most once.
type evaluation struct {
	ctx     context.Context
	meter   meter.Meter
	engine  *Engine
	set     *Set
	request *Request
	// object is the request's, as mutated so far. In a DELETE it is the old object.
	object Object
	target match.Target
	vital  bool
	root   scope
	now    time.Time
	// steps and produced are what has been spent of maxSteps and maxProducedBytes.
	steps, produced int
	// denials, if set, counts failures by where they are. A foreach then goes on after one.
	denials map[pattern.Place]int

	old       memo[Object]
	namespace memo[Object]
	roles     memo[[2][]string]
	// images and imageTree are for the standard places in object.
	images    memo[[]imageRef]
	imageTree memo[any]
}

// memo keeps the first result of a load.
type memo[T any] struct {
	value  T
	err    error
	loaded bool
}

func (m *memo[T]) get(load func() (T, error)) (T, error) {
	if !m.loaded {
		m.value, m.err = load()
		m.loaded = true
	}
	return m.value, m.err
}

func (e *Engine) begin(ctx context.Context, set *Set, request *Request) *evaluation {
	ev := &evaluation{ctx: ctx, meter: meter.Meter{Context: ctx}, engine: e, set: set, request: request}
	ev.root.evaluation = ev
	object := request.Object
	if object == nil {
		// A rule that reads the old object meets the same error again.
		object, _ = ev.oldObject()
	}
	ev.target = match.Target{
		Kind: request.Kind, ParentKind: request.ParentKind, SubResource: request.SubResource,
		Operation: string(request.Operation), Namespace: request.Namespace, Lookups: ev, Meter: &ev.meter,
		Name: cmp.Or(request.Name, tree.String(object, "metadata", "name"), tree.String(object, "metadata", "generateName")),
	}
	if request.Source == Admission || request.User.Username != "" || len(request.User.Groups) > 0 || ev.hasOfflineRoles() {
		ev.target.User = &request.User
	}
	kind := request.Kind
	if request.SubResource != "" {
		kind = request.ParentKind
	}
	ev.vital = request.Source != Offline && Vital(kind.Group, kind.Kind, request.SubResource)
	ev.setObject(object)
	return ev
}

// hasOfflineRoles covers a user-info file that gives roles and no name.
func (ev *evaluation) hasOfflineRoles() bool {
	if ev.request.Source != Offline {
		return false
	}
	roles, clusterRoles, _ := ev.Roles()
	return len(roles)+len(clusterRoles) > 0
}

func (ev *evaluation) setObject(object Object) {
	ev.object, ev.target.Object = object, object
	ev.images, ev.imageTree = memo[[]imageRef]{}, memo[any]{}
}

// Now is one instant for the whole evaluation.
func (ev *evaluation) Now() time.Time {
	if ev.now.IsZero() {
		if ev.now = time.Now(); ev.engine.Now != nil {
			ev.now = ev.engine.Now()
		}
	}
	return ev.now
}

// step spends one unit of the evaluation's budget.
func (ev *evaluation) step() error {
	if ev.steps++; ev.steps > maxSteps {
		return fmt.Errorf("the rules loop over more than %d elements", maxSteps)
	}
	return ev.meter.Note(32 * meter.Item)
}

// produce accounts for a patch or a generated object.
func (ev *evaluation) produce(size int) error {
	if ev.produced += size; ev.produced > maxProducedBytes {
		return fmt.Errorf("the rules make more than %d MiB of patches and objects", maxProducedBytes>>20)
	}
	return nil
}

// Meter serves expr.Env.
func (ev *evaluation) Meter() *meter.Meter { return &ev.meter }

// faultOf words a recovered panic, which is also how the meter stops a rule.
func faultOf(recovered any) error {
	if stop, stopped := recovered.(meter.Stop); stopped {
		return stop
	}
	return fmt.Errorf("the rule could not be evaluated: %v", recovered)
}

func (ev *evaluation) oldObject() (Object, error) {
	if ev.request.OldObject == nil {
		return nil, nil
	}
	return ev.old.get(ev.request.OldObject)
}

func (ev *evaluation) isNamespace() bool {
	return ev.request.Kind.Kind == "Namespace" && ev.request.Kind.Group == ""
}

// ownedByDeployment marks a ReplicaSet that must stay as it is: its Deployment
// would take a change for a hash collision, and make new ones without end.
func (ev *evaluation) ownedByDeployment() bool {
	return ev.request.Kind.Kind == "ReplicaSet" && slices.ContainsFunc(tree.List(ev.object, "metadata", "ownerReferences"),
		func(owner any) bool { return tree.String(owner, "kind") == "Deployment" })
}

// namespaceObject returns the request's namespace, or nil at cluster scope.
func (ev *evaluation) namespaceObject() (Object, error) {
	return ev.namespace.get(func() (Object, error) {
		name := ev.request.Namespace
		switch {
		case ev.isNamespace():
			return ev.object, nil
		case ev.request.NamespaceObject != nil || name == "":
			return ev.request.NamespaceObject, nil
		}
		namespace, err := ev.get("v1", "Namespace", "", name)
		if namespace != nil || err != nil {
			return namespace, err
		}
		if ev.request.Source == Admission && ev.engine.Cluster != nil {
			return nil, fmt.Errorf("namespace %s was not found", name)
		}
		return Object{"apiVersion": "v1", "kind": "Namespace", "metadata": Object{
			"name": name, "labels": Object{corev1.LabelMetadataName: name},
		}}, nil
	})
}

// NamespaceLabels serves match.Target.
func (ev *evaluation) NamespaceLabels() (map[string]any, error) {
	namespace, err := ev.namespaceObject()
	return tree.Map(namespace, "metadata", "labels"), err
}

// Roles serves match.Target.
func (ev *evaluation) Roles() (roles, clusterRoles []string, err error) {
	both, err := ev.roles.get(func() (both [2][]string, err error) {
		if ev.request.Source == Scan {
			return both, nil
		}
		if both[0], both[1], err = ev.cluster().Roles(ev.ctx, ev.request.User); err != nil {
			err = outage{fmt.Errorf("finding the sender's roles: %w", err)}
		}
		return both, err
	})
	return both[0], both[1], err
}
