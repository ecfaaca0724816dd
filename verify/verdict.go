package verify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

const (
	// refusalTTL is how soon a newly signed image is admitted.
	refusalTTL = 2 * time.Second
	// partialTTL is for a pass beside evidence that could not be read, and may hold more signers.
	partialTTL = 10 * time.Second
	// treeFactor is the memory that decoded JSON takes, per byte of its text.
	treeFactor = 5
	// largeStatementBytes is above provenance and below most SBOMs.
	largeStatementBytes = 64 << 10
)

// decide turns findings into a result, with its lifetime and its size.
func (v *Verifier) decide(ctx context.Context, q Query, g gathering) (entry cache.Entry[*Result], err error) {
	// A signature passes on one valid piece. Conditions have to see every statement.
	if g.err != nil && (q.PredicateType != "" || !slices.ContainsFunc(g.findings, (*Finding).Verified)) {
		return entry, g.err
	}
	result, now := &Result{}, v.opts.Now()
	entry = cache.Entry[*Result]{Value: result, TTL: v.opts.PassTTL, Size: 512}
	closest := NoMismatch
	for _, f := range g.findings {
		if f.Verified() && q.PredicateType != "" {
			text := withFields(f.Payload, q.Fields)
			statement, err := statementOf(f, text, q.PredicateType)
			if err != nil {
				return cache.Entry[*Result]{}, errors.New("the predicate of a verified attestation cannot be decoded")
			}
			result.Statements = append(result.Statements, statement)
			entry.Size += treeFactor * int64(len(text))
		}
		if closest = max(closest, f.Mismatch); !f.Verified() {
			continue
		}
		result.Signers = append(result.Signers, f.Signer)
		if !f.validUntil.IsZero() {
			entry.TTL = min(entry.TTL, f.validUntil.Sub(now))
		}
	}
	if len(result.Signers) == 0 {
		v.refuse(ctx, q, result, closest)
		entry.TTL = refusalTTL - now.Sub(g.listed)
		return entry, nil
	}
	slices.Sort(result.Signers)
	result.Signers = slices.Compact(result.Signers)
	result.Statements = inOrder(result.Statements)
	if g.err != nil {
		entry.TTL = min(entry.TTL, partialTTL)
	}
	entry.RefreshAfter = entry.TTL * 4 / 5
	return entry, nil
}

// withFields cuts a large statement down to some fields of its predicate.
func withFields(statement []byte, fields string) []byte {
	var body struct {
		Predicate map[string]jsontext.Value `json:"predicate"`
	}
	if fields == "" || len(statement) < largeStatementBytes || json.Unmarshal(statement, &body, lenient) != nil || body.Predicate == nil {
		return statement
	}
	wanted := strings.Split(fields, ",")
	maps.DeleteFunc(body.Predicate, func(name string, _ jsontext.Value) bool { return !slices.Contains(wanted, name) })
	text, _ := json.Marshal(body, lenient) // it was just read, and no text at all fails in statementOf
	return text
}

func statementOf(f *Finding, text []byte, predicateType string) (Statement, error) {
	var body struct {
		Predicate any `json:"predicate"`
	}
	err := json.Unmarshal(text, &body, lenient)
	return Statement{fmt.Sprintf("sha256:%x", sha256.Sum256(f.Payload)), predicateType, body.Predicate, f.Signer, f.SignedAt}, err
}

// inOrder sorts statements by time. Of a signer's copies of one statement it keeps the
// earliest, so that timestamping an old statement again does not make it the newest.
func inOrder(statements []Statement) []Statement {
	slices.SortFunc(statements, func(a, b Statement) int {
		return cmp.Or(a.SignedAt.Compare(b.SignedAt), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Signer, b.Signer))
	})
	seen := map[[2]string]bool{}
	return slices.DeleteFunc(statements, func(s Statement) bool {
		key := [2]string{s.ID, s.Signer}
		defer func() { seen[key] = true }()
		return seen[key]
	})
}

// refuse words a refusal after the evidence that came closest to passing.
func (v *Verifier) refuse(ctx context.Context, q Query, result *Result, closest Mismatch) {
	absent, noun := Unsigned, "signature"
	if q.PredicateType != "" {
		absent, noun = AttestationMissing, fmt.Sprintf("attestation of type %.200s", q.PredicateType)
	}
	result.Reason, result.Detail = WrongSigner, fmt.Sprintf("the %s %s", noun, closest)
	if closest > OtherImage {
		return
	}
	if result.Reason = absent; closest <= OtherType {
		result.Detail = "no " + noun + " was found"
	}
	// This only adds to the wording, so it is not waited for long, and its failure changes nothing.
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	described, err := v.registry.Describe(ctx, q.Image, q.Credentials, false)
	if errors.Is(err, registry.ErrNotFound) {
		result.Detail += "; the registry has no such image"
	} else if described.IsIndex() {
		result.Detail += "; the reference is an index, and the evidence must be for the index itself"
	}
}
