package expr

import (
	"slices"

	jp "github.com/kyverno/go-jmespath"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// emptyList is boxed once, since most projections of most requests find nothing.
var emptyList any = []any{}

func flatten(left node) node {
	return func(r *run, v any) (any, error) {
		v, err := left.lenient(r, v)
		list, ok := v.([]any)
		if !ok {
			return nil, err
		}
		size, nested := 0, false
		for _, item := range list {
			if inner, ok := item.([]any); ok {
				size, nested = size+len(inner), true
			} else {
				size++
			}
		}
		if r.spend((len(list) + size) * valueCost); !nested {
			return v, nil
		}
		flat := make([]any, 0, size)
		for _, item := range list {
			if inner, ok := item.([]any); ok {
				flat = append(flat, inner...)
			} else {
				flat = append(flat, item)
			}
		}
		return flat, nil
	}
}

func (c *compiler) projection(ast jp.ASTNode) node {
	left, each := c.compile(ast.Children[0], false), c.compile(ast.Children[1], false)
	var filter node
	source, ofObject := left.lenient, ast.NodeType == jp.ASTValueProjection
	switch ast.NodeType {
	case jp.ASTProjection:
		source = left.orNull
	case jp.ASTFilterProjection:
		filter = c.compile(ast.Children[2], false)
	}
	onlyDropsNulls := filter == nil && !ofObject && ast.Children[1].NodeType == jp.ASTIdentity
	cost := valueCost + countNodes(ast.Children[1:])
	return func(r *run, v any) (any, error) {
		v, err := source(r, v)
		list, ok := v.([]any)
		if ofObject {
			var object map[string]any
			object, ok = v.(map[string]any)
			list = sortedValues(r, object)
		}
		if !ok {
			return nil, err
		}
		if r.spend(len(list) * cost); onlyDropsNulls && !slices.Contains(list, nil) {
			return v, nil
		}
		return project(r, list, filter, each)
	}
}

// countNodes is the cost of one pass through an expression that is run for each item of a list.
func countNodes(asts []jp.ASTNode) int {
	n := len(asts)
	for _, ast := range asts {
		if n += countNodes(ast.Children); ast.NodeType == jp.ASTLiteral { // the result may hold it for each item
			n += len(tree.Text(ast.Value))
		}
	}
	return n
}

func project(r *run, list []any, filter, each node) (any, error) {
	var out []any
	for i, item := range list {
		if filter != nil {
			keep, err := filter.orNull(r, item)
			if err != nil {
				return nil, err
			}
			if !truthy(keep) {
				continue
			}
		}
		item, err := each.orNull(r, item)
		if err != nil {
			return nil, err
		}
		if item == nil {
			continue
		}
		if out == nil {
			out = make([]any, 0, len(list)-i)
		}
		out = append(out, item)
	}
	if out == nil {
		return emptyList, nil
	}
	return out, nil
}

func (c *compiler) multiSelect(ast jp.ASTNode) node {
	var keys []string
	items, seen := make([]node, len(ast.Children)), map[string]bool{}
	for i, child := range ast.Children {
		if child.NodeType == jp.ASTKeyValPair {
			keys, child = append(keys, child.Value.(string)), child.Children[0]
		}
		if path := fieldChain(child); path != nil {
			seen[path[0].name] = true
		}
		items[i] = c.compile(child, false)
	}
	// Different fields of one object are together no larger than it, so they need no weighing.
	// Different variables may well be the same value.
	disjoint := len(seen) == len(items)
	return func(r *run, v any) (_ any, err error) {
		if v == nil {
			return nil, nil
		}
		r.spend(len(items) * valueCost)
		_, isScope := v.(*run)
		list := make([]any, len(items))
		for i, item := range items {
			if list[i], err = item.orNull(r, v); err != nil {
				return nil, err
			}
			if len(items) > 1 && (isScope || !disjoint) {
				r.weigh(list[i])
			}
		}
		if keys == nil {
			return list, nil
		}
		r.spend(objectCost)
		object := make(map[string]any, len(keys))
		for i, key := range keys {
			object[key] = list[i]
		}
		return object, nil
	}
}
