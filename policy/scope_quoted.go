package policy

import "github.com/attestgate/attestgate/policy/internal/template"

// Quoting serves template.Env.
func (s *scope) Quoting(marks string) template.Env { return s.quoting(marks) }

func (s *scope) quoting(marks string) *scope {
	if s.marks != "" {
		s = s.parent
	}
	if marks == "" {
		return s
	}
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

func (s *scope) quotedForm(key quotedKey, plain any, quote func() (any, error)) (any, error) {
	if s.quoted == nil {
		s.quoted = map[quotedKey]*memo[any]{}
	}
	if s.quoted[key] == nil {
		s.quoted[key] = &memo[any]{}
	}
	return s.quoted[key].get(func() (any, error) { return template.QuotedForm(plain, quote) })
}

// variable returns what the link binds. A variable that mixes the policy's marks with text
// from the request is computed again with that text quoted, as the two cannot be told apart later.
func (s *scope) variable(marks string) (any, error) {
	value, err := s.value.get(func() (any, error) { return s.loadIn(s.parent) })
	if marks == "" || err != nil || s.entry == nil || !s.entry.computed || !s.entry.origin.Mixes(marks) {
		return value, err
	}
	return s.quotedForm(quotedKey{marks: marks}, value, func() (any, error) { return s.loadIn(s.parent.quoting(marks)) })
}

// item is variable for the link's foreach element.
func (s *scope) item(marks string) (any, error) {
	e := s.element
	if marks == "" || !e.loop.origin.Mixes(marks) {
		return e.value(), nil
	}
	items, err := s.parent.quotedForm(quotedKey{e.loop, marks}, e.items, func() (any, error) {
		list, err := e.loop.list.Eval(s.parent.quoting(marks))
		return asList(list), err
	})
	if err != nil {
		return nil, err
	}
	return items.([]any)[e.index], nil
}
