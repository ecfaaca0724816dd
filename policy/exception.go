package policy

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/pss"
)

// Exception is a compiled PolicyException.
type Exception struct {
	Namespace, Name string

	// rules holds patterns of rule names by policy key.
	rules         map[string][]string
	match         *match.Block
	written       any // the conditions
	conditions    *cond.Conditions
	background    bool
	managedFields bool
	podSecurity   []api.PodSecurityExclusion
}

// CompileException checks a PolicyException. Its error names each faulty field.
func CompileException(written *api.PolicyException) (*Exception, error) {
	spec, path := &written.Spec, field.NewPath("spec")
	c := &compiler{variables: newVariableUse()}
	c.variables.anyName = true
	e := &Exception{
		Namespace: written.Namespace, Name: written.Name, rules: map[string][]string{},
		background: ptr.Deref(spec.Background, true), podSecurity: spec.PodSecurity,
	}
	if e.match, c.errs = match.Compile(&spec.Match, path.Child("match")); len(e.match.Filters) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("match"), "needs a filter"))
	}
	if len(spec.Exceptions) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("exceptions"), ""))
	}
	for i, named := range spec.Exceptions {
		if named.PolicyName == "" || len(named.RuleNames) == 0 {
			c.errs = append(c.errs, field.Required(path.Child("exceptions").Index(i), "needs policyName and ruleNames"))
		}
		e.rules[named.PolicyName] = append(e.rules[named.PolicyName], named.RuleNames...)
	}
	if spec.Conditions != nil {
		e.written = c.tree(spec.Conditions, path)
		e.conditions = c.conditionTree(e.written, path.Child("conditions"), admits)
		e.managedFields = c.variables.managedFields
	}
	for i, exclusion := range spec.PodSecurity {
		c.check(path.Child("podSecurity").Index(i), pss.Validate(exclusion))
	}
	if len(c.errs) > 0 {
		return nil, c.errs.ToAggregate()
	}
	return e, nil
}

// under returns the exception as it holds for one rule, whose context may pass on text from the request.
func (e *Exception) under(rule *Rule) *Exception {
	if e.conditions == nil || rule.origins == nil {
		return e
	}
	bound, c := *e, &compiler{variables: variableUse{anyName: true, origins: rule.origins}}
	bound.conditions = c.conditionTree(e.written, nil, admits)
	return &bound
}

func (e *Exception) key() string { return strings.TrimPrefix(e.Namespace+"/"+e.Name, "/") }

// covers counts an exception that cannot be evaluated as not covering: the rule then still applies.
func (e *Exception) covers(s *scope) bool {
	if s.request.Source == Scan && !e.background {
		return false
	}
	selected, err := e.match.Selects(&s.target, match.Defaults{})
	if err != nil || !selected || e.conditions == nil {
		return err == nil && selected
	}
	result, err := e.conditions.Eval(s)
	return err == nil && result.Holds
}

// exceptionsFor returns the exceptions that lift the whole of a rule, or with
// narrowed those that lift only Pod Security controls.
func (s *scope) exceptionsFor(rule *Rule, narrowed bool) (covering []*Exception) {
	for _, e := range s.set.exceptions[rule] {
		if (len(e.podSecurity) > 0) == narrowed && e.covers(s) {
			covering = append(covering, e)
		}
	}
	return covering
}

func excepted(exceptions []*Exception) outcome {
	details := &Details{}
	for _, e := range exceptions {
		details.Exceptions = append(details.Exceptions, e.key())
	}
	return outcome{Skip, "rule is skipped due to policy exceptions " + strings.Join(details.Exceptions, ", "), details}
}
