package verify

import (
	"time"

	"github.com/attestgate/attestgate/verify/registry"
)

// Query asks whether Authority vouches for an image.
type Query struct {
	// Image must have its Digest set; its Tag is ignored.
	Image       registry.Image
	Credentials registry.Credentials
	Authority   *Authority
	// PredicateType asks for attestations of exactly this type. Empty asks for a signature.
	PredicateType string
	// Fields, if set, names the top-level fields of a predicate that the caller reads, with commas between.
	// A large statement is kept without the others, so that many more fit the cache.
	Fields string
	// Repository is where the evidence is kept, if not beside the image.
	Repository string
	// OCI11 also reads signatures of cosign's older format that are stored as referrers.
	OCI11 bool
	// SigstoreBundle reads only bundles, and lets one of any predicate type count as a signature.
	SigstoreBundle bool
	// NoCache neither reuses nor keeps a result.
	NoCache bool
	// Recheck reuses a pass only for as long as a refusal would be. Ask again with it
	// before refusing an image over its Statements, so that a new attestation is seen.
	Recheck bool
}

// Reason says why an image was refused.
type Reason string

// The reasons for a refusal.
const (
	Unsigned           Reason = "unsigned"
	WrongSigner        Reason = "wrong signer"
	AttestationMissing Reason = "attestation missing"
)

// Result is a definite answer. It is shared between callers, who must not write to any part of it.
type Result struct {
	// Reason is empty for a pass.
	Reason Reason
	// Detail adds one short, stable phrase to Reason.
	Detail string
	// Signers names the distinct signers whose evidence verified, sorted: a key by
	// its hash however it was supplied, a keyless signer by subject and issuer.
	Signers []string
	// Statements holds the verified attestations of the type asked for, oldest
	// first, in an order that does not depend on the registry's.
	Statements []Statement
}

// Verified reports whether the result is a pass.
func (r *Result) Verified() bool { return r.Reason == "" }

// Statement is a verified in-toto statement.
type Statement struct {
	// ID is the hash of the signed statement, the same under every authority.
	ID            string
	PredicateType string
	// Predicate is decoded JSON: map[string]any, []any, string, float64, bool or nil.
	Predicate any
	// Signer is one of Result.Signers.
	Signer string
	// SignedAt is the earliest time proven by a log or a timestamp authority, or zero.
	SignedAt time.Time
}
