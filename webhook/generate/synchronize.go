package generate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/attestgate/attestgate/policy"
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
	set := t.Policies.Current().Set
	r := t.rules(set)[b.ruleName]
	if r == nil || !r.synchronizes() {
		return t.retire(ctx, set, b, secret)
	}
	b.Orphan = r.Spec.Generate.OrphanDownstreamOnPolicyDelete

	v := t.newView(r, &b.cause)
	v.follow = follow
	object, err := v.trigger(ctx)
	if err != nil {
		return err
	}
	var result policy.Result
	if object != nil {
		result = v.evaluate(ctx, object)
	}
	switch result.Status {
	case "":
		return t.release(ctx, b, secret, func(made) bool { return true })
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
		if err = t.converge(ctx, v, b, secret, v.wanted(result)); err != nil && !work.Raced(err) {
			t.Failed(r.Rule, b.Trigger, err)
		}
	}
	return errors.Join(err, t.save(ctx, secret, b))
}

// trigger returns the trigger, or nil if it is gone or going. If the rule has moved
// on to another version of its kind, so does the cause, or it would seem deselected.
func (v *view) trigger(ctx context.Context) (policy.Object, error) {
	var versions []string
	for _, route := range v.rule.Routes() {
		for _, resource := range v.term.Cluster.Kinds.Match(route) {
			if resource.GroupResource() == v.cause.Resource.GroupResource() {
				versions = append(versions, resource.Version)
			}
		}
	}
	if c := v.cause; versions != nil && !slices.Contains(versions, c.Resource.Version) {
		c.Resource.Version = versions[0]
		c.Trigger.APIVersion = c.Resource.GroupVersion().String()
	}
	live, err := v.read(ctx, v.cause.Trigger)
	if deleted, _ := v.term.inputs.deleted.Peek(v.cause.Trigger.UID); deleted && err != nil {
		return nil, nil
	}
	if live == nil || live.GetUID() != v.cause.Trigger.UID || live.GetDeletionTimestamp() != nil {
		return nil, err
	}
	v.noteTrigger(live)
	return cluster.ToObject(live), nil
}

// converge writes only when an input or an object changed, so that random() and time_now() are not drawn again and again.
func (t *term) converge(ctx context.Context, v *view, b *binding, secret *corev1.Secret, all []wanted) (errs error) {
	inputs := work.Sum(v.sums)
	intact := b.Inputs == inputs
	// A binding that has inherited or adopted its objects has no inputs yet.
	begun := b.Inputs != "" || slices.ContainsFunc(b.Objects, func(m made) bool { return m.UID != "" })
	if !intact && begun && v.unread != nil {
		return fmt.Errorf("nothing is changed or deleted for want of an answer: %w", v.unread)
	}
	for i := 0; intact && i < len(b.Objects); i++ {
		live, err := v.read(ctx, b.Objects[i].ObjectReference)
		intact = err == nil && b.Objects[i].intact(live)
	}
	if intact {
		return nil
	}
	places := sets.New[place]()
	all = slices.DeleteFunc(all, func(w wanted) bool {
		again := places.Has(w.place())
		places.Insert(w.place())
		b.entry(w.made)
		return again
	})
	// An object is listed before it is made, so that no crash leaves one behind unlisted.
	if err := t.save(ctx, secret, b); err != nil {
		return err
	}
	for _, w := range all {
		if err := t.keep(ctx, v, b, w, b.Inputs == inputs); err != nil {
			if errs = errors.Join(errs, err); b.Inputs != inputs {
				b.entry(w.made).Have = "" // so the next try writes this one alone
			}
		}
	}
	err := t.prune(ctx, b, func(m made) bool { return !places.Has(m.place()) })
	if err == nil {
		b.Inputs = inputs
	}
	return errors.Join(errs, err)
}

// keep creates or restores one object.
func (t *term) keep(ctx context.Context, v *view, b *binding, w wanted, sameInputs bool) error {
	m, want := b.entry(w.made), work.Sum(w.object.Object)
	live, err := v.read(ctx, w.ObjectReference)
	switch {
	case err != nil:
	case live == nil:
		live, err = t.create(ctx, v.rule, w)
	case !t.owns(b, live):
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
