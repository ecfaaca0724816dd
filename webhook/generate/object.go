package generate

import (
	"context"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// labelPrefix starts the labels that tell people where an object came from. The gate takes none of them for proof.
	labelPrefix = "generate.kyverno.io/"
	// sealAnnotation is the proof: only who can read the gate's Secrets can work it out, and it fits one name only.
	sealAnnotation = "attestgate.io/seal"
)

// wanted is an object as it should be.
type wanted struct {
	made
	object *unstructured.Unstructured
}

// wanted returns the objects of a result, labelled and sealed.
func (v *view) wanted(result policy.Result) (all []wanted) {
	if result.Status != policy.Pass {
		return nil
	}
	for _, generated := range result.Details.Generated {
		w := wanted{object: &unstructured.Unstructured{Object: runtime.DeepCopyJSON(generated.Object)}}
		if resource, err := v.term.Cluster.Kinds.Find(w.object.GetAPIVersion(), w.object.GetKind()); err == nil {
			if w.object.SetAPIVersion(resource.GroupVersion().String()); !resource.Namespaced {
				w.object.SetNamespace("")
			}
		}
		w.ObjectReference = work.Reference(w.object.Object)
		w.UID = ""
		set := v.rule.labels(v.cause.Trigger)
		if generated.Source != nil {
			w.Source = work.Reference(generated.Source)
			maps.Copy(set, referenceLabels("source-", w.Source))
			set[labelPrefix+"clone-source"] = ""
			for key, value := range v.sources[w.Source.UID].Object {
				if key != "metadata" && key != "status" {
					w.object.Object[key] = value
				}
			}
		}
		maps.DeleteFunc(set, func(_, value string) bool { return validation.IsValidLabelValue(value) != nil })
		addMetadata(w.object, "labels", set)
		w.Annotations = slices.Sorted(maps.Keys(addMetadata(w.object, "annotations", map[string]string{sealAnnotation: v.term.seal(v.rule.name, v.cause.Trigger.UID, w.place())})))
		all = append(all, w)
	}
	return all
}

// addMetadata leaves a value that is not a string for the API server to refuse, where SetLabels would drop them all.
func addMetadata(object *unstructured.Unstructured, field string, add map[string]string) policy.Object {
	metadata := object.Object["metadata"].(policy.Object)
	members, _ := metadata[field].(policy.Object)
	if members == nil {
		members = policy.Object{}
	}
	for key, value := range add {
		members[key] = value
	}
	metadata[field] = members
	return members
}

func (r *rule) labels(trigger corev1.ObjectReference) labels.Set {
	return labels.Merge(referenceLabels("trigger-", trigger), labels.Set{
		work.ManagedBy: work.Manager, labelPrefix + "policy-name": r.Policy.Name, labelPrefix + "policy-namespace": r.Policy.Namespace, labelPrefix + "rule-name": r.Name,
	})
}

func referenceLabels(role string, named corev1.ObjectReference) labels.Set {
	kind, prefix := named.GroupVersionKind(), labelPrefix+role
	return labels.Set{
		prefix + "group": kind.Group, prefix + "version": kind.Version, prefix + "kind": kind.Kind, prefix + "namespace": named.Namespace, prefix + "uid": string(named.UID),
	}
}

// sameLabels reports whether an object has some of the tracking labels as a wanted one has them.
func (w wanted) sameLabels(live *unstructured.Unstructured, names ...string) bool {
	want, have := w.object.GetLabels(), live.GetLabels()
	return !slices.ContainsFunc(append(names, "policy-name", "policy-namespace", "rule-name"), func(name string) bool { return have[labelPrefix+name] != want[labelPrefix+name] })
}

// adoptable reports whether Kyverno made an object for the same rule and trigger, before the gate first wrote anything.
func (t *term) adoptable(w wanted, live *unstructured.Unstructured) bool {
	return w.sameLabels(live, "trigger-uid") && live.GetLabels()[work.ManagedBy] == work.Manager && !live.GetCreationTimestamp().After(t.ledger.opened)
}

func (t *term) seal(r ruleName, trigger types.UID, at place) string {
	return work.Sum(t.ledger.key, r, trigger, at)
}

func (t *term) sealedFor(r ruleName, trigger types.UID, live *unstructured.Unstructured) bool {
	return live.GetAnnotations()[sealAnnotation] == t.seal(r, trigger, made{ObjectReference: work.Reference(live.Object)}.place())
}

// sealed reports whether the gate made an object for the rule and trigger that its labels name.
func (t *term) sealed(live *unstructured.Unstructured) bool {
	label := func(name string) string { return live.GetLabels()[labelPrefix+name] }
	return label("trigger-uid") != "" &&
		t.sealedFor(ruleName{path.Join(label("policy-namespace"), label("policy-name")), label("rule-name")}, types.UID(label("trigger-uid")), live)
}

// owns reports whether the gate made an object for a binding. The seal covers a crash before the UID was noted.
func (t *term) owns(b *binding, live *unstructured.Unstructured) bool {
	uid := live.GetUID()
	return slices.ContainsFunc(b.Objects, func(m made) bool { return m.UID == uid }) || t.sealedFor(b.ruleName, b.Trigger.UID, live)
}

// place is where an object is, whatever its version and UID.
type place [4]string

func (m made) place() place { return place{m.GroupVersionKind().Group, m.Kind, m.Namespace, m.Name} }

// create never touches an object that exists. It returns nil and no error in a namespace that is being deleted.
func (t *term) create(ctx context.Context, r *rule, w wanted) (*unstructured.Unstructured, error) {
	object := w.object.DeepCopy()
	if object.SetResourceVersion(""); r.Policy.ServerSideApply {
		object.SetResourceVersion("1") // no object has this version, and it is ignored if there is no object
	}
	stored, err := t.write(ctx, r, object)
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return nil, nil
	case apierrors.IsConflict(err):
		return nil, apierrors.NewAlreadyExists(corev1.Resource(w.Kind), w.Name)
	}
	return stored, err
}

// update makes an object what is wanted. It keeps others' annotations, finalizers and owners, but none of the gate's own old annotations.
func (t *term) update(ctx context.Context, r *rule, w wanted, live *unstructured.Unstructured, oldAnnotations []string) (*unstructured.Unstructured, error) {
	object, others := w.object.DeepCopy(), live.GetAnnotations()
	if object.SetResourceVersion(live.GetResourceVersion()); !r.Policy.ServerSideApply {
		maps.DeleteFunc(others, func(key, _ string) bool {
			return slices.Contains(oldAnnotations, key) || slices.Contains(w.Annotations, key)
		})
		addMetadata(object, "annotations", others)
		object.SetFinalizers(slices.Compact(slices.Sorted(slices.Values(append(object.GetFinalizers(), live.GetFinalizers()...)))))
		if object.GetOwnerReferences() == nil {
			object.SetOwnerReferences(live.GetOwnerReferences())
		}
	}
	return t.write(ctx, r, object)
}

func (t *term) write(ctx context.Context, r *rule, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	client, err := work.For(t.Cluster, work.Reference(object.Object))
	if err != nil {
		return nil, err
	}
	stored := &unstructured.Unstructured{}
	if r.Policy.ServerSideApply {
		err = client.Patch(ctx, object.GetName(), "", types.ApplyPatchType, object, stored)
	} else if err = client.Save(ctx, object, stored); apierrors.IsInvalid(err) && object.GetResourceVersion() != "" {
		// The cluster filled in a field that cannot be taken back, such as a claim's volume.
		err = client.Patch(ctx, object.GetName(), "", types.MergePatchType, object, stored)
	}
	if err == nil {
		work.Writes.WithLabelValues("generated").Inc()
	}
	return stored, err
}
