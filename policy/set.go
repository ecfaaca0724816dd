package policy

import (
	"slices"

	"github.com/attestgate/attestgate/policy/internal/glob"
)

// Set is an immutable collection of policies, indexed by kind. Rules run in the order given.
type Set struct {
	policies      []*Policy
	byType        [MutateExistingRule + 1]ruleIndex
	exceptions    map[*Rule][]*Exception
	managedFields bool
}

// ruleIndex finds the rules of one type that may select a kind.
type ruleIndex struct {
	byKind map[string][]*Rule
	// anyKind serves the kinds that no rule names, and all serves subresources.
	anyKind, all []*Rule
}

// NewSet indexes policies and attaches the exceptions to their rules.
func NewSet(policies []*Policy, exceptions []*Exception) *Set {
	s := &Set{policies: slices.Clone(policies), exceptions: map[*Rule][]*Exception{}}
	byPolicy := map[string][]*Exception{}
	for _, e := range exceptions {
		s.managedFields = s.managedFields || e.managedFields
		for key := range e.rules {
			byPolicy[key] = append(byPolicy[key], e)
		}
	}
	for _, p := range policies {
		s.managedFields = s.managedFields || p.managedFields
		for _, rule := range p.Rules {
			s.byType[rule.Type].add(rule)
			for _, e := range byPolicy[p.Key()] {
				if glob.MatchAny(e.rules[p.Key()], rule.Name) {
					s.exceptions[rule] = append(s.exceptions[rule], e.under(rule))
				}
			}
		}
	}
	return s
}

// Policies returns the policies in order.
func (s *Set) Policies() []*Policy { return s.policies }

// Only returns a Set that runs one of this Set's rules, under its exceptions.
func (s *Set) Only(rule *Rule) *Set {
	only := &Set{policies: []*Policy{rule.Policy}, exceptions: s.exceptions}
	only.byType[rule.Type].add(rule)
	return only
}

func (x *ruleIndex) add(rule *Rule) {
	x.all = append(x.all, rule)
	kinds, wild := map[string]bool{}, rule.match == nil
	if !wild {
		for _, filter := range rule.match.Filters {
			wild = wild || len(filter.Kinds) == 0
			for _, k := range filter.Kinds {
				kinds[k.Kind], wild = true, wild || glob.Has(k.Kind)
			}
		}
	}
	if wild {
		x.anyKind = append(x.anyKind, rule)
		for kind, rules := range x.byKind {
			x.byKind[kind] = append(rules, rule)
		}
		return
	}
	if x.byKind == nil {
		x.byKind = map[string][]*Rule{}
	}
	for kind := range kinds {
		if x.byKind[kind] == nil {
			x.byKind[kind] = slices.Clone(x.anyKind)
		}
		x.byKind[kind] = append(x.byKind[kind], rule)
	}
}

func (s *Set) candidates(ruleType RuleType, request *Request) []*Rule {
	x := &s.byType[ruleType]
	if request.SubResource != "" {
		return x.all
	}
	if rules, named := x.byKind[request.Kind.Kind]; named {
		return rules
	}
	return x.anyKind
}
