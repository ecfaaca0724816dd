package policy

import (
	"cmp"
	"fmt"

	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Quoting serves template.Env.
func (s *scope) Quoting(marks string) template.Env { return s.quoting(marks) }

func (s *scope) quoting(marks string) *scope {
	link := s.link()
	link.marks = marks
	return link
}

// Marks serves template.Env.
func (s *scope) Marks() string { return s.marks }

// quotedKey names the quoted form of a link's entry, or of the list of a loop under it.
type quotedKey struct {
	loop  *loop
	marks string
}

func (s *scope) quotedForm(key quotedKey, load func() (any, error)) (any, error) {
	if s.quoted == nil {
		s.quoted = map[quotedKey]*memo[any]{}
	}
	if s.quoted[key] == nil {
		s.quoted[key] = &memo[any]{}
	}
	return s.quoted[key].get(load)
}

// variable returns what the link binds. A variable that mixes the policy's marks with text
// from the request is computed again with that text quoted, as the two cannot be told apart later.
func (s *scope) variable(marks string) (any, error) {
	if marks != "" && s.entry != nil && s.entry.computed {
		if marks = s.entry.origin.Mixes(marks); marks != "" {
			return s.quotedForm(quotedKey{marks: marks}, func() (any, error) { return s.loadIn(s.parent.quoting(marks)) })
		}
	}
	return s.value.get(func() (any, error) { return s.loadIn(s.parent) })
}

// item is variable for the link's foreach element.
func (s *scope) item(marks string) (any, error) {
	e := s.element
	if marks = e.loop.origin.Mixes(marks); marks == "" {
		return e.value, nil
	}
	list, err := s.parent.quotedForm(quotedKey{e.loop, marks}, func() (any, error) { return e.loop.list.Eval(s.parent.quoting(marks)) })
	if items := asList(list); e.index < len(items) && tree.Equal(template.Unquote(items[e.index]), e.value) {
		return items[e.index], err
	}
	return nil, cmp.Or(err, fmt.Errorf("text from the request that holds one of %s changes the list", marks))
}
