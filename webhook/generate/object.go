package generate

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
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
		w.Annotations = slices.Sorted(maps.Keys(addMetadata(w.object, "annotations", map[string]string{sealAnnotation: v.term.seal(v.rule.name, v.cause.Trigger, w.made)})))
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

func (t *term) seal(r ruleName, trigger corev1.ObjectReference, m made) string {
	return work.Sum(t.ledger.key, r, trigger.UID, m.place())
}

// sealed reports whether the gate made an object for the rule and trigger that its labels name.
func (t *term) sealed(live *unstructured.Unstructured) bool {
	label := func(name string) string { return live.GetLabels()[labelPrefix+name] }
	b := &binding{ruleName: ruleName{path.Join(label("policy-namespace"), label("policy-name")), label("rule-name")}}
	b.Trigger.UID = types.UID(label("trigger-uid"))
	return b.Trigger.UID != "" && live.GetAnnotations()[sealAnnotation] == t.seal(b.ruleName, b.Trigger, made{ObjectReference: work.Reference(live.Object)})
}

// owns reports whether the gate made an object for a binding. The seal covers a crash before the UID was noted.
func (t *term) owns(b *binding, m made, live *unstructured.Unstructured) bool {
	return live.GetUID() == m.UID || live.GetAnnotations()[sealAnnotation] == t.seal(b.ruleName, b.Trigger, m)
}

// place is where an object is, whatever its version and UID.
func (m made) place() [4]string { return placeOf(m.ObjectReference) }

func placeOf(named corev1.ObjectReference) [4]string {
	return [4]string{named.GroupVersionKind().Group, named.Kind, named.Namespace, named.Name}
}

func (g *Generator) clientFor(named corev1.ObjectReference) (dynamic.ResourceInterface, error) {
	resource, err := g.Cluster.Kinds.Find(named.APIVersion, named.Kind)
	return work.Client(g.Cluster, resource, named.Namespace), err
}

// create never touches an object that exists. It returns nil and no error in a namespace that is being deleted.
func (t *term) create(ctx context.Context, r *rule, w wanted) (stored *unstructured.Unstructured, err error) {
	client, err := t.clientFor(w.ObjectReference)
	if err != nil {
		return nil, err
	}
	if r.Policy.ServerSideApply {
		// No object has this version, and it is ignored if there is no object.
		if stored, err = apply(ctx, client, w, "1"); apierrors.IsConflict(err) {
			err = apierrors.NewAlreadyExists(corev1.Resource(w.Kind), w.Name)
		}
	} else {
		stored, err = client.Create(ctx, w.object, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil, nil
	} else if err == nil {
		work.Writes.WithLabelValues("generated").Inc()
	}
	return stored, err
}

func apply(ctx context.Context, client dynamic.ResourceInterface, w wanted, version string) (*unstructured.Unstructured, error) {
	object := w.object.DeepCopy()
	object.SetResourceVersion(version)
	return client.Apply(ctx, w.Name, object, metav1.ApplyOptions{FieldManager: cluster.FieldManager, Force: true})
}

// update makes an object what is wanted. It keeps others' annotations, finalizers and owners, but none of the gate's own old annotations.
func (t *term) update(ctx context.Context, r *rule, w wanted, live *unstructured.Unstructured, oldAnnotations []string) (*unstructured.Unstructured, error) {
	client, err := t.clientFor(w.ObjectReference)
	if err != nil {
		return nil, err
	}
	work.Writes.WithLabelValues("generated").Inc()
	if r.Policy.ServerSideApply {
		return apply(ctx, client, w, live.GetResourceVersion())
	}
	object, others := w.object.DeepCopy(), live.GetAnnotations()
	maps.DeleteFunc(others, func(key, _ string) bool {
		return slices.Contains(oldAnnotations, key) || slices.Contains(w.Annotations, key)
	})
	addMetadata(object, "annotations", others)
	object.SetResourceVersion(live.GetResourceVersion())
	object.SetFinalizers(slices.Compact(slices.Sorted(slices.Values(append(object.GetFinalizers(), live.GetFinalizers()...)))))
	if object.GetOwnerReferences() == nil {
		object.SetOwnerReferences(live.GetOwnerReferences())
	}
	stored, err := client.Update(ctx, object, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	if apierrors.IsInvalid(err) {
		// The cluster filled in a field that cannot be taken back, such as a claim's volume.
		patch, _ := json.Marshal(object)
		stored, err = client.Patch(ctx, w.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: cluster.FieldManager})
	}
	return stored, err
}
