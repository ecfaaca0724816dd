package verify

import (
	"crypto/x509"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/sigstore/cosign/v2/pkg/types"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protodsse "github.com/sigstore/protobuf-specs/gen/pb-go/dsse"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	sigstore "github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"
	"google.golang.org/protobuf/encoding/protojson"
)

// SignaturePredicateType is the type of the statement that is a signature in a bundle.
const SignaturePredicateType = types.CosignSignPredicateType

// bundleProof is the log entries of a Sigstore bundle.
type bundleProof struct {
	*evidence
	mediaType string
	material  *protobundle.VerificationMaterial
}

// readBundle takes a bundle apart itself, so that the envelope, which may be a large
// SBOM, is decoded once and the rest only within a limit.
func (e *evidence) readBundle(raw []byte) error {
	var parts struct {
		MediaType string         `json:"mediaType"`
		Material  jsontext.Value `json:"verificationMaterial"`
		Envelope  envelope       `json:"dsseEnvelope"`
	}
	if err := json.Unmarshal(raw, &parts); err != nil {
		return err
	}
	if err := e.readEnvelope(parts.Envelope); err != nil {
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
	e.log = bundleProof{e, parts.MediaType, material}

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
	entries := p.material.GetTlogEntries()
	if len(entries) == 0 {
		return nil, NoLogEntry
	}
	// A panic over an entry with parts missing leaves this in place.
	mismatch = BadLogEntry
	defer func() { _ = recover() }()
	parsed, err := bundle.NewBundle(p.asLogged(signer))
	if err != nil {
		// cosign 3.0 wrote this kind, and later libraries cannot read it.
		if slices.ContainsFunc(entries, isRekorV2("dsse")) {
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

// asLogged puts the bundle together again for sigstore-go. Rekor v2 logs only the hash of
// what was signed, which the library would make from four copies of the statement.
func (p bundleProof) asLogged(signer signature.Verifier) *protobundle.Bundle {
	b := &protobundle.Bundle{MediaType: p.mediaType, VerificationMaterial: p.material}
	if entries := p.material.GetTlogEntries(); len(entries) == 1 && isRekorV2("hashedrekord")(entries[0]) {
		key, _ := signer.PublicKey()
		if details, err := signature.GetDefaultAlgorithmDetails(key, options.WithED25519ph()); err == nil {
			hash := details.GetHashType().New()
			_, _ = io.Copy(hash, p.signed())
			b.Content = &protobundle.Bundle_MessageSignature{MessageSignature: &protocommon.MessageSignature{
				MessageDigest: &protocommon.HashOutput{Digest: hash.Sum(nil)}, Signature: p.signatures[0],
			}}
			return b
		}
	}
	b.Content = &protobundle.Bundle_DsseEnvelope{DsseEnvelope: &protodsse.Envelope{
		PayloadType: types.IntotoPayloadType, Payload: p.Payload, Signatures: []*protodsse.Signature{{Sig: p.signatures[0]}},
	}}
	return b
}

func isRekorV2(kind string) func(*protorekor.TransparencyLogEntry) bool {
	return func(entry *protorekor.TransparencyLogEntry) bool {
		return entry.GetKindVersion().GetKind() == kind && entry.GetKindVersion().GetVersion() == "0.0.2"
	}
}

// envelopeOf copies the envelope out of a bundle that has been read.
func envelopeOf(raw []byte) []byte {
	var parts struct {
		Envelope jsontext.Value `json:"dsseEnvelope"`
	}
	_ = json.Unmarshal(raw, &parts)
	return parts.Envelope
}
