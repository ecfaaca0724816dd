package generate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// synchronize makes a binding's objects what its rule, its trigger and their sources now ask for.
func (t *term) synchronize(ctx context.Context, name string) error {
	follow, done := t.inputs.track(name)
	defer done()
	b := &binding{}
	secret, err := t.load(ctx, name, b)
	if err != nil || secret.UID == "" {
		return err
	}
	release := func(deletes func(made) bool) error {
		if err := t.prune(ctx, b, deletes); err != nil {
			return err
		}
		return t.remove(ctx, secret)
	}
	snapshot := t.Policies.Current()
	r := t.rules(snapshot.Set)[b.ruleName]
	if r == nil || !r.synchronizes() {
		if sure, err := t.isCurrent(ctx, snapshot, b.Policy); !sure {
			return err
		}
		_, spared := t.sparing.Load(b.ruleName)
		return release(func(m made) bool { return r == nil && !spared && !b.Orphan && m.Source.Name == "" })
	}
	b.Orphan = r.Spec.Generate.OrphanDownstreamOnPolicyDelete

	v := t.newView(r, &b.cause)
	v.follow = follow
	live, err := v.read(ctx, b.Trigger)
	if err != nil {
		return err
	}
	var result policy.Result
	if live != nil && live.GetUID() == b.Trigger.UID && live.GetDeletionTimestamp() == nil {
		if v.sums = append(v.sums, work.Sum(r.text, b.User.Username, work.Content(live.Object))); r.mentions("status") {
			v.sums = append(v.sums, work.Sum(live.Object["status"]))
		}
		result = v.evaluate(ctx, cluster.ToObject(live))
	}
	switch result.Status {
	case "":
		return release(func(made) bool { return true })
	case policy.Skip:
		// Preconditions decide when to generate, never when to delete.
	case policy.Error:
		t.Failed(r.Rule, b.Trigger, errorOf(result))
		err = t.prune(ctx, b, func(m made) bool {
			return slices.ContainsFunc(v.missing, func(gone corev1.ObjectReference) bool {
				return gone.Kind == m.Source.Kind && gone.Name == m.Source.Name && (m.Source.Namespace == "" || gone.Namespace == m.Source.Namespace)
			})
		})
		if !slices.ContainsFunc(v.missing, func(gone corev1.ObjectReference) bool { return v.clones(gone.Kind) }) {
			err = errors.Join(err, errorOf(result)) // a missing source is watched for instead
		}
	default:
		if err = t.converge(ctx, v, b, secret, v.wanted(result)); err != nil && !apierrors.IsConflict(err) {
			t.Failed(r.Rule, b.Trigger, err)
		}
	}
	return errors.Join(err, t.save(ctx, secret, b))
}

// isCurrent reports whether a snapshot has a policy as the API server has it, and not broken: only then is a missing rule a deleted one.
func (t *term) isCurrent(ctx context.Context, snapshot *cluster.Snapshot, key string) (bool, error) {
	live, err := t.policyMetadata(ctx, key)
	if err != nil {
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	for _, stored := range t.Policies.Stored() {
		if stored.UID == live.UID && stored.Generation == live.Generation && slices.Contains(snapshot.Set.Policies(), stored.Policy) {
			return stored.Err == nil, nil
		}
	}
	return false, work.ErrLater
}

func (g *Generator) policyMetadata(ctx context.Context, key string) (*metav1.PartialObjectMetadata, error) {
	resource := api.Policies
	namespace, name, _ := cache.SplitMetaNamespaceKey(key)
	if namespace == "" {
		resource = api.ClusterPolicies
	}
	return g.Cluster.Metadata.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
}

// converge writes only when an input or an object changed, so that random() and time_now() are not drawn again and again.
func (t *term) converge(ctx context.Context, v *view, b *binding, secret *corev1.Secret, all []wanted) (errs error) {
	inputs := work.Sum(v.sums)
	intact := b.Inputs == inputs
	for i := 0; intact && i < len(b.Objects); i++ {
		live, err := v.read(ctx, b.Objects[i].ObjectReference)
		intact = err == nil && b.Objects[i].intact(live)
	}
	if intact {
		return nil
	}
	places := map[[4]string]bool{}
	all = slices.DeleteFunc(all, func(w wanted) bool {
		again := places[w.place()]
		places[w.place()] = true
		b.entry(w.made)
		return again
	})
	// An object is listed before it is made, so that no crash leaves one behind unlisted.
	if err := t.save(ctx, secret, b); err != nil {
		return err
	}
	for _, w := range all {
		errs = errors.Join(errs, t.keep(ctx, v, b, w, b.Inputs == inputs))
	}
	if errs = errors.Join(errs, t.prune(ctx, b, func(m made) bool { return !places[m.place()] })); errs == nil {
		b.Inputs = inputs
	}
	return errs
}

// keep creates or restores one object.
func (t *term) keep(ctx context.Context, v *view, b *binding, w wanted, sameInputs bool) error {
	m, want := b.entry(w.made), work.Sum(w.object.Object)
	live, err := v.read(ctx, w.ObjectReference)
	switch {
	case err != nil:
	case live == nil:
		live, err = t.create(ctx, v.rule, w)
	case !t.owns(b, *m, live):
		// Several triggers may ask for one object. The others wait for it to go.
		if m.UID = ""; !w.sameLabels(live) {
			t.Failed(v.rule.Rule, b.Trigger, fmt.Errorf("%s %s is left alone, since the gate did not create it", w.Kind, path.Join(w.Namespace, w.Name)))
		}
		return nil
	case live.GetDeletionTimestamp() != nil || m.intact(live) && (sameInputs || m.Want == want):
		return nil
	default:
		live, err = t.update(ctx, v.rule, w, live, m.Annotations)
	}
	if err == nil && live != nil {
		m.UID, m.Want, m.Annotations = live.GetUID(), want, w.Annotations
		m.Have = m.sum(live)
	}
	return err
}

// entry returns the binding's entry for an object, which it adds if need be.
func (b *binding) entry(m made) *made {
	i := slices.IndexFunc(b.Objects, func(other made) bool { return other.Name == m.Name && other.place() == m.place() })
	if i < 0 {
		i, b.Objects = len(b.Objects), append(b.Objects, m)
	}
	entry := &b.Objects[i]
	entry.APIVersion, entry.Source = m.APIVersion, m.Source
	return entry
}

func (m *made) intact(live *unstructured.Unstructured) bool {
	return live != nil && live.GetUID() == m.UID && m.sum(live) == m.Have
}

// sum leaves out the annotations that others keep on an object.
func (m *made) sum(live *unstructured.Unstructured) string {
	content, annotations := work.Content(live.Object), live.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !slices.Contains(m.Annotations, key) })
	content["metadata"] = []any{live.GetLabels(), annotations}
	return work.Sum(content)
}

// prune takes some objects out of a binding, and deletes those of them that are the gate's.
func (t *term) prune(ctx context.Context, b *binding, deletes func(made) bool) (errs error) {
	b.Objects = slices.DeleteFunc(b.Objects, func(m made) bool {
		if !deletes(m) {
			return false
		}
		objects, unserved := t.clientFor(m.ObjectReference)
		if unserved != nil {
			return true
		}
		live, err := work.Get(ctx, objects, m.Name)
		if live != nil && t.owns(b, m, live) {
			work.Writes.WithLabelValues("generated").Inc()
			err = client.IgnoreNotFound(objects.Delete(ctx, m.Name, metav1.DeleteOptions{
				Preconditions: metav1.NewUIDPreconditions(string(live.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
			}))
		}
		errs = errors.Join(errs, err)
		return err == nil
	})
	return errs
}
