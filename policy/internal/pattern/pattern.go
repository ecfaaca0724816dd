// Package pattern matches JSON trees against overlay patterns with anchors,
// wildcards and operators. Start with [Compile] and [Match].
package pattern

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
)

// Pattern is a compiled pattern, safe for concurrent use.
type Pattern interface {
	match(w walk, value any) *Mismatch
}

// walk is one comparison of a value with a pattern.
type walk struct {
	*meter.Meter
	survey bool
}

// Match returns nil if value matches. It allocates only for a Mismatch.
func Match(work *meter.Meter, p Pattern, value any) *Mismatch {
	return p.match(walk{Meter: work}, value)
}

// Survey is Match that also finds every place at which value fails.
func Survey(work *meter.Meter, p Pattern, value any) *Mismatch {
	return p.match(walk{work, true}, value)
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
	return Match(work, p, value) == nil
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
}

type field struct {
	anchor Anchor
	key    string
	wild   bool
	value  Pattern
}

func compileObject(node map[string]any, wildKeys bool) (Pattern, error) {
	o := object{}
	for _, written := range slices.Sorted(maps.Keys(node)) {
		anchor, key := SplitKey(written)
		f, value := field{anchor: anchor, key: key, wild: wildKeys && glob.Has(key)}, node[written]
		if !f.wild {
			f.key = glob.Unquote(key)
		}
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
			return nil, fmt.Errorf("%s: %w", glob.Unquote(written), err)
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

func (o *object) match(w walk, value any) *Mismatch {
	fields, ok := value.(map[string]any)
	if w.Spend(meter.Item * (len(o.anchors) + len(o.plain))); !ok {
		return o.missing(w, value)
	}
	var skipped, first *Mismatch
	applied := false
	for i := range o.anchors {
		switch m := o.anchors[i].match(w, fields); {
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
		if m := o.plain[i].match(w, fields); m != nil {
			if first = first.and(m); m.Skipped {
				break
			}
		}
	}
	return first
}

// missing counts a value that is no object as failing wherever an empty one does.
func (o *object) missing(w walk, value any) *Mismatch {
	m := w.mismatch(value)
	if w.survey {
		if empty := o.match(w, map[string]any{}); empty != nil && !empty.Skipped {
			m.Places = empty.Places
		}
	}
	return m
}

func (f *field) match(w walk, fields map[string]any) *Mismatch {
	if !f.wild {
		value, found := fields[f.key]
		return f.matchValue(w, value, found).under(f.key)
	}
	// A demand must hold for every key that fits the wildcard, a condition for one.
	var first *Mismatch
	fitting, matching := 0, 0
	for key, value := range fields {
		if !glob.Metered(w.Meter, f.key, key) {
			continue
		}
		fitting++
		if m := f.matchValue(w, value, true).under(key); m == nil {
			matching++
		} else if first == nil || key > first.steps[len(first.steps)-1] {
			first = first.and(m)
		} else {
			first = m.and(first)
		}
	}
	if fitting == 0 {
		return f.matchValue(w, nil, false).under(glob.Unquote(f.key))
	}
	if matching > 0 && (f.anchor == Conditional || f.anchor == Global) {
		return nil
	}
	return first
}

func (f *field) matchValue(w walk, value any, found bool) *Mismatch {
	switch {
	case f.anchor == Plain:
		return f.value.match(w, value)
	case !found && f.anchor == Conditional:
		return &Mismatch{Skipped: true}
	case !found:
		return nil
	case f.anchor == Negation:
		return w.mismatch(value)
	}
	m := f.value.match(w, value)
	if m != nil && (f.anchor == Conditional || f.anchor == Global) {
		m.Skipped, m.global = true, m.global || f.anchor == Global
	}
	return m
}

// list applies the pattern's first item to every item.
type list struct{ item Pattern }

func (l list) match(w walk, value any) *Mismatch {
	items, ok := value.([]any)
	if !ok || l.item == nil {
		return w.mismatch(value)
	}
	if _, scalar := l.item.(scalar); scalar {
		return l.item.match(w, value)
	}
	var skipped, first *Mismatch
	applied := false
	for i, item := range items {
		switch m := l.item.match(w, item); {
		case m == nil:
			applied = true
		case m.Skipped:
			skipped = m.inItem(i, item)
		default:
			first = first.and(m.inItem(i, item))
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

func (e existence) match(w walk, value any) (first *Mismatch) {
	items, _ := value.([]any)
	for i, wanted := range e {
		if !slices.ContainsFunc(items, func(item any) bool { return Match(w.Meter, wanted, item) == nil }) {
			m := w.mismatch(value)
			m.move(Place(i))
			first = first.and(m)
		}
	}
	return first
}

// present is a field whose pattern is "*": it may hold anything, but must be there.
type present struct{}

func (present) match(w walk, value any) *Mismatch {
	if value == nil {
		return w.mismatch(nil)
	}
	return nil
}
