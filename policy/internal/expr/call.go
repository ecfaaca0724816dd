package expr

import (
	"fmt"
	"math"
	"slices"
	"strings"

	jp "github.com/kyverno/go-jmespath"
)

// function is a JMESPath function. Its arguments have the types of its signature when call runs.
type function struct {
	// signature has a word for each parameter, and in it a letter of typeNames for each accepted type.
	// A final + repeats the last parameter.
	signature string
	call      func(r *run, args []any) (any, error)
}

var typeNames = map[rune]string{
	's': "string", 'n': "number", 'b': "boolean", 'a': "array", 'o': "object", '0': "null", '*': "any",
	'S': "array[string]", 'N': "array[number]",
	'&': "expression reference", // arrives as a node
	'r': "string",               // a regular expression; arrives compiled
}

var functionGroups = []map[string]function{
	standardFunctions, arithmeticFunctions, stringFunctions, matchFunctions, dataFunctions, timeFunctions,
}

func typeOf(v any) rune {
	switch v.(type) {
	case string:
		return 's'
	case float64:
		return 'n'
	case bool:
		return 'b'
	case []any:
		return 'a'
	case map[string]any:
		return 'o'
	}
	return '0'
}

func accepts(param string, v any) bool {
	got := typeOf(v)
	for _, want := range param {
		if want == got || want == '*' || want == 'r' && got == 's' {
			return true
		}
		if got == 'a' && (want == 'S' || want == 'N') && allOfType(v.([]any), want+'a'-'A') {
			return true
		}
	}
	return false
}

func allOfType(list []any, want rune) bool {
	return !slices.ContainsFunc(list, func(item any) bool { return typeOf(item) != want })
}

func (c *compiler) call(ast jp.ASTNode) node {
	name, _ := ast.Value.(string)
	group := slices.IndexFunc(functionGroups, func(g map[string]function) bool { return g[name].call != nil })
	if group < 0 {
		return c.fail(fmt.Errorf("unknown function: %s", name))
	}
	f := functionGroups[group][name]
	signature, variadic := strings.CutSuffix(f.signature, "+")
	params := strings.Fields(signature)
	if n := len(ast.Children); n < len(params) || n > len(params) && !variadic {
		return c.fail(fmt.Errorf("incorrect number of args: %s takes %d, not %d", name, len(params), n))
	}
	args := make([]node, len(ast.Children))
	for i, child := range ast.Children {
		args[i] = c.argument(fmt.Sprintf("JMESPath function '%s': argument #%d", name, i+1), params[min(i, len(params)-1)], child)
	}
	return func(r *run, v any) (_ any, err error) {
		values := make([]any, len(args))
		for i, arg := range args {
			if values[i], err = arg(r, v); err != nil {
				return nil, err
			}
		}
		result, err := f.call(r, values)
		if _, failed := err.(fatal); failed { //nolint:errorlint // nodes do not wrap it
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("JMESPath function '%s': %w", name, err)
		}
		if n, ok := result.(float64); ok && (math.IsNaN(n) || math.IsInf(n, 0)) {
			return nil, fmt.Errorf("JMESPath function '%s': the result is not a finite number", name)
		}
		r.spend(shallowCost(result))
		return result, nil
	}
}

// argument compiles one argument, with its type check. Errors name types and never values, which may be secret.
func (c *compiler) argument(what, param string, ast jp.ASTNode) node {
	if param == "&" {
		if ast.NodeType != jp.ASTExpRef {
			return c.fail(fmt.Errorf("%s must be an expression reference, such as &name", what))
		}
		each, cost := c.compile(ast.Children[0], false), valueCost+countNodes(ast.Children)
		reference := node(func(r *run, v any) (any, error) { r.spend(cost); return each.orNull(r, v) })
		return func(*run, any) (any, error) { return reference, nil }
	}
	if pattern, ok := ast.Value.(string); ok && param == "r" && ast.NodeType == jp.ASTLiteral {
		if re, err := compileRegexp(pattern); err == nil { // a bad one fails its rule when it is reached
			return func(*run, any) (any, error) { return re, nil }
		}
	}
	value := c.compile(ast, false)
	return func(r *run, v any) (any, error) {
		v, err := value.orNull(r, v)
		if err != nil {
			return nil, err
		}
		if r.spend(shallowCost(v)); !accepts(param, v) {
			var want []string
			for _, letter := range param {
				want = append(want, typeNames[letter])
			}
			return nil, fmt.Errorf("%s: invalid type %s, expected %s", what, typeNames[typeOf(v)], strings.Join(want, " or "))
		}
		if param != "r" {
			return v, nil
		}
		r.spend(len(v.(string)) * regexpCost)
		re, err := compileRegexp(v.(string))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
		r.spend(re.size * regexpCost)
		return re, nil
	}
}

func shallowCost(v any) int {
	switch v := v.(type) {
	case string:
		return valueCost + len(v)
	case []any:
		return valueCost * (1 + len(v))
	case map[string]any:
		return valueCost * (1 + len(v))
	}
	return valueCost
}
