package policy

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/internal/cel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// admissionSpec and bindingSpec hold the fields of both kinds of policy, which are the same in every version.
type (
	admissionSpec struct {
		cel.Spec           `json:",inline"`
		MatchConstraints   *v1.MatchResources `json:"matchConstraints"`
		FailurePolicy      string             `json:"failurePolicy"`
		ReinvocationPolicy string             `json:"reinvocationPolicy"`
	}
	bindingSpec struct {
		PolicyName        string             `json:"policyName"`
		ParamRef          *v1.ParamRef       `json:"paramRef"`
		MatchResources    *v1.MatchResources `json:"matchResources"`
		ValidationActions []string           `json:"validationActions"`
	}
)

// CompileAdmissionPolicy compiles a ValidatingAdmissionPolicy or MutatingAdmissionPolicy. It gets a rule of its
// own name for each of the bindings that names it, or if there is none, one that enforces it wherever it matches.
func CompileAdmissionPolicy(policy Object, bindings []Object) (*Policy, error) {
	p := &Policy{Kind: tree.String(policy, "kind"), Name: tree.String(policy, "metadata", "name"), Admission: true, Background: true}
	c, path := &compiler{policy: p}, field.NewPath("spec")
	var spec admissionSpec
	c.check(field.NewPath("metadata", "annotations"), tree.Into(tree.Get(policy, "metadata", "annotations"), &p.Annotations))
	if !c.check(path, tree.Into(policy["spec"], &spec)) {
		return nil, c.errs.ToAggregate()
	}
	want := map[string]string{"ValidatingAdmissionPolicy": "validations", "MutatingAdmissionPolicy": "mutations"}[p.Kind]
	has := c.oneOf(path, given{"validations", len(spec.Validations)+len(spec.AuditAnnotations) > 0}, given{"mutations", len(spec.Mutations) > 0})
	if has != "" && has != want {
		c.forbid(path.Child(has), "not a field of "+p.Kind)
	}
	if spec.MatchConstraints == nil || len(spec.MatchConstraints.ResourceRules) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("matchConstraints", "resourceRules"), ""))
	}
	p.IgnoreErrors = c.choice(path.Child("failurePolicy"), spec.FailurePolicy, "Fail", "Ignore") == "Ignore"
	c.choice(path.Child("reinvocationPolicy"), spec.ReinvocationPolicy, "Never", "IfNeeded")
	program, constraints := c.celProgram(spec.Spec, path), c.matchResources(spec.MatchConstraints, path.Child("matchConstraints"))

	bindings = slices.DeleteFunc(slices.Clone(bindings), func(b Object) bool {
		return b["kind"] != p.Kind+"Binding" || tree.String(b, "spec", "policyName") != p.Name
	})
	if len(bindings) == 0 {
		bindings = []Object{nil}
	}
	for _, binding := range bindings {
		p.Rules = append(p.Rules, c.boundRule(&spec, program, constraints, binding))
	}
	if len(c.errs) > 0 {
		return nil, c.errs.ToAggregate()
	}
	return p, nil
}

func (c *compiler) boundRule(spec *admissionSpec, program *cel.Program, constraints guard, binding Object) *Rule {
	name := tree.String(binding, "metadata", "name")
	path := field.NewPath("binding").Key(name).Child("spec")
	var bound bindingSpec
	c.check(path, tree.Into(binding["spec"], &bound))
	narrowed := c.matchResources(bound.MatchResources, path.Child("matchResources"))
	rule := &Rule{Policy: c.policy, Name: c.policy.Name, Origin: c.policy.Name, selects: func(s *scope) (bool, error) {
		if selected, err := constraints(s); !selected {
			return false, err
		}
		return narrowed(s)
	}}
	rule.routes = routesOf(spec.MatchConstraints)
	if name != "" {
		rule.properties = c.value(Object{"binding": name}, path)
	}
	rule.action.enforce = len(bound.ValidationActions) == 0
	for i, action := range bound.ValidationActions {
		rule.action.enforce = c.choice(path.Child("validationActions").Index(i), action, "Deny", "Warn", "Audit") == "Deny" || rule.action.enforce
	}
	params := c.celParams(spec.ParamKind, bound.ParamRef, path.Child("paramRef"))
	if ptr.Deref(bound.ParamRef, v1.ParamRef{}).Selector != nil && strings.Contains(tree.Text(spec), "params.items") {
		params = asOneList(params)
	}
	if len(spec.Mutations) > 0 {
		rule.Type, rule.body = MutateRule, celMutation(program, params)
	} else {
		rule.body = celValidation{program: program, params: params}.run
	}
	return rule
}

// asOneList serves policies written for Kyverno's CLI, which shows the selected parameters together as
// params.items. Kubernetes shows each in turn, so parameters that have items of their own are left alone.
func asOneList(find func(*scope) ([]Object, error)) func(*scope) ([]Object, error) {
	return func(s *scope) ([]Object, error) {
		params, err := find(s)
		var items []any
		for _, param := range params {
			if items = append(items, param); param["items"] != nil {
				return params, err
			}
		}
		if items == nil {
			return nil, err
		}
		return []Object{{"items": items}}, err
	}
}

func celMutation(program *cel.Program, find func(*scope) ([]Object, error)) body {
	return func(s *scope) outcome {
		params, err := find(s)
		if err != nil {
			return errored(err)
		}
		input, object, matched := &celInput{scope: s, policy: s.rule.Policy}, s.object, false
		for _, param := range params {
			out, err := program.Mutate(s.ctx, input, param, object)
			if err = cmp.Or(err, out.Fault); err != nil {
				return errored(err)
			}
			object, matched = out.Object, matched || !out.Unmatched
		}
		if !matched { // unlike a mutate rule, one that changes nothing passes
			return outcome{status: Skip, message: conditionsNotMet}
		}
		return outcome{status: Pass, details: &Details{Patched: object}}
	}
}
