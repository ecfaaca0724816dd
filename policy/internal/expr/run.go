package expr

import (
	"errors"
	"fmt"
)

const (
	// maxSource leaves room for a large value that a nested variable puts into a literal.
	maxSource = 1 << 20
	// maxOperators bounds the parser, which may recurse for each opening bracket, !, & or * and has no limit.
	maxOperators = 20_000
	// maxDepth bounds the recursion of the compiler and of the closures.
	maxDepth = 1000
	// budget is what one evaluation may spend: a unit for each byte of string that it reads or builds and
	// valueCost for each value. That is several passes over a 10 MB SBOM, and well under a second.
	budget    = 128 << 20
	valueCost = 16
	// objectCost is about the size of the smallest Go map.
	objectCost = 256
	// maxString is the longest string a function may return, ten times what the API server stores in an object.
	maxString = 16 << 20
)

var errBudget = errors.New("expression is too costly: it builds or reads too much data")

// run is the state of one evaluation. As a value, it stands for the scope at the root of [Expr.Eval].
type run struct {
	env  Env
	left int
}

func (r *run) Field(name string) (any, bool, error) { return r.env.Lookup(name) }

func (r *run) Whole() (any, error) { return nil, errors.New("the scope is not a value") }

// start runs root, and turns a panic, which is also how a spent budget unwinds, into an error.
func (r *run) start(root node, v any) (result any, err error) {
	defer func() {
		if p := recover(); p != nil && r.left < 0 {
			result, err = nil, errBudget
		} else if p != nil {
			result, err = nil, fmt.Errorf("expression failed: %v", p)
		}
	}()
	result, err = root(r, v)
	if late := r.env.Meter().Note(budget - r.left); late != nil {
		return nil, fatal{late}
	}
	return result, err
}

func (r *run) spend(units int) {
	if r.left -= units; r.left < 0 {
		panic(errBudget)
	}
}

// reserve stops the run before a function builds a string of about size bytes, if that is too long.
func (r *run) reserve(size int) {
	if size > maxString {
		r.spend(budget + 1)
	}
}

// weigh spends the full size of v. Whatever can hold one value twice is weighed, so sharing never hides a tree
// of exponential size from those who later walk it.
func (r *run) weigh(v any) {
	r.spend(valueCost)
	switch v := v.(type) {
	case string:
		r.spend(len(v))
	case []any:
		for _, item := range v {
			r.weigh(item)
		}
	case map[string]any:
		for key, item := range v {
			r.spend(valueCost + len(key))
			r.weigh(item)
		}
	case map[any]any: // from YAML
		for key, item := range v {
			r.weigh(key)
			r.weigh(item)
		}
	}
}

func (r *run) equal(a, b any) bool {
	r.spend(valueCost)
	switch a := a.(type) {
	case string:
		b, ok := b.(string)
		r.spend(min(len(a), len(b)) / valueCost)
		return ok && a == b
	case []any:
		b, ok := b.([]any)
		ok = ok && len(a) == len(b)
		for i := 0; ok && i < len(a); i++ {
			ok = r.equal(a[i], b[i])
		}
		return ok
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && len(a) == len(b) && r.subset(a, b)
	}
	return a == b
}

// subset reports whether b holds every entry of a.
func (r *run) subset(a, b map[string]any) bool {
	for key, item := range a {
		if other, ok := b[key]; !ok || !r.equal(item, other) {
			return false
		}
	}
	return true
}

func truthy(v any) bool {
	switch v := v.(type) {
	case bool:
		return v
	case string:
		return v != ""
	case []any:
		return len(v) > 0
	case map[string]any:
		return len(v) > 0
	}
	return v != nil
}
