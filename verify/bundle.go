package verify

import (
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/sigstore/cosign/v2/pkg/types"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protodsse "github.com/sigstore/protobuf-specs/gen/pb-go/dsse"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	sigstore "github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/signature"
	"google.golang.org/protobuf/encoding/protojson"
)

// SignaturePredicateType is the type of the statement that is a signature in a bundle.
const SignaturePredicateType = types.CosignSignPredicateType

// bundleProof is the log entries of a Sigstore bundle.
type bundleProof struct{ *protobundle.Bundle }

// readBundle takes a bundle apart itself, so that the envelope, which may be a large
// SBOM, is decoded once and the rest only within a limit.
func (e *evidence) readBundle(raw []byte, digest string) error {
	var parts struct {
		MediaType string         `json:"mediaType"`
		Material  jsontext.Value `json:"verificationMaterial"`
		Envelope  jsontext.Value `json:"dsseEnvelope"`
	}
	if err := json.Unmarshal(raw, &parts); err != nil {
		return err
	}
	if err := e.readEnvelope(parts.Envelope, digest); err != nil {
		return err
	}
	if len(e.signatures) != 1 {
		return errors.New("a bundle has exactly one signature")
	}
	if len(parts.Material) > maxPartBytes {
		return &limitError{maxPartBytes, "bytes of certificates and proofs"}
	}
	material := &protobundle.VerificationMaterial{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(parts.Material, material); err != nil {
		return err
	}
	if e.PredicateType == SignaturePredicateType {
		e.PredicateType = ""
	}
	e.stamped = e.signatures[0]
	for _, stamp := range material.GetTimestampVerificationData().GetRfc3161Timestamps() {
		e.timestamps = append(e.timestamps, stamp.GetSignedTimestamp())
	}
	if max(len(material.GetTlogEntries()), len(e.timestamps)) > maxProofs {
		return &limitError{maxProofs, "log entries or timestamps"}
	}
	for _, entry := range material.GetTlogEntries() {
		if entry.GetIntegratedTime() != 0 {
			e.SignedAt = time.Unix(entry.GetIntegratedTime(), 0)
		}
	}
	e.log = bundleProof{&protobundle.Bundle{
		MediaType: parts.MediaType, VerificationMaterial: material,
		Content: &protobundle.Bundle_DsseEnvelope{DsseEnvelope: &protodsse.Envelope{
			PayloadType: types.IntotoPayloadType, Payload: e.Payload, Signatures: []*protodsse.Signature{{Sig: e.signatures[0]}},
		}},
	}}

	encoded := material.GetX509CertificateChain().GetCertificates()
	if leaf := material.GetCertificate(); leaf != nil {
		encoded = append(encoded, leaf)
	}
	var certs []*x509.Certificate
	for _, der := range encoded {
		cert, err := parseCertificate(der.GetRawBytes())
		if err != nil {
			return err
		}
		certs = append(certs, cert)
	}
	return e.setCertificates(certs)
}

func (p bundleProof) verify(trusted material, signer signature.Verifier) (times []time.Time, mismatch Mismatch) {
	entries := p.GetVerificationMaterial().GetTlogEntries()
	if len(entries) == 0 {
		return nil, NoLogEntry
	}
	// A panic over an entry with parts missing leaves this in place.
	mismatch = BadLogEntry
	defer func() { _ = recover() }()
	parsed, err := bundle.NewBundle(p.Bundle)
	if err != nil {
		if slices.ContainsFunc(entries, isRekorV2DSSE) {
			return nil, UnsupportedLogEntry
		}
		return nil, BadLogEntry
	}
	trusted.key = signer
	proven, err := sigstore.VerifyTlogEntry(parsed, trusted, 1, true)
	if err != nil {
		return nil, BadLogEntry
	}
	for _, stamp := range proven {
		times = append(times, stamp.Time)
	}
	return times, NoMismatch
}

// isRekorV2DSSE knows what cosign 3.0 wrote to Rekor v2, and later libraries cannot read.
func isRekorV2DSSE(entry *protorekor.TransparencyLogEntry) bool {
	return entry.GetKindVersion().GetKind() == "dsse" && entry.GetKindVersion().GetVersion() == "0.0.2"
}
