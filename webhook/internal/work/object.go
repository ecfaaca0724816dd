package work

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

// ManagedBy is the label by which dashboards and scripts find reports and generated objects, and Manager its value.
const ManagedBy, Manager = "app.kubernetes.io/managed-by", "kyverno"

// Version is all that a watch keeps of most objects.
type Version struct {
	UID             types.UID
	ResourceVersion string
}

// Watch mirrors the versions of a source's objects.
func Watch(ctx context.Context, c *cluster.Cluster, source cluster.Source, changed func(name types.NamespacedName, before, after Version)) *cluster.Mirror[Version] {
	keep := func(object *metav1.PartialObjectMetadata, _ Version) Version {
		return Version{object.UID, object.ResourceVersion}
	}
	return cluster.WatchMetadata(ctx, c, source, keep, changed)
}

// Reference names an object.
func Reference(object policy.Object) corev1.ObjectReference {
	u := unstructured.Unstructured{Object: object}
	return corev1.ObjectReference{APIVersion: u.GetAPIVersion(), Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID()}
}

// Content is an object without its status, and without metadata other than labels and annotations.
func Content(object policy.Object) policy.Object {
	content, u := maps.Clone(object), unstructured.Unstructured{Object: object}
	delete(content, "status")
	if object != nil {
		content["metadata"] = []string{Sum(u.GetLabels()), Sum(u.GetAnnotations())}
	}
	return content
}

// Sum is a digest of values as JSON. An empty map of strings counts as none. Records and seals hold
// such digests, so it must never change.
func Sum(values ...any) string {
	hash := sha256.New()
	for _, value := range values {
		if text, ok := value.(map[string]string); ok && len(text) == 0 {
			value = nil
		}
		_ = json.NewEncoder(hash).Encode(value) // every caller's values came from JSON
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Creates reports whether a route covers the creation of an object, which is how an existing one is judged.
func Creates(route policy.Route) bool {
	return slices.Contains(route.Operations, admissionv1.Create) && strings.Trim(route.SubResource, "*") == ""
}

// Resources returns what a route covers among the resources that can be watched: each
// in its preferred version, or in the version that the route names.
func Resources(kinds *cluster.Kinds, route policy.Route) []cluster.Resource {
	return slices.DeleteFunc(kinds.Match(route), func(r cluster.Resource) bool {
		return r.SubResource != "" || !slices.Contains(r.Verbs, "watch") || route.Version == "*" && !r.Preferred
	})
}
