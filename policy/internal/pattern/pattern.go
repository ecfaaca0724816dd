// Package pattern matches JSON trees against overlay patterns with anchors,
// wildcards and operators. Start with [Compile].
package pattern

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Pattern is a compiled pattern, safe for concurrent use.
type Pattern interface {
	// Match returns nil if value matches. It allocates only for a Mismatch.
	Match(value any) *Mismatch
}

// Mismatch says where a value departs from a pattern.
type Mismatch struct {
	// Skipped is set if it was the pattern's condition that did not hold, so that the pattern does not apply.
	Skipped bool
	Found   any
	// global is set if that condition was a global anchor.
	global bool
	// steps is the path, innermost first.
	steps []string
}

// Path is the place of the mismatch, as /spec/containers/0/image/.
func (m *Mismatch) Path() string {
	var b strings.Builder
	b.WriteByte('/')
	for _, step := range slices.Backward(m.steps) {
		b.WriteString(step)
		b.WriteByte('/')
	}
	return b.String()
}

func mismatch(found any) *Mismatch { return &Mismatch{Found: found, steps: make([]string, 0, 8)} }

func (m *Mismatch) under(step string) *Mismatch {
	if m != nil {
		m.steps = append(m.steps, step)
	}
	return m
}

// Compile compiles a tree that has no variables left in it.
func Compile(node any) (Pattern, error) { return compile(node, false) }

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
type object struct{ anchors, plain []field }

type field struct {
	anchor Anchor
	key    string
	wild   bool
	value  Pattern
}

func compileObject(node map[string]any, wildKeys bool) (Pattern, error) {
	var o object
	for _, written := range slices.Sorted(maps.Keys(node)) {
		anchor, key := SplitKey(written)
		f, value := field{anchor: anchor, key: key, wild: wildKeys && glob.Has(key)}, node[written]
		var err error
		switch {
		case anchor == AddIfAbsent:
			err = errors.New("the +() anchor is for patches, not patterns")
		case anchor == Existence:
			f.value, err = compileExistence(value)
		case anchor == Plain && value == "*":
			f.value = present{}
		default:
			f.value, err = compile(value, key == "labels" || key == "annotations")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", written, err)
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

// HasAnchor reports whether a key anywhere in node has one of the anchors.
func HasAnchor(node any, wanted ...Anchor) bool {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if anchor, _ := SplitKey(key); slices.Contains(wanted, anchor) || HasAnchor(value, wanted...) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(node, func(item any) bool { return HasAnchor(item, wanted...) })
	}
	return false
}

// HasUnreadItems reports whether a list in a pattern has more than its first item, which is the only one that counts outside ^().
func HasUnreadItems(node any) bool {
	for key, value := range tree.Map(node) {
		if anchor, _ := SplitKey(key); anchor != Existence && HasUnreadItems(value) {
			return true
		}
	}
	items := tree.List(node)
	return len(items) > 1 || len(items) == 1 && HasUnreadItems(items[0])
}

func (o *object) Match(value any) *Mismatch {
	fields, ok := value.(map[string]any)
	if !ok {
		return mismatch(value)
	}
	var skipped *Mismatch
	applied := false
	for i := range o.anchors {
		switch m := o.anchors[i].match(fields); {
		case m == nil:
			applied = true
		case !m.Skipped || m.global || o.anchors[i].anchor == Conditional:
			return m
		default:
			skipped = m
		}
	}
	if skipped != nil && !applied {
		return skipped
	}
	for i := range o.plain {
		if m := o.plain[i].match(fields); m != nil {
			return m
		}
	}
	return nil
}

func (f *field) match(fields map[string]any) *Mismatch {
	if !f.wild {
		value, found := fields[f.key]
		return f.matchValue(value, found).under(f.key)
	}
	// A demand must hold for every key that fits the wildcard, a condition for one.
	var first *Mismatch
	fitting, matching := 0, 0
	for key, value := range fields {
		if !glob.Match(f.key, key) {
			continue
		}
		fitting++
		if m := f.matchValue(value, true).under(key); m == nil {
			matching++
		} else if first == nil || key < first.steps[len(first.steps)-1] {
			first = m
		}
	}
	if fitting == 0 {
		return f.matchValue(nil, false).under(f.key)
	}
	if matching > 0 && (f.anchor == Conditional || f.anchor == Global) {
		return nil
	}
	return first
}

func (f *field) matchValue(value any, found bool) *Mismatch {
	switch {
	case f.anchor == Plain:
		return f.value.Match(value)
	case !found && f.anchor == Conditional:
		return &Mismatch{Skipped: true}
	case !found:
		return nil
	case f.anchor == Negation:
		return mismatch(value)
	}
	m := f.value.Match(value)
	if m != nil && (f.anchor == Conditional || f.anchor == Global) {
		m.Skipped, m.global = true, m.global || f.anchor == Global
	}
	return m
}

// list applies the pattern's first item to every item.
type list struct{ item Pattern }

func (l list) Match(value any) *Mismatch {
	items, ok := value.([]any)
	if !ok || l.item == nil {
		return mismatch(value)
	}
	if _, scalar := l.item.(scalar); scalar {
		return l.item.Match(value)
	}
	var skipped *Mismatch
	applied := false
	for i, item := range items {
		switch m := l.item.Match(item); {
		case m == nil:
			applied = true
		case m.Skipped:
			skipped = m.under(strconv.Itoa(i))
		default:
			return m.under(strconv.Itoa(i))
		}
	}
	if applied {
		return nil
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

func (e existence) Match(value any) *Mismatch {
	items, _ := value.([]any)
	for _, wanted := range e {
		if !slices.ContainsFunc(items, func(item any) bool { return wanted.Match(item) == nil }) {
			return mismatch(value)
		}
	}
	return nil
}

// present is a field whose pattern is "*": it may hold anything, but must be there.
type present struct{}

func (present) Match(value any) *Mismatch {
	if value == nil {
		return mismatch(nil)
	}
	return nil
}
