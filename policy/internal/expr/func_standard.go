package expr

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	jp "github.com/kyverno/go-jmespath"
)

// standardFunctions are those of the JMESPath specification. The library's are used, except where they take an
// expression, write to an argument, panic or depend on map order.
var standardFunctions = map[string]function{
	"abs":         library("abs", "n"),
	"ceil":        library("ceil", "n"),
	"floor":       library("floor", "n"),
	"ends_with":   library("ends_with", "s s"),
	"starts_with": library("starts_with", "s s"),
	"length":      library("length", "sao"),
	"not_null":    library("not_null", "*+"),
	"reverse":     library("reverse", "as"),
	"to_array":    library("to_array", "*"),
	"to_number":   library("to_number", "*"),
	"type":        library("type", "*"),
	"max":         weighed(library("max", "NS")),
	"min":         weighed(library("min", "NS")),
	"sort":        weighed(library("sort", "NS")),
	"merge":       weighed(library("merge", "o+")),
	"to_string":   weighed(library("to_string", "*")),
	"avg": {"N", func(r *run, a []any) (any, error) {
		if len(a[0].([]any)) == 0 {
			return nil, nil
		}
		return library("avg", "").call(r, a)
	}},
	"join": {"s S", func(r *run, a []any) (any, error) {
		size := 0
		for _, item := range a[1].([]any) {
			size += len(a[0].(string)) + len(item.(string))
		}
		r.reserve(size)
		return library("join", "").call(r, a)
	}},
	"contains": {"as *", func(r *run, a []any) (any, error) {
		if s, ok := a[0].(string); ok {
			part, ok := a[1].(string)
			return ok && strings.Contains(s, part), nil
		}
		return slices.ContainsFunc(a[0].([]any), func(item any) bool { return r.equal(item, a[1]) }), nil
	}},
	"keys":   {"o", func(r *run, a []any) (any, error) { return toList(sortedKeys(r, a[0].(map[string]any))), nil }},
	"values": {"o", func(r *run, a []any) (any, error) { return sortedValues(r, a[0].(map[string]any)), nil }},
	"map":    {"& a", func(r *run, a []any) (any, error) { return mapList(r, a[0].(node), a[1].([]any)) }},
	"sort_by": byKey(func(list []any, order []int, compare func(i, j int) int) any {
		slices.SortStableFunc(order, compare)
		sorted := make([]any, len(list))
		for to, from := range order {
			sorted[to] = list[from]
		}
		return sorted
	}),
	"max_by": pickBy(slices.MaxFunc[[]int]),
	"min_by": pickBy(slices.MinFunc[[]int]),
}

func library(name, signature string) function {
	return function{signature, func(_ *run, a []any) (any, error) {
		return jp.DefaultFunctionCaller.CallFunction(name, a, nil)
	}}
}

// weighed makes f pay for the full size of its arguments.
func weighed(f function) function {
	return function{f.signature, func(r *run, a []any) (any, error) { r.weigh(a); return f.call(r, a) }}
}

func toList(items []string) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}

func sortedKeys(r *run, object map[string]any) []string {
	r.spend(len(object) * 4 * valueCost)
	keys := slices.AppendSeq(make([]string, 0, len(object)), maps.Keys(object))
	slices.Sort(keys)
	return keys
}

func sortedValues(r *run, object map[string]any) []any {
	values := make([]any, len(object))
	for i, key := range sortedKeys(r, object) {
		values[i] = object[key]
	}
	return values
}

func mapList(r *run, each node, list []any) (_ []any, err error) {
	mapped := make([]any, len(list))
	for i, item := range list {
		if mapped[i], err = each(r, item); err != nil {
			return nil, err
		}
	}
	return mapped, nil
}

// byKey makes a function of a list and a key expression from one of the list, its indexes and their order by key.
// As in the library, the key of a lone item is not looked at.
func byKey(use func(list []any, order []int, compare func(i, j int) int) any) function {
	return function{"a &", func(r *run, a []any) (_ any, err error) {
		list := a[0].([]any)
		var keys []any
		if len(list) > 1 {
			if keys, err = mapList(r, a[1].(node), list); err != nil {
				return nil, err
			}
			if !accepts("NS", keys) {
				return nil, errors.New("the keys must be all numbers or all strings")
			}
		}
		order := make([]int, len(list))
		for i := range order {
			order[i] = i
		}
		return use(list, order, func(i, j int) int {
			if s, ok := keys[i].(string); ok {
				r.spend(2 + len(s)/valueCost)
				return strings.Compare(s, keys[j].(string))
			}
			r.spend(2)
			return cmp.Compare(keys[i].(float64), keys[j].(float64))
		}), nil
	}}
}

func pickBy(pick func([]int, func(i, j int) int) int) function {
	return byKey(func(list []any, order []int, compare func(i, j int) int) any {
		if len(list) == 0 {
			return nil
		}
		return list[pick(order, compare)]
	})
}
