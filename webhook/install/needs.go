package install

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook"
)

const (
	defaultTimeout = 10 * time.Second
	// maxCopiedBytes of a policy's selectors or conditions go into webhooks. With more, one
	// policy could make the configurations too large to store, and so hold up all the others.
	maxCopiedBytes = 4 << 10
)

// routes returns the requests that a rule must see in this phase.
func (p *planner) routes(rule *policy.Rule) (routes []policy.Route) {
	needed := p.phase == webhook.Validate
	switch rule.Type {
	case policy.MutateRule:
		needed = !needed
	case policy.ImageRule:
		needed = needed || rule.Enforces() && pins(rule)
	case policy.GenerateRule, policy.MutateExistingRule:
		needed = needed && !p.AdmissionOnly
	}
	if !needed || !rule.Policy.Admission {
		return nil
	}
	for _, route := range rule.Routes() {
		if rule.Type == policy.MutateRule || rule.Type == policy.ImageRule {
			route.Operations = slices.DeleteFunc(slices.Clone(route.Operations), func(operation admissionv1.Operation) bool {
				return operation == admissionv1.Delete || operation == admissionv1.Connect
			})
		}
		routes = append(routes, route)
	}
	return routes
}

func pins(rule *policy.Rule) bool {
	return rule.Spec == nil || slices.ContainsFunc(rule.Spec.VerifyImages, func(entry api.ImageVerification) bool {
		return entry.MutateDigest == nil || *entry.MutateDigest
	})
}

// needsOf returns what a rule asks for in the namespaces of a route. The first need covers
// them all. The others are the parts that the rule excludes by label, so that those get
// webhooks of their own, and an exclusion ends with its label whatever a replica has seen.
func needsOf(rule *policy.Rule, route policy.Route) []cell {
	// A rule that only audits refuses nothing, so neither does its webhook when the gate is down.
	audits := (rule.Type == policy.ValidateRule || rule.Type == policy.ImageRule) && !rule.Enforces()
	whole := cell{requirements: requirementsOf(route.NamespaceSelector), service: service{
		timeout: int32(cmp.Or(rule.Policy.Timeout, defaultTimeout) / time.Second),
		fail:    !audits && !rule.Policy.IgnoreErrors,
	}}
	if len(fmt.Sprint(rule.Policy.MatchConditions)) <= maxCopiedBytes {
		whole.conditions = rule.Policy.MatchConditions
	}
	spec := cmp.Or(rule.Spec, &api.Rule{})
	excluded := namespaceSelectors(spec.Exclude)
	whole.live = slices.ContainsFunc(append(namespaceSelectors(&spec.Match), excluded...), hasWildcard)
	byLabel := excluded != nil || slices.ContainsFunc(whole.requirements, isLabel)
	switch own := rule.Policy.Namespace; {
	case own != "":
		// A tenant's selectors must not shape the webhooks of other namespaces.
		whole.requirements = []requirement{{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: []string{own}}}
		whole.live = whole.live || byLabel
	case byLabel && len(fmt.Sprint(whole.requirements, excluded)) > maxCopiedBytes:
		whole.requirements, whole.live = nil, true
	}
	needs := []cell{whole}
	for i := 0; !whole.live && i < len(excluded); i++ {
		needs = append(needs, whole.and(requirementsOf(excluded[i])...))
	}
	return needs
}

func namespaceSelectors(block *api.MatchResources) (selectors []*metav1.LabelSelector) {
	if block == nil {
		return nil
	}
	for _, filter := range slices.Concat(block.Any, block.All, []api.ResourceFilter{block.ResourceFilter}) {
		if selector := filter.Resources.NamespaceSelector; selector != nil {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

// hasWildcard reports whether a selector is beyond the API server.
func hasWildcard(selector *metav1.LabelSelector) bool {
	_, err := metav1.LabelSelectorAsSelector(selector)
	return err != nil
}
