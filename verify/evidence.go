package verify

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/sigstore/cosign/v2/pkg/types"
	"github.com/sigstore/sigstore/pkg/signature"
)

const (
	// maxPartBytes bounds each part of a piece of evidence other than its predicate, so
	// that nothing large is decoded before its signature has verified.
	maxPartBytes = 1 << 20
	// maxPartDecoded bounds what the punctuation of those parts decodes to: "{}" takes a hundred times its size.
	maxPartDecoded = 4 << 20
	// maxProofs bounds each of the signatures, log entries, timestamps and chain
	// certificates of one piece. It and maxSubjects are also sigstore-go's limits.
	maxProofs   = 32
	maxSubjects = 1024
	// maxTypeBytes is far above any URI that names a predicate type.
	maxTypeBytes = 2048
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
	digest     string
	namesImage bool
	// preamble is what the signatures cover before the Payload.
	preamble      []byte
	signatures    [][]byte
	intermediates []*x509.Certificate
	// timestamps are RFC 3161 responses that should cover stamped.
	timestamps [][]byte
	stamped    []byte
	log        logProof
}

// signed returns the message that the signatures cover, without copying it.
func (e *evidence) signed() io.Reader {
	return &net.Buffers{e.preamble, e.Payload}
}

// logProof is a format's way of showing that a signature is in a transparency log.
type logProof interface {
	// verify returns the times that the log proves, of which there may be none.
	verify(trusted material, signer signature.Verifier) ([]time.Time, Mismatch)
}

// envelope is a DSSE envelope, with its signatures left undecoded until their size is known.
type envelope struct {
	PayloadType string         `json:"payloadType"`
	Payload     anyBase64      `json:"payload"`
	Signatures  jsontext.Value `json:"signatures"`
}

// anyBase64 is bytes in either alphabet, padded or not, as DSSE and protobuf allow.
type anyBase64 []byte

func (b *anyBase64) UnmarshalText(text []byte) (err error) {
	encoding := base64.RawStdEncoding
	if bytes.IndexByte(text, '-') >= 0 || bytes.IndexByte(text, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	*b, err = encoding.AppendDecode(nil, bytes.TrimRight(text, "=\r\n"))
	return err
}

// readEnvelope fills in the evidence from a DSSE envelope around an in-toto statement.
func (e *evidence) readEnvelope(env envelope) error {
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
	if statement.PredicateType == "" || len(statement.PredicateType) > maxTypeBytes {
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
		if sig := anyBase64(nil); sig.UnmarshalText([]byte(s.Sig)) == nil {
			e.signatures = append(e.signatures, sig)
		}
	}
	for _, subject := range subjects {
		for algorithm, hex := range subject.Digest {
			if algorithm+":"+hex == e.digest && !e.namesImage {
				e.namesImage, e.Annotations = true, subject.Annotations
			}
		}
	}
	e.Payload, e.PredicateType = env.Payload, statement.PredicateType
	// This is DSSE's pre-authentication encoding.
	e.preamble = fmt.Appendf(nil, "DSSEv1 %d %s %d ", len(env.PayloadType), env.PayloadType, len(env.Payload))
	return nil
}

// checkDensity refuses JSON that has too many values to decode before it is verified. A base64 payload is one value.
func checkDensity(text []byte) error {
	if decodedSize(text)-int64(len(text)) > maxPartDecoded {
		return &limitError{maxPartDecoded, "bytes of decoded JSON outside its predicate"}
	}
	return nil
}

func decodeList[T any](raw jsontext.Value, list *[]T, limit int, unit string) error {
	if len(raw) > maxPartBytes {
		return &limitError{maxPartBytes, "bytes of " + unit}
	}
	if err := checkDensity(raw); err != nil {
		return err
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
