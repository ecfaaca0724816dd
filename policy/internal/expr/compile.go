package expr

import (
	"errors"
	"fmt"
	"slices"

	jp "github.com/kyverno/go-jmespath"
)

// node evaluates one part of an expression on the current value v. With an error it returns nil.
type node func(r *run, v any) (any, error)

// orNull evaluates n and takes a missing key for null, as most operators do.
func (n node) orNull(r *run, v any) (any, error) {
	v, err := n(r, v)
	if _, missing := err.(*field); missing { //nolint:errorlint // nodes do not wrap it
		return nil, nil
	}
	return v, err
}

// lenient evaluates n and takes its own errors for null, as the dialect does on the left of [], [?] and .*.
func (n node) lenient(r *run, v any) (any, error) {
	v, err := n(r, v)
	if _, failed := err.(fatal); failed { //nolint:errorlint // nodes do not wrap it
		return nil, err
	}
	return v, nil
}

type compiler struct {
	depth int
	err   error
}

func (c *compiler) fail(err error) node {
	if c.err == nil {
		c.err = err
	}
	return nil
}

// compile builds the closure for ast. Its result can be [Lazy] only with keepLazy, which is for a value that
// is only passed on as the current value.
func (c *compiler) compile(ast jp.ASTNode, keepLazy bool) node {
	if c.depth++; c.depth > maxDepth {
		return c.fail(fmt.Errorf("expression is nested more than %d deep", maxDepth))
	}
	defer func() { c.depth-- }()
	if path := fieldChain(ast); path != nil {
		return func(_ *run, v any) (any, error) { return follow(path, v, keepLazy) }
	}
	switch ast.NodeType {
	case jp.ASTLiteral:
		literal := ast.Value
		return func(*run, any) (any, error) { return literal, nil }
	case jp.ASTCurrentNode, jp.ASTIdentity:
		at := []*field{{"@"}}
		return func(r *run, v any) (any, error) {
			if _, isScope := v.(*run); isScope {
				return follow(at, v, keepLazy)
			}
			return follow(nil, v, keepLazy)
		}
	case jp.ASTSubexpression, jp.ASTIndexExpression:
		left, right := c.compile(ast.Children[0], true), c.compile(ast.Children[1], keepLazy)
		return func(r *run, v any) (any, error) {
			v, err := left(r, v)
			if err != nil {
				return nil, err
			}
			return right(r, v)
		}
	case jp.ASTPipe:
		left, right := c.compile(ast.Children[0], true), c.compile(ast.Children[1], keepLazy)
		return func(r *run, v any) (any, error) {
			v, err := left.orNull(r, v)
			if err != nil {
				return nil, err
			}
			return right.orNull(r, v)
		}
	case jp.ASTOrExpression, jp.ASTAndExpression, jp.ASTNotExpression:
		return c.logic(ast)
	case jp.ASTComparator:
		return c.comparison(ast)
	case jp.ASTIndex:
		index := ast.Value.(int)
		return func(_ *run, v any) (any, error) {
			list, _ := v.([]any)
			if index >= len(list) || index < -len(list) {
				return nil, nil
			}
			return list[(index+len(list))%len(list)], nil
		}
	case jp.ASTSlice:
		return func(r *run, v any) (any, error) {
			list, ok := v.([]any)
			if !ok {
				return nil, nil
			}
			r.spend(len(list))
			return jp.NewInterpreter().Execute(ast, v)
		}
	case jp.ASTFlatten:
		return flatten(c.compile(ast.Children[0], false))
	case jp.ASTProjection, jp.ASTFilterProjection, jp.ASTValueProjection:
		return c.projection(ast)
	case jp.ASTMultiSelectList, jp.ASTMultiSelectHash:
		return c.multiSelect(ast)
	case jp.ASTFunctionExpression:
		return c.call(ast)
	case jp.ASTExpRef:
		return c.fail(errors.New("an expression reference (&) is only an argument of map, sort_by, min_by and max_by"))
	}
	return c.fail(errors.New("SyntaxError: malformed expression"))
}

// fieldChain returns the fields of a.b.c, and nil for any other expression.
func fieldChain(ast jp.ASTNode) []*field {
	var path []*field
	for ; ast.NodeType == jp.ASTSubexpression && ast.Children[1].NodeType == jp.ASTField; ast = ast.Children[0] {
		if path = append(path, &field{ast.Children[1].Value.(string)}); len(path) > maxDepth {
			return nil
		}
	}
	if ast.NodeType != jp.ASTField {
		return nil
	}
	path = append(path, &field{ast.Value.(string)})
	slices.Reverse(path)
	return path
}

func (c *compiler) logic(ast jp.ASTNode) node {
	left := c.compile(ast.Children[0], false)
	if ast.NodeType == jp.ASTNotExpression {
		return func(r *run, v any) (any, error) {
			v, err := left.orNull(r, v)
			if err != nil {
				return nil, err
			}
			return !truthy(v), nil
		}
	}
	right, isOr := c.compile(ast.Children[1], false), ast.NodeType == jp.ASTOrExpression
	return func(r *run, v any) (any, error) {
		if first, err := left.orNull(r, v); err != nil || truthy(first) == isOr {
			return first, err
		}
		if isOr {
			return right.orNull(r, v)
		}
		return right(r, v)
	}
}

func (c *compiler) comparison(ast jp.ASTNode) node {
	left, right := c.compile(ast.Children[0], false), c.compile(ast.Children[1], false)
	op := fmt.Sprint(ast.Value) // the library exports only the names of its tokens
	less, same, more := op == "tLT" || op == "tLTE", op == "tLTE" || op == "tGTE", op == "tGT" || op == "tGTE"
	wantEqual := op == "tEQ"
	return func(r *run, v any) (any, error) {
		a, err := left.orNull(r, v)
		if err != nil {
			return nil, err
		}
		b, err := right.orNull(r, v)
		if err != nil {
			return nil, err
		}
		if !less && !more {
			return r.equal(a, b) == wantEqual, nil
		}
		x, okX := a.(float64)
		y, okY := b.(float64)
		if !okX || !okY {
			return nil, nil
		}
		return less && x < y || same && x == y || more && x > y, nil
	}
}
