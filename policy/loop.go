package policy

import (
	"fmt"
	"iter"
	"maps"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/template"
)

// loop is what the foreach of validate, mutate and generate rules share.
type loop struct {
	list          *template.Expression
	origin        template.Origin
	context       []*contextEntry
	preconditions *cond.Conditions
	depth         int
	descending    bool
}

// element binds element and elementIndex, which also answer to their loop's depth, as in element0.
type element struct {
	items []any
	index int
	loop  *loop
}

func (e *element) value() any { return e.items[e.index] }

func (e *element) answersTo(name string) (isIndex, found bool) {
	rest, isElement := strings.CutPrefix(name, "element")
	depth, isIndex := strings.CutPrefix(rest, "Index")
	found = isElement && (depth == "" || depth == strconv.Itoa(e.loop.depth))
	return found && isIndex, found
}

// loop compiles a foreach entry, and calls inside while its variables are defined.
func (c *compiler) loop(written api.Loop, path *field.Path, inside func()) *loop {
	if written.List == "" {
		c.errs = append(c.errs, field.Required(path.Child("list"), ""))
		return &loop{}
	}
	l := &loop{list: c.expression(written.List, path.Child("list")), depth: c.variables.loops}
	outer, origins := maps.Clone(c.variables.origins), c.variables.origins
	l.origin = origins.Of("{{ " + written.List + " }}")
	origins["element"], origins["elementIndex"] = l.origin, 0
	origins["element"+strconv.Itoa(l.depth)], origins["elementIndex"+strconv.Itoa(l.depth)] = origins["element"], 0
	c.variables.loops++
	l.context = c.context(written.Context, path.Child("context"))
	l.preconditions = c.conditions(written.Preconditions, path.Child("preconditions"))
	inside()
	c.variables.loops--
	c.variables.origins = outer
	return l
}

// elements yields the scope of each element whose preconditions are met, or an
// error. A list that is not there has no elements, and any other value is its own one.
func (l *loop) elements(s *scope) iter.Seq2[*scope, error] {
	return func(yield func(*scope, error) bool) {
		value, err := l.list.Eval(s)
		if err != nil {
			if !expr.IsNotFound(err) {
				yield(nil, fmt.Errorf("failed to evaluate list: %w", err))
			}
			return
		}
		items := asList(value)
		for i := range items {
			if l.descending {
				i = len(items) - 1 - i
			}
			if err := s.step(); err != nil {
				yield(nil, err)
				return
			}
			if items[i] == nil {
				continue
			}
			inner := s.withElement(&element{items, i, l}).define(l.context)
			result, err := inner.meets(l.preconditions)
			if s.rule.Type == ValidateRule && expr.IsNotFound(err) {
				continue // policies count on an element that lacks the field being passed over
			}
			if (err != nil || result.Holds) && !yield(inner, err) {
				return
			}
		}
	}
}

func asList(value any) []any {
	if items, isList := value.([]any); isList {
		return items
	}
	return []any{value}
}

func (s *scope) withElement(e *element) *scope {
	s = s.link()
	if s.element = e; s.values != nil {
		for name, values := range s.values.PerElement {
			if e.index < len(values) {
				s = s.supply(name, values[e.index])
			}
		}
	}
	return s
}
