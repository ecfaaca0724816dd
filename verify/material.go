package verify

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	neturl "net/url"
	"slices"
	"time"

	"github.com/sigstore/rekor-tiles/v2/pkg/note"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore/pkg/signature"
)

// material is a trust root whose parts can be replaced one by one. It implements [root.TrustedMaterial].
type material struct {
	cas          []root.CertificateAuthority
	tsas         []root.TimestampingAuthority
	logs, ctLogs map[string]*root.TransparencyLog
	key          signature.Verifier
}

func (m material) FulcioCertificateAuthorities() []root.CertificateAuthority { return m.cas }
func (m material) TimestampingAuthorities() []root.TimestampingAuthority     { return m.tsas }
func (m material) RekorLogs() map[string]*root.TransparencyLog               { return m.logs }
func (m material) CTLogs() map[string]*root.TransparencyLog                  { return m.ctLogs }

// PublicKeyVerifier ignores the bundle's hint: only the authority's key is ever trusted.
func (m material) PublicKeyVerifier(string) (root.TimeConstrainedVerifier, error) {
	return root.NewExpiringKey(m.key, time.Time{}, time.Time{}), nil
}

// over fills the parts that m lacks from base.
func (m material) over(base root.TrustedMaterial) material {
	if m.cas == nil {
		m.cas = base.FulcioCertificateAuthorities()
	}
	if m.tsas == nil {
		m.tsas = base.TimestampingAuthorities()
	}
	if m.logs == nil {
		m.logs = base.RekorLogs()
	}
	if m.ctLogs == nil {
		m.ctLogs = base.CTLogs()
	}
	return m
}

// withIntermediates lets certificates that nobody vouches for link a leaf to a trusted root.
func (m material) withIntermediates(certs []*x509.Certificate) material {
	m.cas = slices.Clone(m.cas)
	for i, ca := range m.cas {
		if known, ok := ca.(*root.FulcioCertificateAuthority); ok {
			linked := *known
			linked.Intermediates = slices.Concat(known.Intermediates, certs)
			m.cas[i] = &linked
		}
	}
	return m
}

func (m *material) compile(spec AuthoritySpec) (err error) {
	certificates := func(field, text string) []*x509.Certificate {
		certs, invalid := ParseCertificates(text)
		if invalid != nil {
			err = fmt.Errorf("%s: %w", field, invalid)
		}
		return certs
	}
	logs := func(field, text, url string) map[string]*root.TransparencyLog {
		if text == "" {
			return nil
		}
		keys, invalid := parseKeys(text)
		if invalid != nil {
			err = fmt.Errorf("%s: %w", field, invalid)
		}
		return logsOf(keys, url)
	}
	keyless := cmp.Or(spec.Keyless, &Keyless{})
	trusted := append(certificates("certificate chain", spec.CertificateChain), certificates("roots", keyless.Roots)...)
	links := append(certificates("intermediates", keyless.Intermediates), trusted...)
	for _, anchor := range anchors(trusted) {
		m.cas = append(m.cas, &root.FulcioCertificateAuthority{Root: anchor, Intermediates: links})
	}
	chain := certificates("timestamp authority chain", spec.TSAChain)
	for _, anchor := range anchors(chain) {
		tsa := &root.SigstoreTimestampingAuthority{Root: anchor}
		for _, cert := range chain {
			if !cert.IsCA {
				tsa.Leaf = cmp.Or(tsa.Leaf, cert)
			} else if cert != anchor {
				tsa.Intermediates = append(tsa.Intermediates, cert)
			}
		}
		m.tsas = append(m.tsas, tsa)
	}
	m.logs, m.ctLogs = logs("rekor public key", spec.RekorKey, spec.RekorURL), logs("CT log public key", spec.CTLogKey, "")
	if len(trusted) > 0 && m.cas == nil || len(chain) > 0 && m.tsas == nil {
		return errNoRoot
	}
	return err
}

var errNoRoot = errors.New("a certificate chain has no root: each of its certificates is issued by another")

// anchors returns the certificates that no other in the list has issued, so that a
// chain is always checked up to its top, in whatever order it was written.
func anchors(certs []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(certs, func(parent *x509.Certificate) bool {
			return !bytes.Equal(parent.RawSubjectPublicKeyInfo, cert.RawSubjectPublicKeyInfo) &&
				bytes.Equal(parent.RawSubject, cert.RawIssuer) && cert.CheckSignatureFrom(parent) == nil
		})
	})
}

func logsOf(keys []crypto.PublicKey, url string) map[string]*root.TransparencyLog {
	logs := map[string]*root.TransparencyLog{}
	for _, key := range keys {
		log := &root.TransparencyLog{
			BaseURL: url, ID: keyHash(key), PublicKey: key, ValidityPeriodStart: time.Unix(1, 0),
			HashFunc: crypto.SHA256, SignatureHashFunc: crypto.SHA256,
		}
		logs[hex.EncodeToString(log.ID)] = log
		// Rekor v2 derives its ID from its host name too.
		if parsed, err := neturl.Parse(url); err == nil && parsed.Host != "" {
			if _, id, err := note.KeyHash(parsed.Hostname(), key); err == nil {
				logs[hex.EncodeToString(id)] = log
			}
		}
	}
	return logs
}
