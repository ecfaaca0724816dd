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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

const (
	// pageSize bounds how many objects of a list are in memory at once.
	pageSize = 100
	// ManagedBy is the label by which dashboards and scripts find reports and generated objects, and Manager its value.
	ManagedBy, Manager = "app.kubernetes.io/managed-by", "kyverno"
)

// Pages lists a page at a time. A list that outlasts its snapshot goes on from a newer one.
func Pages[L metav1.ListInterface](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), selector string, visit func(L)) error {
	for options := (metav1.ListOptions{Limit: pageSize, LabelSelector: selector}); ; {
		page, err := list(ctx, options)
		if status, ok := err.(apierrors.APIStatus); ok && status.Status().Continue != "" { //nolint:errorlint // the client's own error
			options.Continue = status.Status().Continue
			continue
		} else if err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// Client returns the client for a resource in a namespace, which is ignored at cluster scope.
func Client(c *cluster.Cluster, resource cluster.Resource, namespace string) dynamic.ResourceInterface {
	if !resource.Namespaced {
		namespace = ""
	}
	return c.Dynamic.Resource(resource.GroupVersionResource).Namespace(namespace)
}

// Get reads an object live. It returns nil if there is none.
func Get(ctx context.Context, client dynamic.ResourceInterface, name string) (*unstructured.Unstructured, error) {
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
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

// Sum is a digest of values as JSON. An empty map of strings counts as none.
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
