package policy

// Only returns a Set that runs one of this Set's rules, under its exceptions.
func (s *Set) Only(rule *Rule) *Set {
	only := &Set{policies: []*Policy{rule.Policy}, exceptions: s.exceptions}
	only.byType[rule.Type].add(rule)
	return only
}

// AppliesOne is applyRules: One. Whoever runs rules one at a time must stop after the first that applies.
func (p *Policy) AppliesOne() bool { return p.applyOne }
