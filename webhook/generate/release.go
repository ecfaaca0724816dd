package generate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// graceTime is how long a rule may be missing before its objects go, so that a tool can replace or rename its policy.
const graceTime = 5 * time.Second

// note is what a term remembers of a rule.
type note struct {
	// spares is set if it was last seen to leave its objects behind.
	spares       bool
	missingSince time.Time
}

func (t *term) note(name ruleName, n note) {
	t.notes.Put(name, cache.Entry[note]{Value: n, TTL: time.Hour})
}

// retire ends a binding whose rule is gone, or no longer synchronizes.
func (t *term) retire(ctx context.Context, set *policy.Set, b *binding, secret *corev1.Secret) error {
	n, _ := t.notes.Peek(b.ruleName)
	if n.missingSince.IsZero() {
		n.missingSince = time.Now()
		t.note(b.ruleName, n)
	}
	b.Orphan = b.Orphan || n.spares || t.rules(set)[b.ruleName] != nil
	if left := graceTime - time.Since(n.missingSince); left > 0 {
		t.queue.AddAfter(secret.Name, left)
		return t.save(ctx, secret, b)
	}
	if err := t.awaitPolicy(ctx, set, b.Policy); err != nil {
		return err
	}
	// Another rule that asks for the same object for the same trigger, as a renamed one does, inherits it.
	for _, heir := range t.rules(set) {
		if !heir.synchronizes() || heir.ReadsUser && b.Scan || !slices.ContainsFunc(b.Objects, heir.mayMake) {
			continue
		}
		v := t.newView(heir, new(b.cause))
		object, err := v.trigger(ctx)
		if object != nil {
			result := v.evaluate(ctx, object)
			err = errors.Join(t.bind(ctx, v, &task{Claim: true, from: b}, result), v.unread)
		}
		if err != nil && !errors.Is(err, work.ErrUnserved) {
			return fmt.Errorf("cannot tell whether %s/%s inherits: %w", heir.name.Policy, heir.Name, err)
		}
	}
	return t.release(ctx, b, secret, func(m made) bool { return !b.Orphan && m.Source.Name == "" })
}

// mayMake reports whether the rule names an object's kind, and no other name or namespace.
func (r *rule) mayMake(m made) bool {
	fits := func(written, actual string) bool {
		return written == "" || written == actual || strings.Contains(written, "{{")
	}
	return slices.ContainsFunc(r.Access, func(a policy.Access) bool {
		return !a.Source && fits(a.Kind.Kind, m.Kind) && fits(a.Name, m.Name) && (m.Namespace == "" || fits(cmp.Or(r.Policy.Namespace, a.Namespace), m.Namespace))
	})
}

// awaitPolicy gives an error until a Set has a policy as the API server has it, and not broken: only then is a missing rule a deleted one.
func (t *term) awaitPolicy(ctx context.Context, set *policy.Set, key string) error {
	live, err := t.policyMetadata(ctx, key)
	if live == nil {
		return err
	}
	for _, stored := range t.Policies.Stored() {
		if stored.UID == live.UID && stored.Generation == live.Generation && stored.Err == nil && slices.Contains(set.Policies(), stored.Policy) {
			return nil
		}
	}
	return work.ErrLater
}

func (g *Generator) policyMetadata(ctx context.Context, key string) (*metav1.PartialObjectMetadata, error) {
	resource := api.Policies
	namespace, name, _ := toolscache.SplitMetaNamespaceKey(key)
	if namespace == "" {
		resource = api.ClusterPolicies
	}
	return work.Get[metav1.PartialObjectMetadata](ctx, work.At(g.Cluster, resource, namespace), name)
}

// release deletes some of a binding's objects, and then its record.
func (t *term) release(ctx context.Context, b *binding, secret *corev1.Secret, deletes func(made) bool) error {
	if err := t.prune(ctx, b, deletes); err != nil {
		return err
	}
	return t.remove(ctx, secret)
}

// prune takes some objects out of a binding, and deletes those of them that are the gate's. Nothing else deletes a generated object.
func (t *term) prune(ctx context.Context, b *binding, deletes func(made) bool) (errs error) {
	b.Objects = slices.DeleteFunc(slices.Clone(b.Objects), func(m made) bool {
		if !deletes(m) {
			return false
		}
		var live *unstructured.Unstructured
		client, err := work.Locate(t.Cluster, m.ObjectReference)
		if errors.Is(err, work.ErrUnserved) {
			return true
		} else if err == nil {
			live, err = work.Get[unstructured.Unstructured](ctx, client, m.Name)
		}
		if live != nil && t.owns(b, live) {
			work.Writes.WithLabelValues("generated").Inc()
			err = client.Delete(ctx, m.Name, *metav1.NewUIDPreconditions(string(live.GetUID())))
		}
		errs = errors.Join(errs, err)
		return err == nil
	})
	return errs
}
