package verify

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/sigstore/cosign/v2/pkg/types"
	"github.com/sigstore/sigstore/pkg/signature"
)

const (
	// maxPartBytes bounds each part of a piece of evidence other than its predicate, so
	// that nothing large is decoded before its signature has verified.
	maxPartBytes = 1 << 20
	// maxProofs bounds each of the signatures, log entries, timestamps and chain
	// certificates of one piece. It and maxSubjects are also sigstore-go's limits.
	maxProofs   = 32
	maxSubjects = 1024
)

// lenient reads what encoding/json reads, since tools that write SBOMs rely on that.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// limitError is evidence past a limit, which is an error where garbled evidence is only a mismatch.
type limitError struct {
	limit int
	unit  string
}

func (e *limitError) Error() string {
	return fmt.Sprintf("a signature or attestation has more than %d %s", e.limit, e.unit)
}

// evidence is a parsed signature or attestation of any format. Nothing in it is trusted yet.
type evidence struct {
	*Finding
	// namesImage is whether the signed content names the digest being verified.
	namesImage    bool
	signed        []byte
	signatures    [][]byte
	intermediates []*x509.Certificate
	// timestamps are RFC 3161 responses that should cover stamped.
	timestamps [][]byte
	stamped    []byte
	log        logProof
}

// logProof is a format's way of showing that a signature is in a transparency log.
type logProof interface {
	// verify returns the times that the log proves, of which there may be none.
	verify(trusted material, signer signature.Verifier) ([]time.Time, Mismatch)
}

// envelope is a DSSE envelope, with its signatures left undecoded until their size is known.
type envelope struct {
	PayloadType string         `json:"payloadType"`
	Payload     []byte         `json:"payload"`
	Signatures  jsontext.Value `json:"signatures"`
}

// readEnvelope fills in the evidence from a DSSE envelope around an in-toto statement.
func (e *evidence) readEnvelope(raw []byte, digest string) error {
	var env envelope
	if err := json.Unmarshal(raw, &env); err != nil {
		return err
	}
	if env.PayloadType != types.IntotoPayloadType {
		return errors.New("not an in-toto statement")
	}
	var statement struct {
		PredicateType string         `json:"predicateType"`
		Subject       jsontext.Value `json:"subject"`
	}
	if err := json.Unmarshal(env.Payload, &statement, lenient); err != nil {
		return err
	}
	if statement.PredicateType == "" {
		return errors.New("no predicate type")
	}
	var signatures []struct {
		Sig string `json:"sig"`
	}
	var subjects []struct {
		Digest      map[string]string `json:"digest"`
		Annotations map[string]any    `json:"annotations"`
	}
	if err := errors.Join(
		decodeList(env.Signatures, &signatures, maxProofs, "signatures"),
		decodeList(statement.Subject, &subjects, maxSubjects, "subjects"),
	); err != nil {
		return err
	}
	for _, s := range signatures {
		if sig, err := base64.StdEncoding.DecodeString(s.Sig); err == nil {
			e.signatures = append(e.signatures, sig)
		}
	}
	for _, subject := range subjects {
		for algorithm, hex := range subject.Digest {
			if algorithm+":"+hex == digest && !e.namesImage {
				e.namesImage, e.Annotations = true, subject.Annotations
			}
		}
	}
	e.Envelope, e.Payload, e.PredicateType = raw, env.Payload, statement.PredicateType
	e.signed = dsse.PAE(env.PayloadType, env.Payload)
	return nil
}

func decodeList[T any](raw jsontext.Value, list *[]T, limit int, unit string) error {
	if len(raw) > maxPartBytes {
		return &limitError{maxPartBytes, "bytes of " + unit}
	}
	if err := json.Unmarshal(raw, list, lenient); err != nil {
		return err
	}
	if len(*list) > limit {
		return &limitError{limit, unit}
	}
	return nil
}

// setCertificates takes a leaf and the certificates that claim to have issued it.
func (e *evidence) setCertificates(certs []*x509.Certificate) error {
	if len(certs) > maxProofs {
		return &limitError{maxProofs, "certificates"}
	}
	if len(certs) > 0 {
		e.Certificate, e.intermediates = certs[0], certs[1:]
		e.Subject, e.Issuer = subjectOf(certs[0]), issuerOf(certs[0])
	}
	return nil
}
