package verifytest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"time"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/sigstore/cosign/v2/pkg/oci/static"
	"github.com/sigstore/cosign/v2/pkg/types"
	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

const signatureType = types.SimpleSigningMediaType

// Format is how evidence is stored.
type Format int

// The storage formats.
const (
	Legacy Format = iota // cosign 2: .sig and .att tags
	Bundle               // cosign 3: Sigstore bundles as referrers
)

func (f Format) String() string { return [...]string{"legacy", "bundle"}[f] }

// Evidence is a signature or an attestation as a registry stores it. A test may tamper with it.
type Evidence struct {
	MediaType   string
	Layer       []byte
	Annotations map[string]string
}

// Signer signs with a key or with a certificate.
type Signer struct {
	key      *ecdsa.PrivateKey
	sigstore *Sigstore // nil if nothing is logged
	at       time.Time // zero for now

	subject, issuer string // empty for a bare key
	extensions      map[string]string
}

// NewKeySigner returns a signer with a new key and no transparency log.
func NewKeySigner() *Signer { return &Signer{key: newKey()} }

// PublicKey returns the signer's key as PEM.
func (s *Signer) PublicKey() string { return keyPEM(s.key) }

// Spec describes an authority that trusts this signer. That of a [Sigstore] needs its trusted root too.
func (s *Signer) Spec() verify.AuthoritySpec {
	if s.issuer != "" {
		return verify.AuthoritySpec{Keyless: &verify.Keyless{Subject: s.subject, Issuer: s.issuer}}
	}
	return verify.AuthoritySpec{Key: s.PublicKey(), IgnoreTlog: s.sigstore == nil}
}

// At returns the same signer, with its certificates, log entries and timestamps made at t.
func (s *Signer) At(t time.Time) *Signer {
	then := *s
	then.at = t
	return &then
}

// Signature signs an image. Annotations may be nil.
func (s *Signer) Signature(image registry.Image, format Format, annotations map[string]string) Evidence {
	if format == Bundle {
		return s.Statement(Bundle, verify.SignaturePredicateType, statement(image, annotations, verify.SignaturePredicateType, object{}))
	}
	claim := encode(object{"optional": annotations, "critical": object{
		"type": "cosign container image signature", "identity": object{"docker-reference": image.Name()}, "image": object{"docker-manifest-digest": image.Digest},
	}})
	sig, signing := sign(s.key, claim), s.begin()
	e := Evidence{signatureType, claim, map[string]string{static.SignatureAnnotationKey: base64.StdEncoding.EncodeToString(sig)}}
	signing.annotate(e, sig, "hashedrekord", object{
		"data": object{"hash": hashOf(claim)}, "signature": object{"content": sig, "publicKey": object{"content": signing.verifier}},
	})
	return e
}

// Attestation attests to an image, with the JSON encoding of predicate.
func (s *Signer) Attestation(image registry.Image, format Format, predicateType string, predicate any) Evidence {
	return s.Statement(format, predicateType, statement(image, nil, predicateType, predicate))
}

// Statement signs any bytes as an in-toto statement, and labels them with a predicate type.
func (s *Signer) Statement(format Format, label string, payload []byte) Evidence {
	sig, signing := sign(s.key, dsse.PAE(types.IntotoPayloadType, payload)), s.begin()
	envelope := object{"payloadType": types.IntotoPayloadType, "payload": payload, "signatures": []any{object{"sig": sig}}}
	entry := object{
		"envelopeHash": hashOf(encode(envelope)), "payloadHash": hashOf(payload),
		"signatures": []any{object{"signature": sig, "verifier": signing.verifier}},
	}
	if format == Legacy {
		e := Evidence{types.DssePayloadType, encode(envelope), map[string]string{static.SignatureAnnotationKey: "", "predicateType": label}}
		signing.annotate(e, e.Layer, "dsse", entry)
		return e
	}
	material := object{"publicKey": object{"hint": keyID(s.key)}}
	if signing.certificate != nil {
		material = object{"certificate": object{"rawBytes": signing.certificate.Raw}}
	}
	if s.sigstore != nil {
		material["tlogEntries"] = []any{s.sigstore.logForBundle(signing.at, entry)}
		material["timestampVerificationData"] = object{"rfc3161Timestamps": []any{object{"signedTimestamp": s.sigstore.timestamp(signing.at, sig)}}}
	}
	layer := encode(object{"mediaType": bundleType, "verificationMaterial": material, "dsseEnvelope": envelope})
	return Evidence{bundleType, layer, map[string]string{"dev.sigstore.bundle.content": "dsse-envelope", "dev.sigstore.bundle.predicateType": label}}
}

// signing is one act of signing.
type signing struct {
	sigstore    *Sigstore
	at          time.Time
	certificate *x509.Certificate
	verifier    []byte // the PEM that the log records
}

func (s *Signer) begin() signing {
	act := signing{sigstore: s.sigstore, at: cmp.Or(s.at, time.Now()), verifier: []byte(s.PublicKey())}
	if s.issuer != "" {
		act.certificate = s.sigstore.certify(s, act.at)
		act.verifier = []byte(certificatesPEM(act.certificate))
	}
	return act
}

// annotate adds the proofs that cosign's older formats keep in annotations.
func (s signing) annotate(e Evidence, stamped []byte, kind string, entry object) {
	if s.certificate != nil {
		e.Annotations[static.CertificateAnnotationKey] = string(s.verifier)
		e.Annotations[static.ChainAnnotationKey] = s.sigstore.CertificateChain()
	}
	if s.sigstore != nil {
		_, promised, promise := s.sigstore.log(s.at, kind, entry)
		e.Annotations[static.BundleAnnotationKey] = string(encode(object{"SignedEntryTimestamp": promise, "Payload": promised}))
		e.Annotations[static.RFC3161TimestampAnnotationKey] = string(encode(object{"SignedRFC3161Timestamp": s.sigstore.timestamp(s.at, stamped)}))
	}
}

func statement(image registry.Image, annotations map[string]string, predicateType string, predicate any) []byte {
	algorithm, digest, _ := strings.Cut(image.Digest, ":")
	subject := object{"name": image.Name(), "digest": object{algorithm: digest}}
	if annotations != nil {
		subject["annotations"] = annotations
	}
	return encode(object{"_type": "https://in-toto.io/Statement/v1", "subject": []any{subject}, "predicateType": predicateType, "predicate": predicate})
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func sum(content []byte) []byte {
	hash := sha256.Sum256(content)
	return hash[:]
}

func sign(key *ecdsa.PrivateKey, message []byte) []byte {
	return must(ecdsa.SignASN1(rand.Reader, key, sum(message)))
}

func hashOf(content []byte) object {
	return object{"algorithm": "sha256", "value": hex.EncodeToString(sum(content))}
}

func keyDER(key *ecdsa.PrivateKey) []byte { return must(x509.MarshalPKIXPublicKey(key.Public())) }
func keyID(key *ecdsa.PrivateKey) []byte  { return sum(keyDER(key)) }

func keyPEM(key *ecdsa.PrivateKey) string {
	return string(must(cryptoutils.MarshalPublicKeyToPEM(key.Public())))
}

func certificatesPEM(certs ...*x509.Certificate) string {
	return string(must(cryptoutils.MarshalCertificatesToPEM(certs)))
}

// LegacyTimestamp returns the annotation that timestamps a [Legacy] signature at another time.
func (s *Sigstore) LegacyTimestamp(at time.Time, e Evidence) string {
	sig := must(base64.StdEncoding.DecodeString(e.Annotations[static.SignatureAnnotationKey]))
	return string(encode(object{"SignedRFC3161Timestamp": s.timestamp(at, sig)}))
}
