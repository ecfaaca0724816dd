package cel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	plugin "k8s.io/apiserver/pkg/admission/plugin/cel"
	limits "k8s.io/apiserver/pkg/apis/cel"
)

// Input is a request as expressions see it. Its methods are called only for what an expression reads.
// An error from one ends the evaluation, even where CEL's || would absorb it.
type Input interface {
	// Variable returns object, oldObject, request or namespaceObject, as a tree or nil.
	Variable(name string) (map[string]any, error)
	// Review posts a SubjectAccessReview and returns the reply.
	Review(review map[string]any) (any, error)
}

// Outcome is what a program made of a request.
type Outcome struct {
	// Unmatched means that a match condition was false.
	Unmatched bool
	// Denied means that a validation was false. Message is its own, if it has one, and Expression its source.
	Denied              bool
	Message, Expression string
	// Fault is the first expression that could not be evaluated, such as for a missing key. With Denied, it came
	// earlier than the false validation.
	Fault error
	// Annotations are the audit annotations that have a value, and AnnotationFault is Fault for those.
	Annotations     map[string]string
	AnnotationFault error
	// Object is the result of Mutate.
	Object map[string]any
}

var errCycle = errors.New("the variable refers to itself")

// evaluation is one run of a program, and the activation of its expressions.
type evaluation struct {
	ctx            context.Context
	program        *Program
	input          Input
	params, object map[string]any // object is set once a mutation has changed it
	variables      []ref.Val
	meter          meter
	failed         error // from input or ctx
}

// Validate runs the match conditions, validations and audit annotations. An error means that the input could not
// be read or that ctx ended.
func (p *Program) Validate(ctx context.Context, input Input, params map[string]any) (Outcome, error) {
	e := &evaluation{ctx: ctx, program: p, input: input, params: params}
	out := e.match()
	if out.Unmatched || out.Fault != nil {
		return out, e.failed
	}
	for i := range p.validations {
		v := &p.validations[i]
		passed, err := e.eval(&v.check)
		if out.Fault = cmp.Or(out.Fault, err); err == nil && passed != types.True {
			out.Denied, out.Message, out.Expression = true, e.message(v), v.check.source
			break
		}
	}
	for i := range p.annotations {
		value, err := e.eval(&p.annotations[i])
		out.AnnotationFault = cmp.Or(out.AnnotationFault, err)
		if s := strings.TrimSpace(text(value)); s != "" {
			if out.Annotations == nil {
				out.Annotations = map[string]string{}
			}
			out.Annotations[p.annotations[i].name] = s
		}
	}
	if out.Denied { // stands, whatever else could not be read
		return out, nil
	}
	return out, e.failed
}

// match follows Kubernetes: a false condition outweighs one that cannot be evaluated.
func (e *evaluation) match() (out Outcome) {
	for i := range e.program.conditions {
		met, err := e.eval(&e.program.conditions[i])
		if out.Fault = cmp.Or(out.Fault, err); err == nil && met == types.False {
			return Outcome{Unmatched: true}
		}
	}
	return out
}

// message falls back on the fixed message, as Kubernetes does, unless the expression gives one short line.
func (e *evaluation) message(v *validation) string {
	if v.describe.program != nil {
		value, _ := e.eval(&v.describe)
		if s := strings.TrimSpace(text(value)); s != "" && len(s) <= limits.MaxEvaluatedMessageExpressionSizeBytes && !strings.Contains(s, "\n") {
			return s
		}
	}
	return v.message
}

func (e *evaluation) eval(x *expression) (ref.Val, error) {
	if x.err != nil {
		return nil, x.err
	}
	earlier := e.failed
	e.failed = nil
	value, _, err := x.program.ContextEval(e.ctx, e)
	if err != nil {
		e.failed = cmp.Or(e.failed, e.ctx.Err())
	}
	err, e.failed = cmp.Or(e.failed, err), cmp.Or(earlier, e.failed)
	if err != nil {
		return nil, fmt.Errorf("expression '%s' resulted in error: %w", x.source, err)
	}
	return value, nil
}

// variable evaluates a variable the first time it is read.
func (e *evaluation) variable(i int) ref.Val {
	if e.variables == nil {
		e.variables = make([]ref.Val, len(e.program.variables))
	}
	if x := &e.program.variables[i]; e.variables[i] == nil {
		e.variables[i] = types.WrapErr(errCycle) // dyn(variables) gets past the type check
		value, err := e.eval(x)
		if err != nil { // only the cause is kept, or a chain of variables would repeat each source
			value = types.NewErr("composited variable %q fails to evaluate: %v", x.name, cmp.Or(errors.Unwrap(err), err))
		}
		e.variables[i] = value
	}
	return e.variables[i]
}

// ResolveName implements [interpreter.Activation].
func (e *evaluation) ResolveName(name string) (any, bool) {
	var value map[string]any
	switch name {
	case meterVariable:
		return &e.meter, true
	case plugin.VariableVarName:
		return e, true
	case plugin.AuthorizerVarName, plugin.RequestResourceAuthorizerVarName:
		return e.authorizer(name), true
	case plugin.ParamsVarName:
		value = e.params
	case plugin.ObjectVarName:
		if value = e.object; value == nil {
			value = e.read(name)
		}
	case plugin.OldObjectVarName, plugin.RequestVarName, plugin.NamespaceVarName:
		value = e.read(name)
	default:
		return nil, false
	}
	if value == nil {
		return types.NullValue, true
	}
	return value, true
}

// Parent implements [interpreter.Activation].
func (e *evaluation) Parent() interpreter.Activation { return nil }

func (e *evaluation) read(name string) map[string]any {
	value, err := e.input.Variable(name)
	e.failed = cmp.Or(e.failed, err)
	return value
}
