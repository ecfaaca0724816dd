// Package patch changes JSON trees without writing to them: a result shares
// what the patch left alone. Start with [CompileMerge], [CompileOperations] and [Diff].
package patch

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Patch changes an object.
type Patch func(work *meter.Meter, object map[string]any) (map[string]any, error)

// overlay is one node of a strategic merge patch: an object, a list of objects, or a value.
type overlay struct {
	value      any
	isObject   bool
	conditions []condition
	fields     []overlayField
	items      []*overlay
	// directive is the value of $patch.
	directive string
	// anchored is set if the node or anything in it has an anchor, and selective if one is a condition.
	anchored, selective, global bool
}

type condition struct {
	key     string
	pattern pattern.Pattern
	global  bool
}

type overlayField struct {
	key      string
	ifAbsent bool
	value    *overlay
}

// CompileMerge compiles a strategic merge patch with anchors.
func CompileMerge(node any) (Patch, error) {
	root, err := compileOverlay(dropEmptyObjects(node))
	if err != nil {
		return nil, err
	}
	if !root.isObject {
		return nil, errors.New("a strategic merge patch must be an object")
	}
	return func(work *meter.Meter, object map[string]any) (map[string]any, error) {
		merged, state := root.merge(work, object, schemaOf(object))
		if patched, ok := merged.(map[string]any); ok && state == written {
			return patched, nil
		}
		return object, nil
	}, nil
}

// dropEmptyObjects removes the {} that write nothing. Inside a list item or under an anchor, as in emptyDir: {}, one has a meaning.
func dropEmptyObjects(node any) any {
	fields, isObject := node.(map[string]any)
	if !isObject {
		return node
	}
	kept := make(map[string]any, len(fields))
	for key, value := range fields {
		if anchor, _ := pattern.SplitKey(key); anchor == pattern.Plain {
			if value = dropEmptyObjects(value); tree.Equal(value, map[string]any{}) {
				continue
			}
		}
		kept[key] = value
	}
	return kept
}

// overwrites reports whether the overlay sets anything that may be there already.
func (o *overlay) overwrites() bool {
	return !o.isObject || slices.ContainsFunc(o.fields, func(f overlayField) bool { return !f.ifAbsent && f.value.overwrites() })
}

func compileOverlay(node any) (*overlay, error) {
	o := &overlay{
		value:     node,
		global:    pattern.HasAnchor(node, pattern.Global),
		selective: pattern.HasAnchor(node, pattern.Conditional, pattern.Global),
	}
	o.anchored = o.selective || pattern.HasAnchor(node, pattern.AddIfAbsent)
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			compiled, err := compileOverlay(item)
			if err != nil {
				return nil, err
			}
			o.items = append(o.items, compiled)
		}
	case map[string]any:
		o.isObject = true
		for _, key := range slices.Sorted(maps.Keys(node)) {
			if err := o.add(key, node[key]); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return o, nil
}

func (o *overlay) add(written string, value any) error {
	switch anchor, key := pattern.SplitKey(written); {
	case written == "$patch":
		if o.directive, _ = value.(string); !slices.Contains([]string{"merge", "replace", "delete"}, o.directive) {
			return errors.New("must be merge, replace or delete")
		}
	case anchor == pattern.Conditional || anchor == pattern.Global:
		test, additions := splitAdditions(value)
		compiled, err := pattern.CompileField(key, test)
		if err != nil {
			return err
		}
		o.conditions = append(o.conditions, condition{glob.Unquote(key), compiled, anchor == pattern.Global})
		if additions != nil {
			return o.add(key, additions)
		}
	case anchor == pattern.Plain || anchor == pattern.AddIfAbsent:
		if key == "name" { // an item is picked by its quoted name, which stays in the item's own value
			value = tree.MapStrings(value, func(_ []string, s string) string { return glob.Unquote(s) })
		}
		compiled, err := compileOverlay(value)
		o.fields = append(o.fields, overlayField{glob.Unquote(key), anchor == pattern.AddIfAbsent, compiled})
		return err
	default:
		return errors.New("a patch takes only the anchors (), <() and +()")
	}
	return nil
}

// splitAdditions takes the +() fields out of a condition: they are what it adds when it holds.
func splitAdditions(node any) (test, additions any) {
	fields, isObject := node.(map[string]any)
	if !isObject || !pattern.HasAnchor(node, pattern.AddIfAbsent) {
		return node, nil
	}
	tests, added := map[string]any{}, map[string]any{}
	for written, value := range fields {
		anchor, key := pattern.SplitKey(written)
		if anchor == pattern.AddIfAbsent {
			added[written] = value
			continue
		}
		var inner any
		if tests[written], inner = splitAdditions(value); inner != nil {
			added[key] = inner
		}
	}
	return tests, added
}

// outcome is what a node of the overlay did.
type outcome int

const (
	idle        outcome = iota // it had nothing to write
	written                    // the value returned stands, or is nil for a deletion
	unmet                      // a condition failed: the nearest list item, or else the patch, does not apply
	globalUnmet                // a global condition failed: another list item must meet it
)

func (o *overlay) merge(work *meter.Meter, value any, s schema) (any, outcome) {
	switch {
	case o.isObject:
		return o.mergeObject(work, value, s)
	case len(o.items) > 0:
		return o.mergeList(work, value, s)
	case o.value != nil && s.mergeKey() != "" && len(tree.List(value)) > 0 && tree.Equal(o.value, []any{}):
		return value, idle
	}
	return o.value, written
}

func (o *overlay) mergeObject(work *meter.Meter, value any, s schema) (any, outcome) {
	original, isObject := value.(map[string]any)
	for _, c := range o.conditions {
		if current, found := original[c.key]; !found || !pattern.Fits(work, c.pattern, current) {
			if c.global {
				return nil, globalUnmet
			}
			return nil, unmet
		}
	}
	switch o.directive {
	case "delete":
		return nil, written
	case "replace":
		original, isObject = nil, false
	}
	result, copied, state := original, false, idle
	for _, f := range o.fields {
		current, found := original[f.key]
		if f.ifAbsent && found {
			continue
		}
		merged, did := f.value.merge(work, current, s.field(f.key))
		if did > written {
			return nil, did
		}
		if did == idle {
			continue
		}
		if state = written; found == (merged != nil) && tree.Shared(current, merged) {
			continue
		}
		if !copied {
			work.Spend(meter.Item * len(original))
			result, copied = make(map[string]any, len(original)+len(o.fields)), true
			maps.Copy(result, original)
		}
		if result[f.key] = merged; merged == nil {
			delete(result, f.key)
		}
	}
	if state == idle && (o.anchored || isObject) {
		return value, idle
	}
	if result == nil {
		result = map[string]any{}
	}
	return result, written
}
