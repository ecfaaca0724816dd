package cel

import (
	"slices"
	"strings"

	celgo "github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	limits "k8s.io/apiserver/pkg/apis/cel"
)

// Expressions are metered here and not by cel-go's cost tracker, which takes quadratic time over a list, slows
// every step, and charges one unit for s + s on an untyped string, so that it can double until memory ends.
// The compiler puts calls of meterFunction around each loop's range and each value that is built.
const (
	// budget is Kubernetes' for one policy. A unit is a step of a loop's body or bytesPerUnit of a built value.
	budget       = limits.RuntimeCELCostBudget
	bytesPerUnit = 8
	// valueUnits is charged for each built value. An object of the request counts as one, whatever its size.
	valueUnits = 4
	// reviewUnits allows an evaluation 28 authorization checks, as in Kubernetes.
	reviewUnits = 350_000

	meterFunction = "@meter"
	meterVariable = "@budget"
)

// meter is what an evaluation has spent. It is a ref.Val only to be passed to meterFunction.
type meter struct {
	types.Null
	spent int
}

// spend ends the expression once the budget is gone, in the way cel-go provides for that.
func (m *meter) spend(units int) {
	if m.spent += units; m.spent > budget {
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "operation cancelled: actual cost limit exceeded"})
	}
}

// charge is meterFunction. It takes the meter, a value, and the size of the loop over it or 0 if it was built.
func charge(args ...ref.Val) ref.Val {
	m, value, steps := args[0].(*meter), args[1], args[2].(types.Int)
	if items, ok := value.(traits.Sizer); ok && steps > 0 {
		m.spend(int(steps * items.Size().(types.Int)))
	} else {
		m.weigh(value)
	}
	return value
}

func (m *meter) weigh(v ref.Val) {
	m.spend(valueUnits)
	switch v := v.(type) {
	case types.String:
		m.spend(len(v) / bytesPerUnit)
	case types.Bytes:
		m.spend(len(v) / bytesPerUnit)
	case *types.Optional:
		if v.HasValue() {
			m.weigh(v.GetValue())
		}
	case traits.Lister:
		for i := range v.Size().(types.Int) {
			m.weigh(v.Get(i))
		}
	case traits.Mapper:
		if _, given := v.Value().(map[string]any); given {
			return
		}
		for keys := v.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			m.weigh(key)
			m.weigh(v.Get(key))
		}
	}
}

// addMeters rewrites a checked expression to pay as it runs.
func addMeters(checked *ast.AST) {
	id, factory := ast.MaxID(checked), ast.NewExprFactory()
	wrap := func(e ast.Expr, steps int) {
		id += 3
		inner := factory.NewUnspecifiedExpr(id)
		inner.SetKindCase(e)
		checked.SetType(id, checked.GetType(e.ID()))
		if reference := checked.ReferenceMap()[e.ID()]; reference != nil {
			checked.SetReference(id, reference)
		}
		e.SetKindCase(factory.NewCall(0, meterFunction, factory.NewIdent(id-1, meterVariable), inner, factory.NewLiteral(id-2, types.Int(steps))))
		checked.SetReference(e.ID(), ast.NewFunctionReference(meterFunction))
	}
	ast.PostOrderVisit(checked.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind {
			steps := 0
			ast.PostOrderVisit(e.AsComprehension().LoopStep(), ast.NewExprVisitor(func(ast.Expr) { steps++ }))
			wrap(e.AsComprehension().IterRange(), steps)
		}
		if result := checked.GetType(e.ID()).Kind(); result != types.BoolKind && result != types.IntKind && builds(e) {
			wrap(e, 0)
		}
	}))
}

// builds reports whether e can be larger than its parts, or hold one of them twice.
func builds(e ast.Expr) bool {
	switch e.Kind() {
	case ast.ListKind:
		items := e.AsList().Elements()
		return len(items) > 1 && slices.ContainsFunc(items, func(item ast.Expr) bool { return item.Kind() != ast.LiteralKind })
	case ast.MapKind:
		return e.AsMap().Size() > 1
	case ast.StructKind, ast.ComprehensionKind:
		return true
	case ast.CallKind:
		name, args := e.AsCall().FunctionName(), e.AsCall().Args()
		if len(args) > 0 && strings.HasPrefix(args[0].AsIdent(), "@") {
			return false // a step of a macro, which appends to @result
		}
		_, isOperator := operators.FindReverse(name)
		return name == operators.Add || !isOperator && name != "orValue" && name != optionalFunction
	}
	return false
}

// meterFunctions declares meterFunction, and makes those that multiply a string's length refuse beforehand.
func meterFunctions(env *celgo.Env) ([]celgo.EnvOption, error) {
	options := []celgo.EnvOption{celgo.Function(meterFunction,
		celgo.Overload(meterFunction, []*celgo.Type{celgo.DynType, celgo.DynType, celgo.IntType}, celgo.DynType, celgo.FunctionBinding(charge)))}
	for name, growth := range map[string]func(args []ref.Val) int{
		"replace": func(a []ref.Val) int { return strings.Count(text(a[0]), text(a[1])) * len(text(a[2])) },
		"join":    func(a []ref.Val) int { return int(a[0].(traits.Sizer).Size().(types.Int)) * len(text(a[len(a)-1])) },
	} {
		declared := env.Functions()[name]
		bindings, err := declared.Bindings()
		if err != nil {
			return nil, err
		}
		for _, o := range declared.OverloadDecls() {
			if len(o.ArgTypes()) == 1 {
				continue
			}
			original := bindings[slices.IndexFunc(bindings, func(b *functions.Overload) bool { return b.Operator == o.ID() })]
			guarded := celgo.FunctionBinding(func(args ...ref.Val) ref.Val {
				if growth(args) > budget*bytesPerUnit {
					return types.NewErr("the result of %s would be too long", name)
				} else if original.Binary != nil {
					return original.Binary(args[0], args[1])
				}
				return original.Function(args...)
			})
			options = append(options, celgo.Function(name, celgo.MemberOverload(o.ID(), o.ArgTypes(), o.ResultType(), guarded)))
		}
	}
	return options, nil
}

func text(v ref.Val) string {
	s, _ := v.(types.String)
	return string(s)
}
