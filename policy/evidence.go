package policy

import (
	"fmt"
	"slices"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

// judge holds a digest to everything the entry asks for. It goes on after an error, which a later refusal outranks.
func (c *imageCheck) judge(image registry.Image) (worst finding) {
	s := c.scope.define([]*contextEntry{{path: []string{"image"}, computed: true, load: func(*scope) (any, error) { return c.ref.variable(image), nil }}})
	c.prefetch(s, image)
	if c.entry.signatures != nil {
		if worst = c.meet(s, image, c.entry.signatures).finding; worst.gravity() == 2 {
			return worst
		}
	}
	statements := make([][]verify.Statement, len(c.entry.attestations))
	for i, a := range c.entry.attestations {
		vouched := c.meet(s, image, a.demand)
		// An attestor that could not be asked may have signed a statement that fails.
		f := vouched.finding.or(vouched.doubt)
		if vouched.finding.reason == "" {
			var stale finding
			statements[i], stale = c.entry.evidence.relevant(vouched.statements, s.Now())
			f = f.or(stale).or(a.judge(s, statements[i]))
		}
		if worst = worst.or(f); worst.gravity() == 2 {
			return worst
		}
	}
	if worst.reason == "" && c.entry.deny != nil {
		return c.entry.judgeTogether(s, statements)
	}
	return worst
}

// prefetch starts to fetch all that the entry will ask about, unless that is cached.
func (c *imageCheck) prefetch(s *scope, image registry.Image) {
	if !c.mayWait || c.batch.engine.Verifier == nil {
		return
	}
	verifier := c.batch.engine.Verifier
	var visit func(*demand, *attestorSet)
	visit = func(d *demand, set *attestorSet) {
		for _, a := range set.entries {
			if a.nested != nil {
				visit(d, a.nested)
				continue
			}
			authorities, _ := a.current(s) // meet reports the error
			for _, authority := range authorities {
				query := c.query(image, d, a)
				if query.Authority = authority; verifier.Cached(query) == nil {
					verifier.Prefetch(c.batch.ctx, query)
				}
			}
		}
	}
	demands := []late[*demand]{c.entry.signatures}
	for _, a := range c.entry.attestations {
		demands = append(demands, a.demand)
	}
	for _, wanted := range demands {
		if wanted == nil {
			continue
		}
		if d, err := wanted(s); err == nil {
			for _, set := range d.sets {
				visit(d, set)
			}
		}
	}
}

// vouching is what some attestors say about an image.
type vouching struct {
	finding finding
	// doubt is an error from an attestor that was not needed to reach a count.
	doubt      finding
	signers    []string
	statements []verify.Statement
}

func (v *vouching) absorb(other vouching) {
	v.doubt, v.signers = v.doubt.or(other.doubt), append(v.signers, other.signers...)
	for _, statement := range other.statements {
		if !slices.ContainsFunc(v.statements, func(known verify.Statement) bool { return known.ID == statement.ID }) {
			v.statements = append(v.statements, statement)
		}
	}
}

func (c *imageCheck) meet(s *scope, image registry.Image, wanted late[*demand]) (all vouching) {
	d, err := wanted(s)
	if err != nil {
		return vouching{finding: couldNotCheck(err)}
	}
	for _, set := range d.sets {
		v := c.meetSet(s, image, d, set)
		all.finding = all.finding.or(v.finding)
		all.absorb(v)
	}
	return all
}

func (c *imageCheck) meetSet(s *scope, image registry.Image, d *demand, set *attestorSet) (all vouching) {
	var offers [][]string // the signers that each passing entry offers towards a count
	var refusal, failure finding
	unknown := 0
	for _, a := range set.entries {
		for _, v := range c.askAttestor(s, image, d, a) {
			switch v.finding.gravity() {
			case 0:
				offers = append(offers, v.signers)
				all.absorb(v)
			case 1:
				failure, unknown = failure.or(v.finding), unknown+1
			default:
				refusal = refusal.or(v.finding)
			}
		}
	}
	if set.count == 0 {
		all.finding = refusal.or(failure)
		return all
	}
	switch found := distinctSigners(offers); {
	case found >= set.count:
		all.doubt = all.doubt.or(failure)
	case found+unknown >= set.count:
		all.finding = failure
	case found == 0 && refusal.reason != "":
		all.finding = refusal
	default:
		all.finding = finding{WrongSigner, fmt.Sprintf("%d of the %d distinct signers needed", found, set.count)}
	}
	return all
}

// askAttestor returns one answer for each of an entry's keys.
func (c *imageCheck) askAttestor(s *scope, image registry.Image, d *demand, a *attestor) []vouching {
	if a.nested != nil {
		return []vouching{c.meetSet(s, image, d, a.nested)}
	}
	authorities, err := a.current(s)
	if err != nil {
		return []vouching{{finding: couldNotCheck(err)}}
	}
	answers := make([]vouching, len(authorities))
	query := c.query(image, d, a)
	for i := range authorities {
		query.Authority = authorities[i]
		if result, err := c.ask(query); err != nil {
			answers[i].finding = couldNotCheck(err)
		} else if result.Verified() {
			answers[i].signers, answers[i].statements = result.Signers, result.Statements
		} else {
			answers[i].finding = finding{Reason(result.Reason), result.Detail}
		}
	}
	return answers
}

// distinctSigners returns how many entries can each be given a signer of their own, by augmenting paths.
func distinctSigners(offers [][]string) (count int) {
	holder := map[string]int{}
	var assign func(entry int, tried map[string]bool) bool
	assign = func(entry int, tried map[string]bool) bool {
		for _, signer := range offers[entry] {
			if tried[signer] {
				continue
			}
			tried[signer] = true
			if other, taken := holder[signer]; !taken || assign(other, tried) {
				holder[signer] = entry
				return true
			}
		}
		return false
	}
	for entry := range offers {
		if assign(entry, map[string]bool{}) {
			count++
		}
	}
	return count
}
