package verify

import (
	"crypto/x509"
	"time"
)

// Format says how a piece of evidence is stored.
type Format string

// The formats.
const (
	SignatureTag      Format = "signature tag"
	AttestationTag    Format = "attestation tag"
	SignatureReferrer Format = "signature referrer"
	Bundle            Format = "bundle"
)

// Finding is one signature or attestation, and what became of it. Unless it is
// Verified, its fields are claims that anyone with access to the registry could have made.
type Finding struct {
	Format Format
	// Digest is that of the layer that holds it.
	Digest string
	// ID tells it from the other findings, with which it may share a layer.
	ID string
	// PredicateType is empty for a signature.
	PredicateType string
	// Payload is what was signed: cosign's claim about an image, or an in-toto statement.
	Payload []byte
	// Envelope is the DSSE envelope of a statement, as JSON.
	Envelope    []byte
	Annotations map[string]any

	// Certificate, Subject and Issuer are unset for a bare key.
	Certificate     *x509.Certificate
	Subject, Issuer string
	// LogEntry and Timestamp are the JSON that cosign's older formats keep beside a signature.
	LogEntry, Timestamp []byte
	// SignedAt is proven once the finding is verified. It may be zero.
	SignedAt time.Time

	// Signer is set once the finding is verified; see [Result].
	Signer string
	// Mismatch is the first check that failed.
	Mismatch Mismatch
	// Err says why it could not be fetched or judged.
	Err error

	// validUntil is set if it verified only because its certificate is still valid.
	validUntil time.Time
	// statement is set for a verified attestation, and predicate is its text until it is decoded.
	statement Statement
	predicate []byte
}

// Verified reports whether the authority vouches for the finding.
func (f *Finding) Verified() bool { return f.Signer != "" }

// Mismatch is a check that a piece of evidence failed. A later one came closer to passing.
type Mismatch int

// The mismatches, in the order of the checks.
const (
	NoMismatch Mismatch = iota
	OtherType
	Unreadable
	OtherImage
	NoCertificate
	OtherKey
	OtherSubject
	OtherIssuer
	OtherExtension
	BadSignature
	NoLogEntry
	UnsupportedLogEntry
	BadLogEntry
	NoTimestamp
	UntrustedCertificate
	ExpiredCertificate
	NoSCT
	OtherAnnotations
)

var mismatchTexts = [...]string{
	OtherType:            "is of another type",
	Unreadable:           "cannot be parsed",
	OtherImage:           "is for another image",
	NoCertificate:        "has no certificate",
	OtherKey:             "was not made with the trusted key",
	OtherSubject:         "has a certificate for another subject",
	OtherIssuer:          "has a certificate from another issuer",
	OtherExtension:       "has a certificate without the required extensions",
	BadSignature:         "does not match its certificate",
	NoLogEntry:           "has no transparency log entry",
	UnsupportedLogEntry:  "has a Rekor v2 entry of the dsse kind, which is not supported",
	BadLogEntry:          "has a transparency log entry that does not verify",
	NoTimestamp:          "has no timestamp that verifies",
	UntrustedCertificate: "has a certificate that no trusted authority issued",
	ExpiredCertificate:   "has a certificate chain that is not proven to have been valid at signing",
	NoSCT:                "has a certificate that is not proven to be in a certificate log",
	OtherAnnotations:     "lacks the required annotations",
}

// String completes a sentence that starts with "the signature".
func (m Mismatch) String() string { return mismatchTexts[m] }
