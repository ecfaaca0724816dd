package patch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// maxPathSteps is deeper than any object that the API server takes.
const maxPathSteps = 1000

var (
	errNoPath        = errors.New("the path does not exist")
	pointerUnescaper = strings.NewReplacer("~1", "/", "~0", "~")
)

type operation struct {
	op, pointer string
	path, from  []string
	value       any
}

// CompileOperations compiles RFC 6902 operations. Beyond the RFC, add creates
// missing parents, remove passes over a missing path, and a negative index counts from the end.
func CompileOperations(node any) (Patch, error) {
	items, ok := node.([]any)
	if !ok {
		return nil, errors.New("must be a list of operations")
	}
	operations := make([]operation, len(items))
	for i, item := range items {
		if err := operations[i].compile(item); err != nil {
			return nil, fmt.Errorf("operation %d: %w", i, err)
		}
	}
	return func(work *meter.Meter, object map[string]any) (map[string]any, error) {
		var document any = object
		for _, o := range operations {
			var err error
			if document, err = o.apply(work, document); err != nil {
				return nil, fmt.Errorf("%s %s: %w", o.op, tree.Brief(o.pointer), err)
			}
		}
		patched, ok := document.(map[string]any)
		if !ok {
			return nil, errors.New("the patch leaves no object")
		}
		return patched, nil
	}, nil
}

func (o *operation) compile(node any) (err error) {
	o.op, o.pointer = tree.String(node, "op"), tree.String(node, "path")
	if _, isString := tree.Get(node, "path").(string); !isString {
		return errors.New("needs a path")
	}
	if o.path, err = splitPointer(o.pointer); err != nil {
		return err
	}
	var hasValue bool
	o.value, hasValue = tree.Child(node, "value")
	switch o.op {
	case "add", "replace", "test":
		if !hasValue {
			return fmt.Errorf("%s needs a value", o.op)
		}
	case "copy", "move":
		if o.from, err = splitPointer(tree.String(node, "from")); err == nil && o.from == nil {
			err = fmt.Errorf("%s needs from", o.op)
		}
	case "remove":
	default:
		err = fmt.Errorf("unknown op %q: use add, replace, remove, copy, move or test", o.op)
	}
	return err
}

func splitPointer(pointer string) ([]string, error) {
	if pointer == "" {
		return nil, nil
	}
	steps := strings.Split(strings.TrimPrefix(pointer, "/"), "/")
	if len(steps) > maxPathSteps {
		return nil, fmt.Errorf("a path has more than %d steps", maxPathSteps)
	}
	for i, step := range steps {
		steps[i] = pointerUnescaper.Replace(step)
	}
	return steps, nil
}

func (o *operation) apply(work *meter.Meter, document any) (any, error) {
	switch o.op {
	case "test":
		if value, _ := lookup(document, o.path); !tree.Equal(value, o.value) {
			return nil, errors.New("the value differs")
		}
		return document, nil
	case "remove":
		if _, found := lookup(document, o.path); !found {
			return document, nil
		}
	case "copy", "move":
		value, found := lookup(document, o.from)
		if !found {
			return nil, errNoPath
		}
		if o.op == "move" {
			document, _ = edit(work, document, o.from, "remove", nil) // the path was just found
		}
		return edit(work, document, o.path, "add", value)
	}
	return edit(work, document, o.path, o.op, o.value)
}

func lookup(node any, path []string) (value any, found bool) {
	for _, step := range path {
		if items, isList := node.([]any); isList {
			step = strconv.Itoa(index(step, len(items)))
		}
		if node, found = tree.Child(node, step); !found {
			return nil, false
		}
	}
	return node, true
}

// index reads a step into a list with that many places. It returns -1 for none.
func index(step string, places int) int {
	i, err := strconv.Atoi(step)
	if err != nil || i >= places || i < -places {
		return -1
	}
	return (i + places) % places
}

func edit(work *meter.Meter, node any, path []string, op string, value any) (result any, err error) {
	if len(path) == 0 {
		return value, nil
	}
	step, last := path[0], len(path) == 1
	if node == nil && op == "add" {
		if node = (map[string]any{}); step == "-" || step == "-1" || step == "0" {
			node = []any{}
		}
	}
	switch node := node.(type) {
	case map[string]any:
		child, found := node[step]
		if !found && op != "add" {
			return nil, errNoPath
		}
		work.Spend(meter.Item * len(node))
		fields := maps.Clone(node)
		if fields[step], err = edit(work, child, path[1:], op, value); last && op == "remove" {
			delete(fields, step)
		}
		return fields, err
	case []any:
		work.Spend(meter.Item / 4 * len(node))
		i := index(step, len(node))
		if op == "add" && (last || i < 0) {
			if i = index(step, len(node)+1); step == "-" {
				i = len(node)
			}
			if i < 0 {
				return nil, errNoPath
			}
			item, err := edit(work, nil, path[1:], op, value)
			return slices.Concat(node[:i], []any{item}, node[i:]), err
		}
		if i < 0 {
			return nil, errNoPath
		}
		items := slices.Clone(node)
		if last && op == "remove" {
			return slices.Delete(items, i, i+1), nil
		}
		items[i], err = edit(work, node[i], path[1:], op, value)
		return items, err
	}
	return nil, errNoPath
}
