package verify

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	sigstore "github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/signature"
)

// check judges one piece of evidence, of any format, and sets its Signer if every check holds.
func (s *search) check(ctx context.Context, e *evidence) (Mismatch, error) {
	a, t := s.Authority, s.trust
	switch {
	case !s.wants(e.Finding):
		return OtherType, nil
	case !e.namesImage:
		return OtherImage, nil
	case t.keyErr != nil:
		return NoMismatch, t.keyErr
	}
	key, signer, mismatch := a.checkSigner(e, t.key)
	if mismatch != NoMismatch {
		return mismatch, nil
	}
	if t.rootErr != nil {
		return NoMismatch, t.rootErr
	}
	trusted := a.own.over(t.root)

	var times []time.Time
	if a.needsLog {
		if p, ok := e.log.(*legacyProof); ok && e.LogEntry == nil && a.rekor != nil {
			if err := p.lookUp(ctx, s.v.logTransport, a.rekor, trusted, signer); err != nil {
				return NoMismatch, err
			}
		}
		if times, mismatch = e.log.verify(trusted, signer); mismatch != NoMismatch {
			return mismatch, nil
		}
	}
	stamps := e.verifyTimestamps(trusted)
	if a.needsTimestamp && len(stamps) == 0 {
		return NoTimestamp, nil
	}
	times = append(times, stamps...)

	name := key.name
	if a.checkChain || a.certificate != nil {
		cert := cmp.Or(a.certificate, e.Certificate)
		validAt := times
		if len(times) == 0 {
			// With no proven time, all that is known is that the signature exists now.
			validAt, e.validUntil = []time.Time{s.v.opts.Now()}, cert.NotAfter
		}
		if mismatch := a.checkCertificate(cert, trusted.withIntermediates(e.intermediates), validAt); mismatch != NoMismatch {
			return mismatch, nil
		}
		// A keyless signer has a new key for each signature.
		if subject, issuer := subjectOf(cert), issuerOf(cert); a.checkChain && subject != "" && issuer != "" {
			name = fmt.Sprintf("%s (%s)", subject, issuer)
		}
	}
	for annotation, wanted := range a.annotations {
		if s.PredicateType == "" && e.Annotations[annotation] != any(wanted) {
			return OtherAnnotations, nil
		}
	}
	e.Signer, e.SignedAt = name, time.Time{}
	if len(times) > 0 {
		e.SignedAt = slices.MinFunc(times, time.Time.Compare).UTC()
	}
	return NoMismatch, nil
}

// wants reports whether a finding is of the kind that the query is about.
func (q Query) wants(f *Finding) bool {
	switch {
	case q.PredicateType == "":
		return f.PredicateType == "" || q.SigstoreBundle
	case f.PredicateType == "":
		return q.PredicateType == SignaturePredicateType && f.Format == Bundle
	}
	return f.PredicateType == q.PredicateType
}

// checkSigner checks the signature under the trusted key or, if there is none, under the
// evidence's certificate, which counts for nothing until checkCertificate has passed.
func (a *Authority) checkSigner(e *evidence, key *publicKey) (*publicKey, signature.Verifier, Mismatch) {
	cert, failure := cmp.Or(a.certificate, e.Certificate), OtherKey
	if key == nil {
		if cert == nil {
			return nil, nil, NoCertificate
		}
		var err error
		if key, err = newPublicKey(cert.PublicKey, a.hash); err != nil {
			return nil, nil, BadSignature
		}
		failure = BadSignature
	} else if e.Certificate != nil && key.name != keyName(e.Certificate.PublicKey) {
		// A log entry is compared with the certificate, so it has to be this key's.
		return nil, nil, OtherKey
	}
	if a.identity != nil {
		if mismatch := a.identity.check(cert); mismatch != NoMismatch {
			return nil, nil, mismatch
		}
	}
	signer := key.verifierOf(e.signed, e.signatures)
	if signer == nil {
		return nil, nil, failure
	}
	return key, signer, NoMismatch
}

func (a *Authority) checkCertificate(cert *x509.Certificate, trusted material, validAt []time.Time) Mismatch {
	var chains [][]*x509.Certificate
	for _, at := range validAt {
		if !a.checkChain {
			if at.Before(cert.NotBefore) || at.After(cert.NotAfter) {
				return ExpiredCertificate
			}
			continue
		}
		var err error
		if chains, err = sigstore.VerifyLeafCertificate(at, cert, trusted); err == nil {
			continue
		}
		if _, err := sigstore.VerifyLeafCertificate(cert.NotBefore, cert, trusted); err == nil {
			return ExpiredCertificate
		}
		return UntrustedCertificate
	}
	if a.needsSCT && sigstore.VerifySignedCertificateTimestamp(chains, 1, trusted) != nil {
		return NoSCT
	}
	return NoMismatch
}

// verifyTimestamps returns the times of the timestamps that a trusted authority made over this signature.
func (e *evidence) verifyTimestamps(trusted material) (times []time.Time) {
	// A panic in the ASN.1 parser means that the remaining timestamps do not count.
	defer func() { _ = recover() }()
	for _, response := range e.timestamps {
		for _, tsa := range trusted.tsas {
			if stamp, err := tsa.Verify(response, e.stamped); err == nil {
				times = append(times, stamp.Time)
				break
			}
		}
	}
	return times
}
