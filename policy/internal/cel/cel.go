// Package cel runs the CEL of admission policies over JSON trees, in Kubernetes' own environment and within a
// budget. [Compile] makes a [Program] of match conditions, variables, validations and mutations;
// [Program.Validate] and [Program.Mutate] run it. Nothing is built until the first Compile.
package cel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	celgo "github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	v1 "k8s.io/api/admissionregistration/v1"
	plugin "k8s.io/apiserver/pkg/admission/plugin/cel"
	limits "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/library"
)

// Spec is the CEL of one rule or policy, under the field names of Kubernetes' policies.
type Spec struct {
	ParamKind        *v1.ParamKind        `json:"paramKind"`
	Variables        []v1.Variable        `json:"variables"`
	MatchConditions  []v1.MatchCondition  `json:"matchConditions"`
	Validations      []v1.Validation      `json:"validations"`
	AuditAnnotations []v1.AuditAnnotation `json:"auditAnnotations"`
	Mutations        []v1.Mutation        `json:"mutations"`
}

// Program is a compiled [Spec]. It is immutable.
type Program struct {
	// Warnings name the variables and message expressions that do not compile. They matter only when reached.
	Warnings []string

	variables, conditions, annotations, mutations []expression
	validations                                   []validation
}

type expression struct {
	name, source string
	program      celgo.Program
	output       *celgo.Type
	err          error // why there is no program
}

type validation struct {
	check, describe expression
	message         string
}

type compiler struct {
	envs
	errs []error
}

// Compile checks every expression of spec.
func Compile(spec Spec) (*Program, error) {
	p, fields := &Program{}, map[string]*types.FieldType{}
	env, err := extendedEnvs(spec, fields)
	if err != nil {
		return nil, err
	}
	c := &compiler{envs: env}
	warn := func(e expression) expression {
		if e.err != nil {
			p.Warnings = append(p.Warnings, e.err.Error())
		}
		return e
	}
	for i, v := range spec.Variables {
		if fields[v.Name] != nil {
			return nil, fmt.Errorf("variable %q is defined twice", v.Name)
		}
		e := warn(c.compile(v.Name, v.Expression))
		p.variables = append(p.variables, e)
		fields[v.Name] = &types.FieldType{
			Type:    declaredType(e.output),
			IsSet:   func(any) bool { return true },
			GetFrom: func(run any) (any, error) { return run.(*evaluation).variable(i), nil },
		}
	}
	for _, m := range spec.MatchConditions {
		p.conditions = append(p.conditions, c.need(m.Name, m.Expression, celgo.BoolType))
	}
	for _, v := range spec.Validations {
		compiled := validation{check: c.need("", v.Expression, celgo.BoolType), message: strings.TrimSpace(v.Message)}
		if v.MessageExpression != "" {
			compiled.describe = warn(c.compile("", v.MessageExpression, celgo.StringType))
		}
		p.validations = append(p.validations, compiled)
	}
	for _, a := range spec.AuditAnnotations {
		p.annotations = append(p.annotations, c.need(a.Key, a.ValueExpression, celgo.StringType, celgo.NullType))
	}
	for i, m := range spec.Mutations {
		switch {
		case m.PatchType == v1.PatchTypeJSONPatch && m.JSONPatch != nil:
			p.mutations = append(p.mutations, c.need("", m.JSONPatch.Expression, celgo.ListType(celgo.ObjectType("JSONPatch"))))
		case m.PatchType == v1.PatchTypeApplyConfiguration && m.ApplyConfiguration != nil:
			p.mutations = append(p.mutations, c.need("", m.ApplyConfiguration.Expression, celgo.ObjectType("Object")))
		default:
			return nil, fmt.Errorf("mutations[%d]: patchType must be JSONPatch with jsonPatch, or ApplyConfiguration with applyConfiguration", i)
		}
	}
	if len(c.errs) > 0 {
		return nil, errors.Join(c.errs...)
	}
	return p, nil
}

// extendedEnvs declares what spec needs beyond the base, which most rules can share as it is.
func extendedEnvs(spec Spec, fields map[string]*types.FieldType) (envs, error) {
	env, err := baseEnvs()
	if err != nil {
		return env, err
	}
	var options []celgo.EnvOption
	if spec.ParamKind != nil {
		options = append(options, celgo.Variable(plugin.ParamsVarName, celgo.DynType))
	}
	if len(spec.Variables) > 0 {
		options = append(options, celgo.Variable(plugin.VariableVarName, variablesType),
			celgo.CustomTypeProvider(variableTypes{env.check.CELTypeProvider(), fields}))
	}
	if len(spec.Mutations) > 0 {
		options = append(options, patchTypes()...)
	}
	if options == nil {
		return env, nil
	}
	if env.check, err = env.check.Extend(options...); err == nil {
		env.run, err = env.run.Extend(options...)
	}
	return env, err
}

// need is like compile, for an expression without which the program is useless.
func (c *compiler) need(name, source string, want ...*celgo.Type) expression {
	e := c.compile(name, source, want...)
	if e.err != nil {
		c.errs = append(c.errs, e.err)
	}
	return e
}

func (c *compiler) compile(name, source string, want ...*celgo.Type) expression {
	e := expression{name: name, source: strings.TrimSpace(source), output: celgo.DynType}
	checked, issues := c.check.Compile(source)
	switch {
	case issues.Err() != nil:
		e.err = fmt.Errorf("compilation failed: %w", issues.Err())
	case len(want) > 0 && !slices.ContainsFunc(want, func(t *celgo.Type) bool { return t.IsExactType(checked.OutputType()) }):
		e.err = fmt.Errorf("expression '%s' must evaluate to %v but got %v", e.source, want[0], checked.OutputType())
	default:
		e.output = checked.OutputType()
		addMeters(checked.NativeRep())
		e.program, e.err = c.run.Program(checked, celgo.InterruptCheckFrequency(limits.CheckFrequency), celgo.EvalOptions(celgo.OptOptimize),
			celgo.OptimizeRegex(library.FindRegexOptimization, library.FindAllRegexOptimization))
	}
	return e
}
