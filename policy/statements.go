package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify"
)

// claimedTimes are where the common predicates say when they were made:
// vulnerability scans, SLSA v1 and v0.2, cosign's own, CycloneDX, SPDX and OpenVEX.
var claimedTimes = [][]string{
	{"metadata", "scanFinishedOn"}, {"runDetails", "metadata", "finishedOn"}, {"metadata", "buildFinishedOn"},
	{"Timestamp"}, {"metadata", "timestamp"}, {"creationInfo", "created"}, {"timestamp"},
}

// madeAt is the earlier of the proven and the claimed time, or zero if there is
// neither. Anyone can log an old statement again, so the proven time alone would make it new.
func madeAt(statement verify.Statement) time.Time {
	made := statement.SignedAt
	for _, path := range claimedTimes {
		if claimed, err := time.Parse(time.RFC3339, tree.String(statement.Predicate, path...)); err == nil && !claimed.IsZero() {
			if made.IsZero() || claimed.Before(made) {
				made = claimed
			}
			break
		}
	}
	return made
}

// predicateFields returns the top-level fields of a predicate that an entry reads, or "" if there is no telling.
func (c *compiler) predicateFields(e *imageEntry) string {
	if len(c.errs) > 0 {
		return ""
	}
	var fields []string
	for _, path := range claimedTimes {
		fields = append(fields, path[0])
	}
	known, byName := true, false
	note := func(read *template.Expression) {
		// Inner variables can name any field, and so can the text of a context entry.
		known = known && !strings.Contains(read.String(), "{{")
		for _, path := range read.Paths() {
			named := byName && slices.ContainsFunc(e.attestations, func(a attestation) bool { return a.name == path[0] })
			if named && len(path) > 1 {
				path = path[1:]
			} else if named || path[0] != "image" && slices.Contains(c.variables.defined, path[0]) {
				known = false
			}
			fields, known = append(fields, path[0]), known && !strings.Contains(path[0], ",")
		}
	}
	for _, a := range e.attestations {
		for _, conditions := range a.conditions {
			conditions.Visit(note)
		}
	}
	// Deny conditions reach a predicate through its attestation's name.
	if byName = e.deny != nil; byName {
		e.deny.Visit(note)
		e.denyMessage.Visit(note)
	}
	if !known {
		return ""
	}
	slices.Sort(fields)
	return strings.Join(slices.Compact(fields), ",")
}

// relevant returns the statements that conditions must hold for, and a finding if the newest is too old.
func (r evidenceRules) relevant(statements []verify.Statement, now time.Time) ([]verify.Statement, finding) {
	if !r.newest && r.maxAge == 0 {
		return statements, finding{}
	}
	var newest time.Time
	for _, statement := range statements {
		if made := madeAt(statement); made.After(newest) {
			newest = made
		}
	}
	if r.maxAge > 0 && newest.IsZero() {
		return nil, finding{ConditionFailed, "no attestation says when it was made, and " + maxAgeAnnotation + " needs that"}
	}
	if r.maxAge > 0 && now.Sub(newest) > r.maxAge {
		return nil, finding{ConditionFailed, fmt.Sprintf("the newest attestation, of %s, is older than %s", newest.UTC().Format(time.RFC3339), r.maxAge)}
	}
	// One with no time, or with the same, might be the newest.
	return slices.DeleteFunc(slices.Clone(statements), func(statement verify.Statement) bool {
		made := madeAt(statement)
		return r.newest && !made.IsZero() && made.Before(newest)
	}), finding{}
}

// judge holds every statement to the attestation's conditions.
func (a attestation) judge(s *scope, statements []verify.Statement) (worst finding) {
	for _, statement := range statements {
		inner := s.link()
		inner.predicate = tree.Map(statement.Predicate)
		for _, conditions := range a.conditions {
			worst = worst.or(expect(inner, conditions, true))
		}
	}
	return worst
}

// judgeTogether tries the entry's deny conditions on each combination of its named attestations.
func (e *imageEntry) judgeTogether(s *scope, statements [][]verify.Statement) (worst finding) {
	if len(statements) == 0 {
		if worst = expect(s, e.deny, false); worst.reason == ConditionFailed {
			worst.detail = joinMessages(e.denyMessage.Lenient(s), worst.detail)
		}
		return worst
	}
	name, choices := e.attestations[len(e.attestations)-len(statements)].name, statements[0]
	if name == "" {
		return e.judgeTogether(s, statements[1:])
	}
	for _, statement := range choices {
		if err := s.step(); err != nil {
			return worst.or(couldNotCheck(err))
		}
		worst = worst.or(e.judgeTogether(s.bind(name, statement.Predicate), statements[1:]))
	}
	return worst
}

func expect(s *scope, conditions *cond.Conditions, holds bool) finding {
	result, err := conditions.Eval(s)
	switch {
	case expr.IsNotFound(err):
		// A statement that lacks the field has definitely not met the condition.
		return finding{ConditionFailed, err.Error()}
	case err != nil:
		return couldNotCheck(err)
	case result.Holds != holds:
		return finding{ConditionFailed, joinMessages(result.Message(s), result.Explain(s))}
	}
	return finding{}
}
