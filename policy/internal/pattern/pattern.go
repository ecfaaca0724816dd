// Package pattern matches JSON trees against overlay patterns with anchors,
// wildcards and operators. Start with [Compile].
package pattern

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
)

// Pattern is a compiled pattern, safe for concurrent use.
type Pattern interface {
	// Match returns nil if value matches. It allocates only for a Mismatch.
	Match(work *meter.Meter, value any) *Mismatch
}

// Compile compiles a tree that has no variables left in it.
func Compile(node any) (Pattern, error) { return compile(node, false) }

// CompileField compiles the pattern of one field's value.
func CompileField(key string, node any) (Pattern, error) {
	if node == "*" {
		return present{}, nil
	}
	return compile(node, key == "labels" || key == "annotations")
}

// Fits reports whether value matches, and allocates nothing to compare two scalars.
func Fits(work *meter.Meter, p Pattern, value any) bool {
	s, isScalar := p.(scalar)
	if _, isList := value.([]any); isScalar && !isList {
		return s(work, value)
	}
	return p.Match(work, value) == nil
}

// compile is told when node stands under labels or annotations, whose keys may be wildcards.
func compile(node any, wildKeys bool) (Pattern, error) {
	switch node := node.(type) {
	case map[string]any:
		return compileObject(node, wildKeys)
	case []any:
		if len(node) == 0 {
			return list{}, nil
		}
		item, err := compile(node[0], false)
		return list{item}, err
	}
	return compileScalar(node), nil
}

// object holds its anchors apart, since they decide whether the plain fields apply.
type object struct {
	anchors, plain []field
	// demands is what a value that is no object misses.
	demands int
}

type field struct {
	anchor Anchor
	key    string
	wild   bool
	value  Pattern
}

func compileObject(node map[string]any, wildKeys bool) (Pattern, error) {
	o := object{demands: 1}
	for _, written := range slices.Sorted(maps.Keys(node)) {
		anchor, key := SplitKey(written)
		f, value := field{anchor: anchor, key: key, wild: wildKeys && glob.Has(key)}, node[written]
		var err error
		switch {
		case anchor == AddIfAbsent:
			err = errors.New("the +() anchor is for patches, not patterns")
		case anchor == Existence:
			f.value, err = compileExistence(value)
		case anchor != Plain && value == "*":
			f.value = compileScalar(value)
		default:
			f.value, err = CompileField(key, value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", written, err)
		}
		if inner, isObject := f.value.(*object); anchor == Plain && isObject {
			o.demands += inner.demands
		} else if anchor == Plain {
			o.demands++
		}
		switch {
		case anchor != Plain && anchor != Global:
			o.anchors = append(o.anchors, f)
		case anchor == Global || HasAnchor(value, Global, Conditional, Equality, Existence, Negation):
			// A field that may make the pattern not apply goes before those that can only fail.
			o.plain = slices.Insert(o.plain, 0, f)
		default:
			o.plain = append(o.plain, f)
		}
	}
	return &o, nil
}

func (o *object) Match(work *meter.Meter, value any) *Mismatch {
	fields, ok := value.(map[string]any)
	if work.Spend(meter.Item * (len(o.anchors) + len(o.plain))); !ok {
		m := mismatch(value)
		m.Count = o.demands
		return m
	}
	var skipped, first *Mismatch
	applied := false
	for i := range o.anchors {
		switch m := o.anchors[i].match(work, fields); {
		case m == nil:
			applied = true
		case m.Skipped && !m.global && o.anchors[i].anchor != Conditional:
			skipped = m
		case m.Skipped:
			return first.and(m)
		default:
			first = first.and(m)
		}
	}
	if skipped != nil && !applied && first == nil {
		return skipped
	}
	for i := range o.plain {
		if m := o.plain[i].match(work, fields); m != nil {
			if first = first.and(m); m.Skipped {
				break
			}
		}
	}
	return first
}

func (f *field) match(work *meter.Meter, fields map[string]any) *Mismatch {
	if !f.wild {
		value, found := fields[f.key]
		return f.matchValue(work, value, found).under(f.key)
	}
	// A demand must hold for every key that fits the wildcard, a condition for one.
	var first *Mismatch
	fitting, matching := 0, 0
	for key, value := range fields {
		if !glob.Metered(work, f.key, key) {
			continue
		}
		fitting++
		if m := f.matchValue(work, value, true).under(key); m == nil {
			matching++
		} else if first == nil || key > first.steps[len(first.steps)-1] {
			first = first.and(m)
		} else {
			first = m.and(first)
		}
	}
	if fitting == 0 {
		return f.matchValue(work, nil, false).under(f.key)
	}
	if matching > 0 && (f.anchor == Conditional || f.anchor == Global) {
		return nil
	}
	return first
}

func (f *field) matchValue(work *meter.Meter, value any, found bool) *Mismatch {
	switch {
	case f.anchor == Plain:
		return f.value.Match(work, value)
	case !found && f.anchor == Conditional:
		return &Mismatch{Skipped: true}
	case !found:
		return nil
	case f.anchor == Negation:
		return mismatch(value)
	}
	m := f.value.Match(work, value)
	if m != nil && (f.anchor == Conditional || f.anchor == Global) {
		m.Skipped, m.global = true, m.global || f.anchor == Global
	}
	return m
}

// list applies the pattern's first item to every item.
type list struct{ item Pattern }

func (l list) Match(work *meter.Meter, value any) *Mismatch {
	items, ok := value.([]any)
	if !ok || l.item == nil {
		return mismatch(value)
	}
	if _, scalar := l.item.(scalar); scalar {
		return l.item.Match(work, value)
	}
	var skipped, first *Mismatch
	applied := false
	for i, item := range items {
		switch m := l.item.Match(work, item); {
		case m == nil:
			applied = true
		case m.Skipped:
			skipped = m.under(strconv.Itoa(i))
		default:
			first = first.and(m.under(strconv.Itoa(i)))
		}
	}
	if applied || first != nil {
		return first
	}
	return skipped
}

// existence demands, for each of its patterns, an item that matches.
type existence []Pattern

func compileExistence(node any) (Pattern, error) {
	items, ok := node.([]any)
	if !ok || len(items) == 0 {
		return nil, errors.New("the ^() anchor needs a list of patterns")
	}
	wanted := make(existence, len(items))
	for i, item := range items {
		var err error
		if wanted[i], err = Compile(item); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

func (e existence) Match(work *meter.Meter, value any) *Mismatch {
	items, _ := value.([]any)
	for _, wanted := range e {
		if !slices.ContainsFunc(items, func(item any) bool { return wanted.Match(work, item) == nil }) {
			return mismatch(value)
		}
	}
	return nil
}

// present is a field whose pattern is "*": it may hold anything, but must be there.
type present struct{}

func (present) Match(_ *meter.Meter, value any) *Mismatch {
	if value == nil {
		return mismatch(nil)
	}
	return nil
}
