package verify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// largeStatementBytes is above provenance and below most SBOMs.
const largeStatementBytes = 64 << 10

var errPredicate = errors.New("the predicate of a verified attestation cannot be decoded")

// predicateText is a copy of a predicate, or of some of its fields.
type predicateText struct {
	fields string // as in Query
	text   []byte
}

// UnmarshalJSONFrom passes over the other fields without copying them.
func (p *predicateText) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if p.fields == "" {
		return json.UnmarshalDecode(decoder, (*jsontext.Value)(&p.text))
	}
	if p.text = nil; decoder.PeekKind() != '{' {
		return decoder.SkipValue() // it has no fields
	}
	wanted, separator := strings.Split(p.fields, ","), ""
	p.text = []byte("{")
	_, _ = decoder.ReadToken() // the brace that was just seen
	for decoder.PeekKind() == '"' {
		token, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		if value, err := decoder.ReadValue(); err != nil {
			return err
		} else if slices.Contains(wanted, name) {
			p.text, _ = jsontext.AppendQuote(append(p.text, separator...), name)
			p.text, separator = append(append(p.text, ':'), value...), ","
		}
	}
	p.text = append(p.text, '}')
	_, err := decoder.ReadToken()
	return err
}

// keepStatement takes from a verified attestation what the query's caller reads of it.
func (s *search) keepStatement(f *Finding) error {
	f.statement = Statement{ID: fmt.Sprintf("sha256:%x", sha256.Sum256(f.Payload)), PredicateType: s.PredicateType, Signer: f.Signer, SignedAt: f.SignedAt}
	if s.inspect {
		return nil
	}
	var body struct {
		Predicate predicateText `json:"predicate"`
	}
	if len(f.Payload) > largeStatementBytes {
		body.Predicate.fields = s.Fields
	}
	if json.Unmarshal(f.Payload, &body, lenient) != nil {
		return errPredicate
	}
	if limit := s.v.trees.share; s.decoded.Add(decodedSize(body.Predicate.text)) > limit {
		return fmt.Errorf("the attestations' fields that conditions read take more than %d MiB decoded (raise the memory limit, or GOMEMLIMIT)", limit>>20)
	}
	f.predicate = body.Predicate.text
	return nil
}

// decodeStatements turns the kept predicates into trees, which take several times their text.
func (s *search) decodeStatements(ctx context.Context, findings []*Finding) error {
	release, err := s.v.trees.take(ctx, s.host, s.decoded.Load())
	defer release()
	for _, f := range findings {
		if err == nil && f.predicate != nil && json.Unmarshal(f.predicate, &f.statement.Predicate, lenient) != nil {
			err = errPredicate
		}
		f.predicate = nil
	}
	return err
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
