package cond

import (
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func anyIn(in, _ int) bool   { return in > 0 }
func allIn(_, out int) bool  { return out == 0 }
func anyOut(_, out int) bool { return out > 0 }
func allOut(in, _ int) bool  { return in == 0 }

// membership counts the keys that are in and out of the value. Both sides may
// be one item or a list, and the value also a range or a JSON list in a string.
func membership(holds func(in, out int) bool) operator {
	return func(w wildcards, key, value any) bool {
		if _, isObject := key.(map[string]any); isObject {
			return false
		}
		if w.quotedKey && !glob.Has(tree.Text(key)) {
			key, w.inKey = template.Unquote(key), false
		}
		keys, isList := key.([]any)
		if !isList {
			keys = []any{key}
		}
		_, valueIsList := value.([]any)
		w.inKey = w.inKey && (isList || valueIsList)
		contains := container(w, value, len(keys))
		if contains == nil {
			return false
		}
		in := 0
		for _, k := range keys {
			if contains(tree.Text(k)) {
				in++
			}
		}
		return holds(in, len(keys)-in)
	}
}

// listsAsText is how the older In and NotIn differ: with a list of keys they know no wildcards.
func listsAsText(op operator) operator {
	return func(w wildcards, key, value any) bool {
		if _, isList := key.([]any); isList {
			w.inKey, w.inValue = false, false
		}
		return op(w, key, value)
	}
}

// indexFrom is the number of comparisons from which a set is cheaper than a scan.
const indexFrom = 1024

// container returns the test for being in value, or nil if nothing can be.
func container(w wildcards, value any, lookups int) func(key string) bool {
	var items []any
	switch v := value.(type) {
	case nil, map[string]any:
		return nil
	case []any:
		items = v
	case string:
		if inRange := pattern.Range(v); inRange != nil {
			return func(key string) bool { return key == v || inRange(w.meter, key) }
		}
		items = []any{value}
		if strings.HasPrefix(strings.TrimSpace(v), "[") {
			if decoded, err := tree.Decode([]byte(v)); err == nil {
				items, _ = decoded.([]any)
			}
		}
	default:
		items = []any{value}
	}
	if !w.inValue && w.quotedValue {
		items = template.Unquote(items).([]any)
	}
	if lookups*len(items) < indexFrom {
		return func(key string) bool {
			return slices.ContainsFunc(items, func(item any) bool { return w.fits(key, tree.Text(item)) })
		}
	}
	w.meter.Spend(meter.Item * len(items))
	exact := make(map[string]bool, len(items))
	var all, wild []string
	for _, item := range items {
		s := tree.Text(item)
		if exact[tree.Text(w.plain(item))], all = true, append(all, s); w.inValue && glob.Has(s) {
			wild = append(wild, s)
		}
	}
	return func(key string) bool {
		candidates := wild
		if w.inKey && glob.Has(key) {
			candidates = all
		}
		return exact[key] || slices.ContainsFunc(candidates, func(s string) bool { return w.fits(key, s) })
	}
}
