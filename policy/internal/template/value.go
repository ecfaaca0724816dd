package template

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Value is a JSON tree whose strings and keys may hold variables. What it
// yields shares the parts that hold none.
type Value struct {
	constant any
	text     *Text
	// at is the way to a text that reads {{ @ }}.
	at []string
	// marks and keyMarks have a meaning in a string and in a key at this place.
	marks, keyMarks string
	items           []*Value
	fields          []field
}

type field struct {
	key   *Text
	value *Value
}

// Compile finds the variables in a tree. Its syntax is nil if the tree is mere data.
func Compile(node any, syntax Syntax) (*Value, error) { return compile(node, syntax, nil) }

func (v *Value) leaf(text *Text, path []string) *Value {
	if s, static := text.Static(); static {
		return &Value{constant: s}
	}
	v.text = text
	text.Visit(func(e *Expression) {
		if e.source == "@" {
			v.at = slices.Clone(path)
		}
	})
	return v
}

func compile(node any, syntax Syntax, path []string) (*Value, error) {
	v, static := &Value{}, true
	if syntax != nil {
		v.marks, v.keyMarks = syntax(path, false), syntax(path, true)
	}
	switch node := node.(type) {
	case string:
		text, err := Parse(node)
		if err != nil {
			return nil, err
		}
		return v.leaf(text, path), nil
	case []any:
		v.items = make([]*Value, len(node))
		for i, item := range node {
			compiled, err := compile(item, syntax, append(path, strconv.Itoa(i)))
			if err != nil {
				return nil, err
			}
			v.items[i], static = compiled, static && compiled.Static()
		}
	case map[string]any:
		v.fields = make([]field, 0, len(node))
		for _, name := range slices.Sorted(maps.Keys(node)) {
			key, err := Parse(name)
			if err != nil {
				return nil, err
			}
			value, err := compile(node[name], syntax, append(path, name))
			if err != nil {
				return nil, err
			}
			_, staticKey := key.Static()
			v.fields, static = append(v.fields, field{key, value}), static && staticKey && value.Static()
		}
	default:
		return &Value{constant: node}, nil
	}
	if static {
		constant, err := v.eval(nil, new(maxBytes))
		return &Value{constant: constant}, err
	}
	return v, nil
}

// Static reports whether the tree has no variables, so that Eval needs no Env.
func (v *Value) Static() bool { return v.text == nil && v.items == nil && v.fields == nil }

// Eval returns the tree with its variables substituted. {{ @ }} stands for
// what the variable "@" holds at the same place in its own tree.
func (v *Value) Eval(env Env) (any, error) {
	if v.Static() {
		return v.constant, nil
	}
	if v.text != nil {
		return v.evalText(env)
	}
	left := maxBytes
	return v.eval(env, &left)
}

func (v *Value) evalText(env Env) (any, error) {
	if env = v.text.quoting(env, v.marks); v.at != nil {
		env = inPlace{env, v.at}
	}
	value, err := v.text.Eval(env)
	if _, isString := value.(string); isString || err != nil || v.marks != "" || v.keyMarks == "" || !v.text.only().yields.Sent() {
		return value, err
	}
	if !tree.Fits(value, maxBytes) {
		return nil, ErrTooLarge
	}
	return mapKeys(value, func(key string) string { return v.text.only().quote(glob.Disarm(key), v.keyMarks) }), nil
}

// eval takes each variable's size from left as it goes, so that a tree that is too large is never built.
func (v *Value) eval(env Env, left *int) (result any, err error) {
	switch {
	case v.text != nil:
		result, err = v.evalText(env)
		if *left -= tree.Size(result, *left); *left < 0 {
			return nil, ErrTooLarge
		}
		return result, err
	case v.items != nil:
		items := make([]any, len(v.items))
		for i, item := range v.items {
			if items[i], err = item.eval(env, left); err != nil {
				return nil, err
			}
		}
		return items, nil
	case v.fields != nil:
		fields := make(map[string]any, len(v.fields))
		for _, f := range v.fields {
			key, err := f.key.Render(f.key.quoting(env, v.keyMarks), nil)
			if err != nil {
				return nil, err
			}
			if *left -= len(key); *left < 0 {
				return nil, ErrTooLarge
			}
			if fields[key], err = f.value.eval(env, left); err != nil {
				return nil, err
			}
		}
		return fields, nil
	}
	return v.constant, nil
}

// Visit calls f for each expression in the tree.
func (v *Value) Visit(f func(*Expression)) {
	if v.text != nil {
		v.text.Visit(f)
	}
	for _, item := range v.items {
		item.Visit(f)
	}
	for _, field := range v.fields {
		field.key.Visit(f)
		field.value.Visit(f)
	}
}

// inPlace narrows the variable "@" to one place in its tree.
type inPlace struct {
	Env
	path []string
}

func (p inPlace) Quoting(marks string) Env { return inPlace{p.Env.Quoting(marks), p.path} }

func (p inPlace) Lookup(name string) (any, bool, error) {
	value, found, err := p.Env.Lookup(name)
	if name != "@" {
		return value, found, err
	}
	for _, step := range p.path {
		if open := strings.IndexByte(step, '('); open >= 0 && strings.HasSuffix(step, ")") {
			step = step[open+1 : len(step)-1] // an anchor
		}
		if value, found = tree.Child(value, step); !found {
			break
		}
	}
	return value, found, err
}
