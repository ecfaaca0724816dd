package cond

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/measure"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// operator compares a key, which is never null, with a value.
type operator func(key, value any) bool

var operators = map[string]operator{
	"Equals":    equals,
	"Equal":     equals,
	"NotEquals": notEquals,
	"NotEqual":  notEquals,

	"AnyIn":    membership(anyIn, bothSides),
	"AllIn":    membership(allIn, bothSides),
	"AnyNotIn": membership(anyOut, bothSides),
	"AllNotIn": membership(allOut, bothSides),
	"In":       membership(allIn, singleKeyOnly),
	"NotIn":    membership(anyOut, singleKeyOnly),

	"GreaterThan":         ordering(compare, 1),
	"GreaterThanOrEquals": ordering(compare, 1, 0),
	"LessThan":            ordering(compare, -1),
	"LessThanOrEquals":    ordering(compare, -1, 0),

	"DurationGreaterThan":         ordering(compareDurations, 1),
	"DurationGreaterThanOrEquals": ordering(compareDurations, 1, 0),
	"DurationLessThan":            ordering(compareDurations, -1),
	"DurationLessThanOrEquals":    ordering(compareDurations, -1, 0),
}

// allowLists stand in for their namesakes when the key comes from the request.
// Otherwise a Role with the verb "*" would be in the list [get, list].
var allowLists = map[string]operator{
	"AnyNotIn": membership(anyOut, valueOnly),
	"AllNotIn": membership(allOut, valueOnly),
	"NotIn":    membership(anyOut, valueOfSingleKey),
}

func anyIn(in, _ int) bool   { return in > 0 }
func allIn(_, out int) bool  { return out == 0 }
func anyOut(_, out int) bool { return out > 0 }
func allOut(in, _ int) bool  { return in == 0 }

// wildcards says on which sides of a set operator they count.
type wildcards func(keyIsList, valueIsList bool) (inValue, inKey bool)

func bothSides(keyIsList, valueIsList bool) (bool, bool) { return true, keyIsList || valueIsList }
func valueOnly(_, _ bool) (bool, bool)                   { return true, false }
func valueOfSingleKey(keyIsList, _ bool) (bool, bool)    { return !keyIsList, false }
func singleKeyOnly(keyIsList, valueIsList bool) (bool, bool) {
	return !keyIsList, !keyIsList && valueIsList
}

func notEquals(key, value any) bool { return !equals(key, value) }

func equals(key, value any) bool {
	switch k := key.(type) {
	case float64:
		number, ok := toNumber(value)
		return ok && number == k
	case string:
		m := measure.Parse(k)
		if m.IsDuration && k != "0" {
			if order, ok := compareDurations(key, value); ok {
				return order == 0
			}
		}
		v, isString := value.(string)
		if isString && m.IsQuantity {
			if order, ok := m.Compare(measure.Parse(v), false); ok {
				return order == 0
			}
		}
		return isString && glob.Match(v, k)
	}
	return tree.Equal(key, value)
}

func toNumber(value any) (float64, bool) {
	if s, isString := value.(string); isString {
		number, err := strconv.ParseFloat(s, 64)
		return number, err == nil
	}
	number, ok := value.(float64)
	return number, ok
}

func ordering(compare func(key, value any) (int, bool), wanted ...int) operator {
	return func(key, value any) bool {
		order, ok := compare(key, value)
		return ok && slices.Contains(wanted, order)
	}
}

// compare tries durations, with a number as seconds, and then quantities and versions.
func compare(key, value any) (int, bool) {
	k, keyIsNumber := key.(float64)
	v, valueIsNumber := value.(float64)
	if keyIsNumber && valueIsNumber {
		return cmp.Compare(k, v), true
	}
	if order, ok := compareDurations(key, value); ok && key != "0" && value != "0" {
		return order, true
	}
	return measure.Parse(scalarText(key)).Compare(measure.Parse(scalarText(value)), true)
}

func scalarText(value any) string {
	switch value.(type) {
	case string, float64:
		return tree.Text(value)
	}
	return ""
}

func compareDurations(key, value any) (int, bool) {
	k, keyOK := toSeconds(key)
	v, valueOK := toSeconds(value)
	return cmp.Compare(k, v), keyOK && valueOK
}

func toSeconds(value any) (float64, bool) {
	if s, isString := value.(string); isString {
		m := measure.Parse(s)
		return float64(m.Duration) / float64(time.Second), m.IsDuration
	}
	seconds, ok := value.(float64)
	return seconds, ok
}

// membership counts the keys that are in and out of the value. Both sides may
// be one item or a list, and the value also a range or a JSON list in a string.
func membership(holds func(in, out int) bool, sides wildcards) operator {
	return func(key, value any) bool {
		if _, isObject := key.(map[string]any); isObject {
			return false
		}
		keys, isList := key.([]any)
		if !isList {
			keys = []any{key}
		}
		_, valueIsList := value.([]any)
		inValue, inKey := sides(isList, valueIsList)
		contains := container(value, inValue, inKey, len(keys))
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

// indexFrom is the number of comparisons from which a set is cheaper than a scan.
const indexFrom = 1024

// container returns the test for being in value, honouring the wildcards on either side as asked.
func container(value any, wildValues, wildKeys bool, lookups int) func(key string) bool {
	var items []any
	switch v := value.(type) {
	case nil, map[string]any:
		return nil
	case []any:
		items = v
	case string:
		if inRange := pattern.Range(v); inRange != nil {
			return func(key string) bool { return key == v || inRange(key) }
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
	scan := func(items []any, key string) bool {
		return slices.ContainsFunc(items, func(item any) bool {
			s := tree.Text(item)
			return s == key || wildValues && glob.Match(s, key) || wildKeys && glob.Match(key, s)
		})
	}
	if lookups*len(items) < indexFrom {
		return func(key string) bool { return scan(items, key) }
	}
	exact, wild := make(map[string]bool, len(items)), []any(nil)
	for _, item := range items {
		s := tree.Text(item)
		if exact[s] = true; glob.Has(s) {
			wild = append(wild, item)
		}
	}
	return func(key string) bool { return exact[key] || scan(wild, key) || glob.Has(key) && scan(items, key) }
}
