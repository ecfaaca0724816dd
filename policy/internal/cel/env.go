package cel

import (
	"maps"
	"math"
	"slices"
	"sync"

	celgo "github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/util/version"
	plugin "k8s.io/apiserver/pkg/admission/plugin/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/common"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/lazy"
	"k8s.io/apiserver/pkg/cel/library"
	"k8s.io/apiserver/pkg/cel/mutation"
)

// envs are an environment to check expressions in, and one with the same functions but no cost tracker to run them.
type envs struct{ check, run *celgo.Env }

// baseEnvs are built on first use.
var baseEnvs = sync.OnceValues(func() (base envs, err error) {
	if base.check, err = admissionEnv(); err != nil {
		return base, err
	}
	options, err := meterFunctions(base.check)
	if err != nil {
		return base, err
	}
	base.run, err = celgo.NewCustomEnv(slices.Concat([]celgo.EnvOption{
		celgo.OptionalTypes(), celgo.FunctionDecls(slices.Collect(maps.Values(base.check.Functions()))...),
		celgo.CustomTypeProvider(base.check.CELTypeProvider()), celgo.CustomTypeAdapter(treeAdapter{base.check.CELTypeAdapter()}),
	}, options)...)
	return base, err
})

// admissionEnv is Kubernetes' own environment, without params and variables.
func admissionEnv() (*celgo.Env, error) {
	request, namespace := plugin.BuildRequestType(), plugin.BuildNamespaceType()
	set, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		DeclTypes:         []*apiservercel.DeclType{request, namespace},
		EnvOptions: []celgo.EnvOption{
			celgo.Variable(plugin.ObjectVarName, celgo.DynType),
			celgo.Variable(plugin.OldObjectVarName, celgo.DynType),
			celgo.Variable(plugin.RequestVarName, request.CelType()),
			celgo.Variable(plugin.NamespaceVarName, namespace.CelType()),
			celgo.Variable(plugin.AuthorizerVarName, library.AuthorizerType),
			celgo.Variable(plugin.RequestResourceAuthorizerVarName, library.ResourceCheckType),
		},
	})
	if err != nil {
		return nil, err
	}
	env, err := set.Env(environment.StoredExpressions)
	if err != nil {
		return nil, err
	}
	return env.Extend(lenientOrValue()...)
}

// patchTypes declares Object, JSONPatch and jsonpatch.escapeKey, for mutations.
func patchTypes() []celgo.EnvOption {
	return []celgo.EnvOption{common.ResolverEnvOption(&mutation.DynamicTypeResolver{}), library.JSONPatch()}
}

const optionalFunction = "@optional"

// lenientOrValue lets orValue be called on a plain value, as it could be before cel-go 0.28 and as published
// policies do: x.orValue(y) becomes @optional(x).orValue(y).
func lenientOrValue() []celgo.EnvOption {
	same := celgo.TypeParamType("T")
	return []celgo.EnvOption{
		celgo.Function(optionalFunction, celgo.Overload("to_optional", []*celgo.Type{same}, same, celgo.UnaryBinding(func(v ref.Val) ref.Val {
			if _, ok := v.(*types.Optional); ok {
				return v
			}
			return types.OptionalOf(v)
		}))),
		celgo.Macros(celgo.ReceiverMacro("orValue", 1, func(f celgo.MacroExprFactory, target ast.Expr, args []ast.Expr) (ast.Expr, *celgo.Error) {
			return f.NewMemberCall("orValue", f.NewCall(optionalFunction, target), args...), nil
		})),
	}
}

// treeAdapter shows CEL a tree as it is read, so no document is converted or copied. Whole numbers are ints,
// as they are when the API server decodes JSON.
type treeAdapter struct{ types.Adapter }

func (a treeAdapter) NativeToValue(v any) ref.Val {
	switch v := v.(type) {
	case ref.Val:
		return v
	case string:
		return types.String(v)
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < math.MaxInt64 {
			return types.Int(v)
		}
	case map[string]any:
		return types.NewStringInterfaceMap(a, v)
	case []any:
		return types.NewDynamicList(a, v)
	case *evaluation: // for variables.?name and the like; variables.name goes straight to its field
		all := lazy.NewMapValue(variablesType)
		for i, x := range v.program.variables {
			all.Append(x.name, func(*lazy.MapValue) ref.Val { return v.variable(i) })
		}
		return all
	}
	return a.Adapter.NativeToValue(v)
}

// variableTypes declares the fields of `variables`. It grows as they are compiled, so each sees only earlier ones.
type variableTypes struct {
	types.Provider
	fields map[string]*types.FieldType
}

var variablesType = celgo.ObjectType("kubernetes.variables")

func (p variableTypes) FindStructType(name string) (*types.Type, bool) {
	if name == variablesType.TypeName() {
		return types.NewTypeTypeWithParam(variablesType), true
	}
	return p.Provider.FindStructType(name)
}

func (p variableTypes) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	if name == variablesType.TypeName() {
		return p.fields[field], p.fields[field] != nil
	}
	return p.Provider.FindStructFieldType(name, field)
}

// declaredType is the type that Kubernetes gives a variable: anything but scalars, lists and maps is dyn.
func declaredType(t *types.Type) *types.Type {
	switch t.Kind() {
	case types.ListKind:
		return celgo.ListType(declaredType(t.Parameters()[0]))
	case types.MapKind:
		return celgo.MapType(declaredType(t.Parameters()[0]), declaredType(t.Parameters()[1]))
	case types.OpaqueKind, types.StructKind, types.TypeKind, types.TypeParamKind:
		return celgo.DynType
	}
	return t
}
