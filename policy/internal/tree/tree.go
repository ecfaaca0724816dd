// Package tree reads JSON documents held as map[string]any, []any, string,
// float64, bool and nil. A tree is never written to once built, so versions of
// a document share the parts that did not change. Start with [Decode] and [Get].
package tree

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// Get returns the value under a path of map keys, or nil.
func Get(node any, path ...string) any {
	for _, key := range path {
		fields, _ := node.(map[string]any)
		node = fields[key]
	}
	return node
}

// String returns the string under a path, or "".
func String(node any, path ...string) string {
	s, _ := Get(node, path...).(string)
	return s
}

// Map returns the object under a path, or nil.
func Map(node any, path ...string) map[string]any {
	fields, _ := Get(node, path...).(map[string]any)
	return fields
}

// List returns the list under a path, or nil.
func List(node any, path ...string) []any {
	items, _ := Get(node, path...).([]any)
	return items
}

// With returns node with value under path, copying only the containers on the
// way. A step into a list is the index of an existing item.
func With(node any, path []string, value any) any {
	if len(path) == 0 {
		return value
	}
	if items, ok := node.([]any); ok {
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(items) {
			items = slices.Clone(items)
			items[i] = With(items[i], path[1:], value)
			return items
		}
	}
	old, _ := node.(map[string]any)
	fields := make(map[string]any, len(old)+1)
	maps.Copy(fields, old)
	fields[path[0]] = With(old[path[0]], path[1:], value)
	return fields
}

// Equal compares two trees, without descending into what they share.
func Equal(a, b any) bool {
	if Shared(a, b) {
		return true
	}
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, Equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	}
	return false
}

// Shared reports whether a and b are equal scalars or the very same container.
func Shared(a, b any) bool {
	switch x := a.(type) {
	case map[string]any:
		y, ok := b.(map[string]any)
		return ok && reflect.ValueOf(x).UnsafePointer() == reflect.ValueOf(y).UnsafePointer()
	case []any:
		y, ok := b.([]any)
		return ok && len(x) == len(y) && (len(x) == 0 || &x[0] == &y[0])
	}
	return a == b
}

// Child returns an object's field, or a list's item by its index.
func Child(node any, step string) (child any, found bool) {
	switch node := node.(type) {
	case map[string]any:
		child, found = node[step]
	case []any:
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(node) {
			return node[i], true
		}
	}
	return child, found
}

// MapStrings returns a copy of node in which f has rewritten each string and each key.
func MapStrings(node any, f func(path []string, s string) string) any {
	return mapStrings(node, nil, f)
}

func mapStrings(node any, path []string, f func([]string, string) string) any {
	switch node := node.(type) {
	case string:
		return f(path, node)
	case []any:
		items := make([]any, len(node))
		for i, item := range node {
			items[i] = mapStrings(item, append(path, strconv.Itoa(i)), f)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(node))
		for key, value := range node {
			path := append(path, key)
			fields[f(path, key)] = mapStrings(value, path, f)
		}
		return fields
	}
	return node
}

// Find returns the path from root to the very container wanted.
func Find(root, wanted any) (path []string, found bool) {
	if Shared(root, wanted) {
		return nil, true
	}
	for key, child := range Map(root) {
		if path, found = Find(child, wanted); found {
			return slices.Insert(path, 0, key), true
		}
	}
	for i, child := range List(root) {
		if path, found = Find(child, wanted); found {
			return slices.Insert(path, 0, strconv.Itoa(i)), true
		}
	}
	return nil, false
}

// Walk is Get for a path that may also step into lists.
func Walk(node any, path []string) any {
	for _, step := range path {
		node, _ = Child(node, step)
	}
	return node
}
