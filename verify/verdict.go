package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

const (
	// refusalTTL is how soon a newly signed image is admitted.
	refusalTTL = 2 * time.Second
	// partialTTL is for a pass beside evidence that could not be read, and may hold more signers.
	partialTTL = 10 * time.Second
)

// answer gathers the evidence and turns it into a result, with its lifetime and its size.
func (s *search) answer(ctx context.Context) (entry cache.Entry[*Result], findings []*Finding, err error) {
	findings, err = s.gather(ctx)
	// A signature passes on one valid piece. Conditions have to see every statement.
	if err != nil && (s.PredicateType != "" || !slices.ContainsFunc(findings, (*Finding).Verified)) {
		return entry, findings, err
	}
	result, now := &Result{}, s.v.opts.Now()
	entry = cache.Entry[*Result]{Value: result, TTL: s.v.opts.PassTTL, Size: 512 + s.decoded.Load()}
	closest := NoMismatch
	for _, f := range findings {
		if closest = max(closest, f.Mismatch); !f.Verified() {
			continue
		}
		if s.PredicateType != "" {
			result.Statements = append(result.Statements, f.statement)
		}
		result.Signers = append(result.Signers, f.Signer)
		if !f.validUntil.IsZero() {
			entry.TTL = min(entry.TTL, f.validUntil.Sub(now))
		}
	}
	if len(result.Signers) == 0 {
		s.refuse(ctx, result, closest)
		entry.TTL = refusalTTL - now.Sub(slices.MinFunc(s.listedAt, time.Time.Compare))
		return entry, findings, nil
	}
	slices.Sort(result.Signers)
	result.Signers = slices.Compact(result.Signers)
	result.Statements = inOrder(result.Statements)
	if err != nil {
		entry.TTL = min(entry.TTL, partialTTL)
	}
	entry.RefreshAfter = entry.TTL * 4 / 5
	return entry, findings, nil
}

// refuse words a refusal after the evidence that came closest to passing.
func (s *search) refuse(ctx context.Context, result *Result, closest Mismatch) {
	absent, noun := Unsigned, "signature"
	if s.PredicateType != "" {
		absent, noun = AttestationMissing, fmt.Sprintf("attestation of type %.200s", s.PredicateType)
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
	described, err := s.v.registry.Describe(ctx, s.Image, s.Credentials, false)
	if errors.Is(err, registry.ErrNotFound) {
		result.Detail += "; the registry has no such image"
	} else if described.IsIndex() {
		result.Detail += "; the reference is an index, and the evidence must be for the index itself"
	}
}
