package verify

import (
	"context"
	"encoding/base64"
	stdjson "encoding/json"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/sigstore/cosign/v2/pkg/cosign"
	cosignbundle "github.com/sigstore/cosign/v2/pkg/cosign/bundle"
	"github.com/sigstore/cosign/v2/pkg/oci/static"
	rekor "github.com/sigstore/rekor/pkg/generated/client"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/payload"
)

// maxSearchBytes bounds what is looked up in a log, and the log's reply, which may repeat it.
const maxSearchBytes = 4 << 20

// legacyProof is the Rekor promise in an annotation of cosign's older formats.
type legacyProof struct {
	layer []byte
	// signature is base64, and empty for an attestation, whose entry covers the whole layer.
	signature   string
	certificate []byte // PEM
	entry       *cosignbundle.RekorBundle
	unreadable  bool
}

// readLegacy reads a layer of a .sig or .att manifest, whose proofs are in its annotations.
func (e *evidence) readLegacy(layer []byte, annotations map[string]string) error {
	proof := &legacyProof{layer: layer}
	e.log = proof
	if e.Format == AttestationTag {
		var env envelope
		if err := json.Unmarshal(layer, &env); err != nil {
			return err
		}
		if err := e.readEnvelope(env); err != nil {
			return err
		}
		e.Envelope, e.stamped = layer, layer
	} else {
		var claim payload.SimpleContainerImage
		if err := stdjson.Unmarshal(layer, &claim); err != nil {
			return err
		}
		proof.signature = annotations[static.SignatureAnnotationKey]
		sig, err := base64.StdEncoding.DecodeString(proof.signature)
		if err != nil {
			return err
		}
		e.Payload, e.Annotations, e.namesImage = layer, claim.Optional, claim.Critical.Image.DockerManifestDigest == e.digest
		e.signatures, e.stamped = [][]byte{sig}, sig
	}

	if text := annotations[static.BundleAnnotationKey]; text != "" {
		e.LogEntry = []byte(text)
		if err := checkDensity(e.LogEntry); err != nil {
			return err
		}
		if proof.unreadable = stdjson.Unmarshal(e.LogEntry, &proof.entry) != nil; proof.entry != nil {
			e.SignedAt = time.Unix(proof.entry.Payload.IntegratedTime, 0)
		}
	}
	var stamp cosignbundle.RFC3161Timestamp
	if text := []byte(annotations[static.RFC3161TimestampAnnotationKey]); stdjson.Unmarshal(text, &stamp) == nil {
		e.Timestamp, e.timestamps = text, [][]byte{stamp.SignedRFC3161Timestamp}
	}
	leaf := annotations[static.CertificateAnnotationKey]
	if leaf == "" {
		return nil
	}
	chain := leaf + annotations[static.ChainAnnotationKey]
	if len(chain) > maxPartBytes {
		return &limitError{maxPartBytes, "bytes of certificates"}
	}
	certs, err := ParseCertificates(chain)
	if err != nil {
		return err
	}
	proof.certificate, _ = cryptoutils.MarshalCertificateToPEM(certs[0])
	return e.setCertificates(certs)
}

func (p *legacyProof) verify(trusted material, signer signature.Verifier) (times []time.Time, mismatch Mismatch) {
	if p.entry == nil && !p.unreadable {
		return nil, NoLogEntry
	}
	// cosign panics on an entry whose body is not what it expects.
	mismatch = BadLogEntry
	defer func() { _ = recover() }()
	opts := []static.Option{static.WithBundle(p.entry)}
	if p.certificate != nil {
		opts = append(opts, static.WithCertChain(p.certificate, nil))
	}
	sig, err := static.NewSignature(p.layer, p.signature, opts...)
	if err != nil || p.unreadable {
		return nil, BadLogEntry
	}
	if ok, err := cosign.VerifyBundle(sig, &cosign.CheckOpts{SigVerifier: signer, TrustedMaterial: trusted}); !ok || err != nil {
		return nil, BadLogEntry
	}
	return []time.Time{time.Unix(p.entry.Payload.IntegratedTime, 0)}, NoMismatch
}

// lookUp asks a log for the entries of a signature that carries none, and keeps the
// earliest that verifies. What it returns is trusted no more than an annotation.
func (p *legacyProof) lookUp(ctx context.Context, transport http.RoundTripper, log *url.URL, trusted material, signer signature.Verifier) error {
	// The search sends the whole layer, and cosign copies it many times over.
	if len(p.layer) > maxSearchBytes {
		return &limitError{maxSearchBytes, "bytes, and no log entry with it"}
	}
	key := p.certificate
	if key == nil {
		public, _ := signer.PublicKey()
		key, _ = cryptoutils.MarshalPublicKeyToPEM(public)
	}
	api := openapi.NewWithClient(log.Host, log.Path, []string{log.Scheme}, &http.Client{Transport: boundedTransport{transport}})
	entries, err := cosign.FindTlogEntry(ctx, rekor.New(api, nil), p.signature, p.layer, key)
	// cosign has no error value for an empty answer.
	if err != nil && !strings.Contains(err.Error(), "signature not found in transparency log") {
		return unavailable("transparency log "+log.Host, "did not answer the search", err)
	}
	for _, entry := range entries[:min(len(entries), maxProofs)] {
		if entry.IntegratedTime == nil || entry.LogIndex == nil || entry.LogID == nil {
			continue
		}
		candidate := *p
		candidate.entry = cosignbundle.EntryToBundle(&entry)
		if _, mismatch := candidate.verify(trusted, signer); mismatch == NoMismatch && (p.entry == nil || *entry.IntegratedTime < p.entry.Payload.IntegratedTime) {
			p.entry = candidate.entry
		}
	}
	return nil
}

// boundedTransport cuts off a log's reply.
type boundedTransport struct{ http.RoundTripper }

func (t boundedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxSearchBytes)
	}
	return resp, err
}
