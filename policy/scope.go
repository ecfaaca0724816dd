package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// scope is one link in a chain of variables. Entering a rule or a foreach
// element adds links and copies nothing. The chain ends at the built-in variables.
type scope struct {
	*evaluation
	parent *scope
	rule   *Rule
	// subject, if set, is what patterns and {{ @ }} see in place of the request's object.
	subject any
	values  *Values

	// A link binds one name, to a value or to an entry that is loaded when read,
	name  string
	value memo[any]
	entry *contextEntry
	// or one foreach element,
	element *element
	// or the fields of an attestation's predicate,
	predicate map[string]any
	// or nothing, and has expressions quote some marks in text from the request.
	marks string

	quoted map[quotedKey]*memo[any]
	// held is the size of the context entries loaded under a rule's first link or an element's.
	held int
}

func (s *scope) link() *scope {
	return &scope{evaluation: s.evaluation, parent: s, rule: s.rule, subject: s.subject, values: s.values}
}

func (s *scope) bind(name string, value any) *scope {
	link := s.link()
	link.name, link.value = name, memo[any]{value: value, loaded: true}
	return link
}

// about returns a scope in which patterns and {{ @ }} see subject.
func (s *scope) about(subject any) *scope {
	link := s.link()
	link.subject = subject
	return link
}

func (s *scope) currentSubject() any {
	if s.subject != nil {
		return s.subject
	}
	return s.object
}

// enter returns the scope of a rule.
func (ev *evaluation) enter(rule *Rule) *scope {
	s := ev.root.link()
	if s.rule = rule; ev.request.Values != nil {
		values := ev.request.Values(rule)
		s.values = &values
		for _, name := range slices.Sorted(maps.Keys(values.Named)) {
			if !strings.HasPrefix(name, objectPrefix) {
				s = s.supply(name, values.Named[name])
			}
		}
		for _, name := range slices.Sorted(maps.Keys(values.OfRule)) {
			s = s.supply(name, values.OfRule[name])
		}
	}
	return s.define(rule.context)
}

// supply binds a value from outside.
func (s *scope) supply(dotted string, value any) *scope {
	return s.define([]*contextEntry{{path: splitName(dotted), supplied: true, authored: true, load: func(*scope) (any, error) { return value, nil }}})
}

// splitName splits a.b."c.d" into its three steps.
func splitName(dotted string) (path []string) {
	quoted := false
	for _, step := range strings.FieldsFunc(dotted, func(r rune) bool {
		quoted = quoted != (r == '"')
		return r == '.' && !quoted
	}) {
		path = append(path, strings.Trim(step, `"`))
	}
	if path == nil {
		return []string{dotted}
	}
	return path
}

func (s *scope) define(entries []*contextEntry) *scope {
	for _, entry := range entries {
		if s.values != nil && !entry.supplied && !entry.computed && s.isSupplied(entry.path[0]) {
			continue
		}
		s = s.link()
		s.name, s.entry = entry.path[0], entry
	}
	return s
}

func (s *scope) isSupplied(name string) bool {
	link := s.find(name)
	return link != nil && link.entry != nil && link.entry.supplied
}

func (s *scope) find(name string) *scope {
	for ; s != nil && s.name != name; s = s.parent {
	}
	return s
}

// Lookup serves expr.Env.
func (s *scope) Lookup(name string) (any, bool, error) {
	if name == "@" {
		return s.currentSubject(), true, nil
	}
	var predicate map[string]any
	for link := s; link != nil; link = link.parent {
		switch {
		case link.name == name && name != "":
			value, err := link.variable(s.marks)
			return value, true, err
		case link.element != nil:
			if isIndex, found := link.element.answersTo(name); isIndex {
				return float64(link.element.index), true, nil
			} else if found {
				value, err := link.item(s.marks)
				return value, true, err
			}
		case link.predicate != nil:
			predicate = link.predicate
		}
	}
	// An attestation cannot shadow what the policy or the request defines.
	value, found, err := s.builtIn(name)
	if !found && err == nil {
		value, found = predicate[name]
	}
	return value, found, err
}

// loadIn evaluates a context entry in the scope before it, so that it cannot refer to itself.
func (s *scope) loadIn(before *scope) (any, error) {
	value, err := s.entry.load(before)
	if err != nil || len(s.entry.path) == 1 {
		return value, err
	}
	base, _, err := before.Lookup(s.name)
	if lazy, isLazy := base.(expr.Lazy); isLazy && err == nil {
		base, err = lazy.Whole()
	}
	return tree.With(base, s.entry.path[1:], value), err
}

// Authored serves template.Env.
func (s *scope) Authored(name string) bool {
	link := s.find(name)
	return link != nil && link.entry != nil && link.entry.authored && name != "request"
}

// Origin serves template.Env.
func (s *scope) Origin(name string) template.Origin {
	if link := s.find(name); link != nil && link.entry != nil && name != "request" {
		return link.entry.origin
	}
	return template.FromRequest
}

func (s *scope) builtIn(name string) (any, bool, error) {
	switch name {
	case "request":
		return requestVariable{s.evaluation}, true, nil
	case "images":
		images, err := s.imagesVariable()
		return images, images != nil, err
	case "serviceAccountName", "serviceAccountNamespace":
		qualified, isAccount := strings.CutPrefix(s.request.User.Username, "system:serviceaccount:")
		namespace, account, _ := strings.Cut(qualified, ":")
		if !isAccount {
			return "", true, nil
		} else if name == "serviceAccountName" {
			return account, true, nil
		}
		return namespace, true, nil
	}
	return nil, false, nil
}

// meets evaluates preconditions, which may be nil.
func (s *scope) meets(preconditions *cond.Conditions) (cond.Outcome, error) {
	if preconditions == nil {
		return cond.Outcome{Holds: true}, nil
	}
	result, err := preconditions.Eval(s)
	if err != nil {
		err = fmt.Errorf("failed to evaluate preconditions: %w", err)
	}
	return result, err
}

func joinMessages(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "; " + second
}
