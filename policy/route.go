package policy

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/match"
)

// Route is a class of requests that a rule must see. It may be wider than what the rule selects.
type Route struct {
	// Group, Version, Kind and SubResource may hold wildcards. Kind is the parent's if there is a
	// SubResource, and may be a subresource's own kind, such as Scale, if there is none.
	// A Pod route also covers pods/ephemeralcontainers.
	Group, Version, Kind, SubResource string
	// Operations is never empty.
	Operations []admissionv1.Operation
	// NamespaceSelector covers namespaceSelector, plain namespaces and a Policy's own. Nil means all.
	NamespaceSelector *metav1.LabelSelector
	// Resource narrows Kind by its plural. Only Kubernetes' own policy kinds set it.
	Resource string
}

// Vital reports whether the cluster needs a kind, or its subresource, in order to run the gate.
// In a cluster, a rule covers such a kind only by name and never through a wildcard.
func Vital(group, kind, subResource string) bool {
	switch group {
	case "":
		return kind == "Node" || kind == "Event" || subResource == "token"
	case "coordination.k8s.io", "events.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io", "authorization.k8s.io", "wgpolicyk8s.io", api.Group:
		return true
	}
	return false
}

var anyKind = []match.Kind{{Group: "*", Version: "*", Kind: "*"}}

// Routes returns the requests that the rule must see.
func (r *Rule) Routes() (routes []Route) {
	if r.match == nil {
		return r.routes
	}
	if r.match.All {
		return r.routesFor(r.match.Filters)
	}
	for i := range r.match.Filters {
		routes = append(routes, r.routesFor(r.match.Filters[i:i+1])...)
	}
	return routes
}

// routesFor covers the requests that all the filters select.
func (r *Rule) routesFor(filters []*match.Filter) (routes []Route) {
	kinds, operations, listed := anyKind, r.operations, false
	selector := &metav1.LabelSelector{}
	within := func(names ...string) {
		if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return len(validation.IsDNS1123Label(name)) > 0 }) {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: names})
		}
	}
	within(r.Policy.Namespace)
	for _, f := range filters {
		if len(f.Kinds) > 0 && (slices.Equal(kinds, anyKind) || !slices.Equal(f.Kinds, anyKind)) {
			kinds = f.Kinds
		}
		if len(f.Resources.Operations) > 0 {
			operations, listed = f.Resources.Operations, true
		}
		within(f.Resources.Namespaces...)
		if f.NamespaceSelector != nil {
			exact := f.NamespaceSelector.Exact
			selector.MatchExpressions = append(selector.MatchExpressions, exact.MatchExpressions...)
			if len(exact.MatchLabels) > 0 {
				selector.MatchLabels = labels.Merge(selector.MatchLabels, exact.MatchLabels)
			}
		}
	}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		selector = nil
	}
	for _, k := range kinds {
		route := Route{Group: k.Group, Version: k.Version, Kind: k.Kind, SubResource: k.SubResource, NamespaceSelector: selector}
		for _, operation := range operations {
			// Only subresources are connected to.
			if listed || operation != "CONNECT" || k.SubResource != "" || strings.HasSuffix(k.Kind, "Options") {
				route.Operations = append(route.Operations, admissionv1.Operation(operation))
			}
		}
		routes = append(routes, route)
	}
	return routes
}
