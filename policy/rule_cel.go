package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/internal/cel"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// celGuard compiles match conditions. It returns nil if there are none, and for those
// of a validate.cel rule, which run in its body because they see its variables and params.
func (c *compiler) celGuard(conditions []v1.MatchCondition, path *field.Path) guard {
	if len(conditions) == 0 {
		return nil
	}
	if rules := c.policy.Rules; len(rules) > 0 {
		if v := rules[len(rules)-1].Spec.Validate; v != nil && v.CEL != nil {
			return nil
		}
	}
	program, policy := c.celProgram(cel.Spec{MatchConditions: conditions}, path), c.policy
	return func(s *scope) (bool, error) {
		out, err := program.Validate(s.ctx, &celInput{scope: s, policy: policy}, nil)
		err = cmp.Or(err, out.Fault)
		return err == nil && !out.Unmatched, err
	}
}

func (c *compiler) celProgram(spec cel.Spec, path *field.Path) *cel.Program {
	program, err := cel.Compile(spec)
	c.policy.managedFields = c.policy.managedFields || slices.ContainsFunc(cel.ReadsOf(fmt.Sprint(spec)).Paths, reachesManagedFields)
	if c.check(path, err) && (len(c.policy.Rules) == 0 || !c.policy.Rules[len(c.policy.Rules)-1].derived()) {
		for _, warning := range program.Warnings {
			c.policy.Warnings = append(c.policy.Warnings, path.String()+": "+warning)
		}
	}
	return program
}

func (c *compiler) celRule(rule *Rule, path *field.Path) body {
	spec := rule.Spec.Validate.CEL
	if len(spec.Expressions)+len(spec.AuditAnnotations) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("expressions"), ""))
	}
	if (spec.ParamKind == nil) != (spec.ParamRef == nil) {
		c.forbid(path, "paramKind and paramRef go together")
	}
	if ptr.Deref(spec.Generate, false) && !rule.derived() {
		c.policy.Warnings = append(c.policy.Warnings, path.Child("generate").String()+": no ValidatingAdmissionPolicy is generated; the gate runs the rule itself")
	}
	message, _ := template.Parse(rule.Spec.Validate.Message) // validateRule has reported its faults
	program := cel.Spec{
		ParamKind: spec.ParamKind, Variables: spec.Variables, MatchConditions: rule.Spec.CELPreconditions,
		Validations: spec.Expressions, AuditAnnotations: spec.AuditAnnotations,
	}
	reads, use := cel.ReadsOf(program.Deciding()), &c.variables
	rule.opaqueReads = reads.Paths
	use.object, use.absence, use.change = use.object || reads.Object, reads.Absence, use.change || reads.Change
	use.celUser = reads.User
	return celValidation{
		program: c.celProgram(program, path),
		params:  c.celParams(spec.ParamKind, spec.ParamRef, path.Child("paramRef")),
		message: message,
	}.run
}

// celValidation is a validate.cel rule, or a ValidatingAdmissionPolicy under one binding.
type celValidation struct {
	program *cel.Program
	params  func(*scope) ([]Object, error)
	// message is a rule's own, for a validation that has none. It is nil in Kubernetes' policies.
	message *template.Text
}

const conditionsNotMet = "match conditions aren't met"

// run validates with each parameter. A false validation outweighs every error (G20). Under failurePolicy Fail,
// a rule reports an expression that cannot be evaluated as a failure, which is what Kyverno's tests expect.
func (v celValidation) run(s *scope) outcome {
	isRule := v.message != nil
	params, err := v.params(s)
	if err != nil {
		return errored(err)
	}
	input, result, unmatched := &celInput{scope: s, policy: s.rule.Policy}, outcome{status: Pass}, 0
	for _, param := range params {
		out, err := v.program.Validate(s.ctx, input, param)
		if out.Annotations != nil {
			result.details = &Details{Properties: out.Annotations}
		}
		switch {
		case err == nil && out.Fault != nil && isRule && !s.rule.Policy.IgnoreErrors:
			return outcome{Fail, out.Fault.Error(), result.details}
		case out.Denied:
			if out.Message == "" && isRule {
				out.Message = v.message.Lenient(s)
			}
			return outcome{Fail, cmp.Or(out.Message, "failed expression: "+out.Expression), result.details}
		case err != nil || out.Fault != nil:
			result = errored(cmp.Or(err, out.Fault))
		case out.AnnotationFault != nil && !isRule:
			result = errored(out.AnnotationFault)
		case out.Unmatched:
			unmatched++
		}
	}
	switch {
	case unmatched == 0 || unmatched < len(params):
		return result
	case isRule:
		return outcome{status: Skip, message: "cel preconditions not met"}
	}
	return outcome{status: Skip, message: conditionsNotMet}
}

var noParams = []Object{nil}

// celParams returns the lookup of the parameters that a program runs with, once each.
func (c *compiler) celParams(kind *v1.ParamKind, ref *v1.ParamRef, at *field.Path) func(*scope) ([]Object, error) {
	if kind == nil || ref == nil {
		return func(*scope) ([]Object, error) { return noParams, nil }
	}
	c.oneOf(at, given{"name", ref.Name != ""}, given{"selector", ref.Selector != nil})
	selector, err := metav1.LabelSelectorAsSelector(ref.Selector)
	c.check(at.Child("selector"), err)
	optional := c.choice(at.Child("parameterNotFoundAction"), string(ptr.Deref(ref.ParameterNotFoundAction, "")), "Deny", "Allow") == "Allow"
	return func(s *scope) ([]Object, error) {
		params, err := s.findParams(kind, ref, selector)
		if err == nil && len(params) == 0 && !optional {
			err = errors.New("no params found: " + kind.Kind + " " + path.Join(ref.Namespace, cmp.Or(ref.Name, selector.String())))
		}
		return params, err
	}
}

func (s *scope) findParams(kind *v1.ParamKind, ref *v1.ParamRef, selector labels.Selector) ([]Object, error) {
	namespaced, err := s.cluster().Namespaced(kind.APIVersion, kind.Kind)
	if err != nil {
		return nil, err
	}
	namespace := ""
	if namespaced {
		if namespace = cmp.Or(ref.Namespace, s.request.Namespace); namespace == "" {
			return nil, errors.New("paramRef needs a namespace, since the object has none")
		}
	}
	if err := s.confineKind(kind.APIVersion, kind.Kind, namespace); err != nil {
		return nil, err
	}
	if ref.Name == "" {
		return s.cluster().List(s.ctx, kind.APIVersion, kind.Kind, namespace, selector)
	}
	param, err := s.read(s.rule.Policy, kind.APIVersion, kind.Kind, namespace, ref.Name)
	if param == nil {
		return nil, err
	}
	return []Object{param}, nil
}

// celInput shows a request to CEL as the API server would.
type celInput struct {
	scope   *scope
	policy  *Policy
	request memo[Object]
}

// Variable serves cel.Input.
func (in *celInput) Variable(name string) (Object, error) {
	switch s := in.scope; {
	case name == "object" && s.request.Object != nil:
		return s.object, nil
	case name == "oldObject":
		return s.oldObject()
	case name == "namespaceObject" && !s.isNamespace():
		return s.namespaceObject()
	case name == "request":
		return in.request.get(func() (Object, error) { return requestVariable{s.evaluation}.collect(plainRequestFields) })
	}
	return nil, nil
}

// Review serves cel.Input. A Policy may ask only about its own namespace (G25).
func (in *celInput) Review(review Object) (any, error) {
	s := in.scope
	if own := in.policy.Namespace; own != "" && own != tree.String(review, "spec", "resourceAttributes", "namespace") {
		return nil, errors.New("a Policy may check permissions only in its own namespace")
	}
	return s.cluster().Call(s.ctx, Call{Method: http.MethodPost, Path: "/apis/authorization.k8s.io/v1/subjectaccessreviews", Body: []byte(tree.Text(review))})
}
