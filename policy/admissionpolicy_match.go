package policy

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// matchResources compiles a policy's matchConstraints or a binding's matchResources.
// Objects are not converted between versions, so every matchPolicy acts as Exact.
func (c *compiler) matchResources(spec *v1.MatchResources, path *field.Path) guard {
	if spec == nil {
		spec = &v1.MatchResources{}
	}
	namespaces, err := match.CompileSelector(spec.NamespaceSelector)
	c.check(path.Child("namespaceSelector"), err)
	objects, err := match.CompileSelector(spec.ObjectSelector)
	c.check(path.Child("objectSelector"), err)
	return func(s *scope) (bool, error) {
		if s.matchesAny(spec.ExcludeResourceRules) || len(spec.ResourceRules) > 0 && !s.matchesAny(spec.ResourceRules) {
			return false, nil
		}
		if !objects.Matches(tree.Map(s.object, "metadata", "labels")) {
			if old, err := s.oldObject(); old == nil || !objects.Matches(tree.Map(old, "metadata", "labels")) {
				return false, err
			}
		}
		if namespaces == nil || s.request.Namespace == "" && !s.isNamespace() {
			return true, nil
		}
		labels, err := s.NamespaceLabels()
		return err == nil && namespaces.Matches(labels), err
	}
}

func (s *scope) matchesAny(named []v1.NamedRuleWithOperations) bool {
	r, resource := s.request, s.request.Resource
	if resource.Empty() {
		resource, _ = meta.UnsafeGuessKindToResource(r.Kind)
	}
	return slices.ContainsFunc(named, func(rule v1.NamedRuleWithOperations) bool {
		if len(rule.Operations) == 0 { // the API server wants them listed, but published tests leave them out
			rule.Operations = []v1.OperationType{v1.OperationAll}
		}
		matcher := rules.Matcher{Rule: rule.RuleWithOperations, Attr: admission.NewAttributesRecord(
			nil, nil, r.Kind, r.Namespace, r.Name, resource, r.SubResource, admission.Operation(r.Operation), nil, r.DryRun, nil)}
		return matcher.Matches() && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, r.Name))
	})
}

// routesOf covers the creation of what a policy's matchConstraints name.
func routesOf(spec *v1.MatchResources) (routes []Route) {
	for _, rule := range ptr.Deref(spec, v1.MatchResources{}).ResourceRules {
		for _, group := range rule.APIGroups {
			for _, version := range rule.APIVersions {
				for _, written := range rule.Resources {
					route := Route{Group: group, Version: version, Kind: "*", Operations: []admissionv1.Operation{admissionv1.Create}}
					route.Resource, route.SubResource, _ = strings.Cut(written, "/")
					routes = append(routes, route)
				}
			}
		}
	}
	return routes
}
