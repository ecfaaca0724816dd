package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// maxNameBytes is the length of a label value, which policy and rule names become on generated objects.
const maxNameBytes = 63

// compiler collects every fault of one policy, so that its author sees them together.
type compiler struct {
	policy   *Policy
	spec     *api.Spec
	action   failureAction
	evidence evidenceRules
	errs     field.ErrorList
	// variables describes the rule in hand.
	variables variableUse
}

// Compile checks and compiles a Policy, or a ClusterPolicy converted to that
// type. Its error names each faulty field.
func Compile(p *api.Policy) (*Policy, error) {
	c := newCompiler(p)
	rules := field.NewPath("spec", "rules")
	if len(p.Spec.Rules) == 0 {
		c.errs = append(c.errs, field.Required(rules, "a policy needs a rule"))
	}
	sources := make([]any, len(p.Spec.Rules))
	for i := range p.Spec.Rules {
		source, err := tree.From(&p.Spec.Rules[i])
		if err == nil {
			source, err = template.ResolveReferences(source)
		}
		if sources[i] = source; c.check(rules.Index(i), err) {
			c.addRule(source, p.Spec.Rules[i].Name, rules.Index(i))
		}
	}
	if len(c.errs) == 0 {
		for _, d := range deriveRules(p, sources) {
			c.addRule(d.source, p.Spec.Rules[d.origin].Name, rules.Index(d.origin))
		}
	}
	if len(c.errs) > 0 {
		return nil, c.errs.ToAggregate()
	}
	return c.policy, nil
}

func newCompiler(p *api.Policy) *compiler {
	spec, path := &p.Spec, field.NewPath("spec")
	c := &compiler{spec: spec, policy: &Policy{
		Kind:            "ClusterPolicy",
		Name:            p.Name,
		Annotations:     p.Annotations,
		Admission:       ptr.Deref(spec.Admission, true),
		Background:      ptr.Deref(spec.Background, true),
		EmitWarning:     ptr.Deref(spec.EmitWarning, false),
		ServerSideApply: spec.UseServerSideApply,
	}}
	if p.Kind == "Policy" || p.Kind == "" && p.Namespace != "" {
		c.policy.Kind, c.policy.Namespace = "Policy", cmp.Or(p.Namespace, "default")
	}
	c.name(field.NewPath("metadata", "name"), p.Name)
	if !c.policy.Admission && !c.policy.Background {
		c.forbid(path.Child("admission"), "admission and background cannot both be off")
	}
	c.policy.applyOne = c.choice(path.Child("applyRules"), spec.ApplyRules, "All", "One") == "One"
	c.action = c.failureAction(spec.ValidationFailureAction, spec.ValidationFailureActionOverrides, failureAction{}, path, "validationFailure")
	c.evidence = c.evidenceRules(p.Annotations)

	webhook := ptr.Deref(spec.WebhookConfiguration, api.WebhookConfiguration{})
	failurePolicy, timeout := path.Child("failurePolicy"), path.Child("webhookTimeoutSeconds")
	if webhook.FailurePolicy != "" {
		failurePolicy = path.Child("webhookConfiguration", "failurePolicy")
	}
	if webhook.TimeoutSeconds != nil {
		timeout = path.Child("webhookConfiguration", "timeoutSeconds")
	}
	c.policy.IgnoreErrors = c.choice(failurePolicy, cmp.Or(webhook.FailurePolicy, spec.FailurePolicy), "Fail", "Ignore") == "Ignore"
	if seconds := cmp.Or(webhook.TimeoutSeconds, spec.WebhookTimeoutSeconds); seconds != nil {
		if *seconds < 1 || *seconds > 30 {
			c.errs = append(c.errs, field.Invalid(timeout, *seconds, "must be between 1 and 30"))
		} else {
			c.policy.Timeout = time.Duration(*seconds) * time.Second
		}
	}
	c.policy.MatchConditions = webhook.MatchConditions
	c.policy.matches = c.celGuard(webhook.MatchConditions, path.Child("webhookConfiguration", "matchConditions"))
	return c
}

func (c *compiler) addRule(source any, origin string, path *field.Path) {
	spec := &api.Rule{}
	if !c.check(path, tree.Into(source, spec)) {
		return
	}
	rule := &Rule{Policy: c.policy, Name: spec.Name, Origin: origin, Spec: spec}
	if !rule.derived() {
		c.name(path.Child("name"), spec.Name)
		if slices.ContainsFunc(c.policy.Rules, func(other *Rule) bool { return other.Name == rule.Name }) {
			c.errs = append(c.errs, field.Duplicate(path.Child("name"), rule.Name))
		}
	}
	c.policy.Rules = append(c.policy.Rules, rule)
	c.variables = newVariableUse()
	c.selection(rule, path)
	rule.context = c.context(spec.Context, path.Child("context"))
	if len(rule.context) > 0 {
		rule.origins = maps.Clone(c.variables.origins)
	}
	rule.preconditions = c.conditions(spec.Preconditions, path.Child("preconditions"))
	rule.celPreconditions = c.celGuard(spec.CELPreconditions, path.Child("celPreconditions"))
	rule.extractors = c.imageExtractors(spec.ImageExtractors, path.Child("imageExtractors"))
	if len(spec.ReportProperties) > 0 {
		rule.properties = c.value(tree.Get(source, "reportProperties"), path.Child("reportProperties"))
	}

	rule.operations = []string{"CREATE", "UPDATE"}
	switch c.oneOf(path, given{"validate", hasContent(source, "validate")}, given{"mutate", hasContent(source, "mutate")},
		given{"generate", hasContent(source, "generate")}, given{"verifyImages", len(spec.VerifyImages) > 0}) {
	case "validate":
		c.validateRule(rule, source, path.Child("validate"))
	case "mutate":
		c.mutateRule(rule, path.Child("mutate"))
	case "generate":
		c.generateRule(rule, path.Child("generate"))
	case "verifyImages":
		c.imageRule(rule, path.Child("verifyImages"))
	}
	// A pattern or a patch reaches them only by name.
	c.policy.managedFields = c.policy.managedFields || c.variables.managedFields || !rule.derived() && strings.Contains(tree.Text(source), managedFields)
	rule.ReadsUser = c.variables.user || rule.match.ReadsUser() || rule.exclude.ReadsUser()
	if rule.ReadsUser && c.policy.Background && rule.Type != MutateExistingRule {
		c.forbid(path, "reads who sent the request, which a scan cannot know: set spec.background to false")
	}
}

// hasContent looks past what API servers fill in: stored policies hold "mutate: {}" and defaults.
func hasContent(source any, action string) bool {
	for name, value := range tree.Map(source, action) {
		if name != "allowExistingViolations" && value != nil {
			return true
		}
	}
	return false
}

func (c *compiler) selection(rule *Rule, path *field.Path) {
	var matchErrs, excludeErrs field.ErrorList
	rule.match, matchErrs = match.Compile(&rule.Spec.Match, path.Child("match"))
	rule.exclude, excludeErrs = match.Compile(rule.Spec.Exclude, path.Child("exclude"))
	c.errs = slices.Concat(c.errs, matchErrs, excludeErrs)
	if len(rule.match.Filters) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("match"), "needs a filter"))
	}
	for _, filter := range slices.Concat(rule.match.Filters, rule.exclude.Filters) {
		for _, kind := range filter.Kinds {
			if doubt := kind.Doubt(); doubt != "" && !rule.derived() {
				c.warn(path, doubt)
			}
		}
		if c.policy.Namespace != "" && len(filter.Resources.Namespaces) > 0 {
			c.forbid(path, "a Policy covers its own namespace and cannot filter on namespaces")
		}
	}
}
