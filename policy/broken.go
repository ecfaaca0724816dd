package policy

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Broken stands in for a stored policy that [Compile] refused. Each of its rules
// gives an error for whatever the real one may select, which refuses the request
// where the real one would enforce.
func Broken(p *api.Policy, cause error) *Policy {
	c := newCompiler(p)
	c.policy.matches, c.policy.applyOne = nil, false
	failure := errored(fmt.Errorf("the policy does not compile: %w", cause))
	sources := make([]any, len(p.Spec.Rules))
	add := func(source any, origin *api.Rule) {
		rule := &Rule{
			Policy: c.policy, Name: tree.String(source, "name"), Origin: origin.Name, Spec: &api.Rule{},
			operations: []string{"CREATE", "UPDATE"},
			action:     c.brokenAction(origin, source),
			aboutState: true,
			body:       func(*scope) outcome { return failure },
		}
		_ = tree.Into(source, rule.Spec) // it came from the same type
		var errs field.ErrorList
		if rule.match, errs = match.Compile(&rule.Spec.Match, nil); len(errs) > 0 {
			rule.match, _ = match.Compile(kindsOnly(&rule.Spec.Match), nil)
		}
		if rule.exclude, errs = match.Compile(rule.Spec.Exclude, nil); len(errs) > 0 {
			rule.exclude = &match.Block{}
		}
		c.policy.Rules = append(c.policy.Rules, rule)
	}
	for i := range p.Spec.Rules {
		sources[i], _ = tree.From(&p.Spec.Rules[i])
		add(sources[i], &p.Spec.Rules[i])
	}
	for _, d := range deriveRules(p, sources) {
		add(d.source, &p.Spec.Rules[d.origin])
	}
	return c.policy
}

func (c *compiler) brokenAction(rule *api.Rule, source any) failureAction {
	switch {
	case hasContent(source, "validate"):
		return c.failureAction(rule.Validate.FailureAction, rule.Validate.FailureActionOverrides, c.action, nil, "")
	case hasContent(source, "mutate"):
		return failureAction{enforce: len(rule.Mutate.Targets) == 0}
	case hasContent(source, "generate"):
		return failureAction{}
	}
	action := c.action
	for _, entry := range rule.VerifyImages {
		if action = c.failureAction(entry.FailureAction, nil, c.action, nil, ""); action.enforce {
			break
		}
	}
	return action
}

func kindsOnly(block *api.MatchResources) *api.MatchResources {
	widened := &api.MatchResources{}
	for _, filter := range filtersOf(block) {
		widened.Resources.Kinds = append(widened.Resources.Kinds, filter.Resources.Kinds...)
	}
	return widened
}
