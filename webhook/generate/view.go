package generate

import (
	"context"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// view is the cluster for one evaluation of one rule. It reads live, and remembers what it read.
type view struct {
	policy.Cluster
	term  *term
	rule  *rule
	cause *cause
	// follow, if set, is called before each read of what the gate may watch.
	follow func(context.Context, input)

	// sources are the objects as the API server gave them, with their integers intact.
	sources map[types.UID]*unstructured.Unstructured
	missing []corev1.ObjectReference
	sums    []string
	// unread is why a call had no answer, which a default may have hidden from the rule.
	unread error
}

func (t *term) newView(r *rule, c *cause) *view {
	return &view{Cluster: t.Cluster, term: t, rule: r, cause: c, sources: map[types.UID]*unstructured.Unstructured{}}
}

// evaluate runs the rule. The result has no status if the rule does not select the trigger.
func (v *view) evaluate(ctx context.Context, object policy.Object) policy.Result {
	engine := *v.term.Engine
	engine.Cluster = v
	for _, result := range engine.Intents(ctx, v.rule.set, v.cause.request(object)) {
		return result
	}
	return policy.Result{}
}

// read returns a trigger or a generated object, or nil.
func (v *view) read(ctx context.Context, named corev1.ObjectReference) (*unstructured.Unstructured, error) {
	client, err := work.Locate(v.term.Cluster, named)
	if err != nil {
		return nil, err
	}
	v.watch(ctx, client, named.Name)
	return work.Get[unstructured.Unstructured](ctx, client, named.Name)
}

func (v *view) watch(ctx context.Context, client work.Client, name string) {
	if v.follow != nil && slices.Contains(client.Verbs, "watch") {
		v.follow(ctx, input{client.GroupVersionResource, client.Key(name)})
	}
}

// noteTrigger counts the rule and its trigger among the inputs.
func (v *view) noteTrigger(live *unstructured.Unstructured) {
	if v.sums = append(v.sums, work.Sum(v.rule.text, v.cause.User.Username, work.Content(live.Object))); strings.Contains(v.rule.text, "status") {
		v.sums = append(v.sums, work.Sum(live.Object["status"]))
	}
}

// clones reports whether the rule may copy objects of a kind.
func (v *view) clones(kind string) bool {
	return slices.ContainsFunc(v.rule.Access, func(a policy.Access) bool {
		return a.Source && (a.Kind.Kind == kind || strings.Contains(a.Kind.Kind, "{{"))
	})
}

func (v *view) note(object *unstructured.Unstructured) policy.Object {
	if v.clones(object.GetKind()) {
		v.sources[object.GetUID()] = object.DeepCopy()
	}
	v.sums = append(v.sums, work.Sum(work.Content(object.Object)))
	return cluster.ToObject(object)
}

func (v *view) Get(ctx context.Context, apiVersion, kind, namespace, name string) (policy.Object, error) {
	named := corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: namespace, Name: name}
	client, err := work.For(v.term.Cluster, named)
	if err != nil {
		return nil, err
	}
	if kind == "Namespace" || v.clones(kind) {
		v.watch(ctx, client, name)
	}
	object, err := work.Get[unstructured.Unstructured](ctx, client, name)
	if object != nil {
		return v.note(object), nil
	} else if err == nil {
		v.missing = append(v.missing, named)
	}
	return nil, err
}

func (v *view) List(ctx context.Context, apiVersion, kind, namespace string, selector labels.Selector) (objects []policy.Object, _ error) {
	if !v.clones(kind) || selector != nil && labels.MatchesNothing(selector) {
		return v.Cluster.List(ctx, apiVersion, kind, namespace, selector)
	}
	client, err := work.For(v.term.Cluster, corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: namespace})
	if err != nil {
		return nil, err
	}
	v.watch(ctx, client, "")
	if selector == nil {
		selector = labels.Everything()
	}
	var list unstructured.UnstructuredList
	err = client.List(ctx, selector.String(), 0, &list)
	for i := range list.Items {
		objects = append(objects, v.note(&list.Items[i]))
	}
	return objects, err
}

func (v *view) Call(ctx context.Context, call policy.Call) (any, error) {
	return v.noteReply(v.Cluster.Call(ctx, call))
}

func (v *view) Global(ctx context.Context, name string) (any, error) {
	return v.noteReply(v.Cluster.Global(ctx, name))
}

func (v *view) noteReply(reply any, err error) (any, error) {
	content := reply
	if object, ok := reply.(policy.Object); ok && object["items"] != nil {
		object = maps.Clone(object)
		delete(object, "metadata") // a list has a new version at every read
		content = object
	}
	if v.sums = append(v.sums, work.Sum(content)); err != nil && !apierrors.IsNotFound(err) {
		v.unread = err
	}
	return reply, err
}

// Roles are those that the requester had then, so that losing one later deletes nothing.
func (v *view) Roles(ctx context.Context, user authenticationv1.UserInfo) (roles, clusterRoles []string, err error) {
	if then := v.cause.Roles; then[0] != nil || then[1] != nil {
		return then[0], then[1], nil
	}
	return v.Cluster.Roles(ctx, user)
}
