package verify

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

var (
	kmsSchemes = []string{"awskms", "azurekms", "gcpkms", "hashivault"}
	hashes     = map[string]crypto.Hash{"sha224": crypto.SHA224, "sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}
)

// Authority is one compiled, immutable statement of whom to trust.
type Authority struct {
	fingerprint, description string

	key         *publicKey // nil if it comes from a key service or from the evidence
	kms         string
	hash        crypto.Hash
	certificate *x509.Certificate // stands in for the evidence's
	identity    *identity
	checkChain  bool
	annotations map[string]string

	needsLog, needsSCT, needsTimestamp bool
	rekor                              *url.URL
	// own holds the parts of the trust root that the spec replaces, and needsRoot
	// whether any other part is in use.
	own       material
	needsRoot bool
}

// NewAuthority checks and compiles a spec. It does no I/O.
func NewAuthority(spec AuthoritySpec) (*Authority, error) {
	canonical, _ := json.Marshal(spec)
	fingerprint := sha256.Sum256(canonical)
	a := &Authority{
		fingerprint:    hex.EncodeToString(fingerprint[:]),
		hash:           hashes[strings.ToLower(cmp.Or(spec.SignatureAlgorithm, "sha256"))],
		annotations:    maps.Clone(spec.Annotations),
		checkChain:     spec.Keyless != nil || spec.CertificateChain != "",
		needsLog:       !spec.IgnoreTlog,
		needsTimestamp: spec.RequireTimestamp || spec.TSAChain != "",
	}
	if a.hash == 0 {
		return nil, fmt.Errorf("signature algorithm %q is not one of sha224, sha256, sha384 and sha512", spec.SignatureAlgorithm)
	}
	if err := a.compileSigner(spec); err != nil {
		return nil, err
	}
	if err := a.own.compile(spec); err != nil {
		return nil, err
	}
	if spec.RekorURL != "" && a.needsLog {
		var err error
		if a.rekor, err = url.Parse(spec.RekorURL); err != nil || a.rekor.Host == "" || a.rekor.Scheme != "https" && a.rekor.Scheme != "http" {
			return nil, fmt.Errorf("rekor URL %q is not an http or https URL", spec.RekorURL)
		}
	}
	a.description = a.describe(spec)
	a.needsSCT = a.checkChain && !spec.IgnoreSCT
	a.needsRoot = a.needsLog && a.own.logs == nil || a.checkChain && a.own.cas == nil ||
		a.needsSCT && a.own.ctLogs == nil || a.needsTimestamp && a.own.tsas == nil
	return a, nil
}

// String says for people what the authority demands.
func (a *Authority) String() string { return a.description }

func (a *Authority) describe(spec AuthoritySpec) string {
	var parts []string
	add := func(name, value string) {
		if value != "" {
			parts = append(parts, name+value)
		}
	}
	when := func(condition bool, text string) {
		if condition {
			add("", text)
		}
	}
	if a.key != nil {
		add("", a.key.name)
	}
	add("key ", a.kms)
	keyless := cmp.Or(spec.Keyless, &Keyless{})
	add("subject ", keyless.Subject)
	add("subject matching ", keyless.SubjectRegExp)
	add("issuer ", keyless.Issuer)
	add("issuer matching ", keyless.IssuerRegExp)
	for _, name := range slices.Sorted(maps.Keys(keyless.Extensions)) {
		add(name+" ", keyless.Extensions[name])
	}
	when(a.own.cas != nil, "a certificate under the given roots")
	for _, name := range slices.Sorted(maps.Keys(spec.Annotations)) {
		add("annotation ", name+"="+spec.Annotations[name])
	}
	when(a.needsLog, "a transparency log entry")
	when(a.needsTimestamp, "a timestamp")
	return strings.Join(parts, ", ")
}

func (a *Authority) compileSigner(spec AuthoritySpec) (err error) {
	byCertificate := a.checkChain || spec.Certificate != ""
	switch {
	case spec.Key != "" && spec.KMS == "" && !byCertificate:
		keys, err := parseKeys(spec.Key)
		if err != nil {
			return fmt.Errorf("public key: %w", err)
		}
		if len(keys) != 1 {
			return fmt.Errorf("public key: expected one, found %d", len(keys))
		}
		a.key, err = newPublicKey(keys[0], a.hash)
		return err
	case spec.KMS != "" && spec.Key == "" && !byCertificate:
		if !IsKMS(spec.KMS) {
			return fmt.Errorf("KMS key %.100q does not start with one of %s://", spec.KMS, strings.Join(kmsSchemes, "://, "))
		}
		a.kms = spec.KMS
		return nil
	case spec.Key != "" || spec.KMS != "" || !byCertificate:
		return errors.New("exactly one of a public key, a KMS key, and certificates or a keyless identity is needed")
	}
	if spec.Certificate != "" {
		certs, err := ParseCertificates(spec.Certificate)
		if err != nil {
			return fmt.Errorf("certificate: %w", err)
		}
		a.certificate = certs[0]
		if a.key, err = newPublicKey(a.certificate.PublicKey, a.hash); err != nil {
			return fmt.Errorf("certificate: %w", err)
		}
	}
	if spec.Keyless == nil {
		return nil
	}
	if a.identity, err = newIdentity(spec.Keyless); err == nil && a.identity.isEmpty() && spec.Keyless.Roots+spec.Certificate+spec.CertificateChain == "" {
		return errors.New("keyless needs a subject, an issuer, an extension or its own roots, or it would trust anyone")
	}
	return err
}

// IsKMS reports whether a key reference names a key in a supported key service.
func IsKMS(reference string) bool {
	scheme, _, ok := strings.Cut(reference, "://")
	return ok && slices.Contains(kmsSchemes, scheme)
}
