package verifytest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/digitorus/timestamp"

	"github.com/attestgate/attestgate/verify"
)

// Sigstore is a certificate authority, a certificate log, a transparency log and a timestamp authority.
type Sigstore struct {
	root, ca, tsaRoot, tsa issuer
	rekor, ct              *ecdsa.PrivateKey
}

type issuer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

var (
	longAgo = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	farOff  = time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC)
)

// NewSigstore returns a Sigstore with new keys.
func NewSigstore() *Sigstore { return NewSigstoreUntil(farOff) }

// NewSigstoreUntil returns a Sigstore whose intermediate certificate expires at the given time.
func NewSigstoreUntil(end time.Time) *Sigstore {
	s := &Sigstore{rekor: newKey(), ct: newKey()}
	s.root, s.tsaRoot = issuer{}.issue("root", farOff, nil), issuer{}.issue("timestamp root", farOff, nil)
	s.ca = s.root.issue("intermediate", end, nil)
	timeStamping := must(asn1.Marshal([]asn1.ObjectIdentifier{{1, 3, 6, 1, 5, 5, 7, 3, 8}}))
	s.tsa = s.tsaRoot.issue("timestamps", farOff, []pkix.Extension{{Id: oid("2.5.29.37"), Critical: true, Value: timeStamping}})
	return s
}

// issue makes a CA, or a leaf if there are extensions. The zero issuer makes a root.
func (parent issuer) issue(name string, end time.Time, extensions []pkix.Extension) issuer {
	child := issuer{key: newKey(), cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: longAgo, NotAfter: end, ExtraExtensions: extensions,
		BasicConstraintsValid: true, IsCA: extensions == nil, KeyUsage: x509.KeyUsageDigitalSignature,
	}}
	if child.cert.IsCA {
		child.cert.KeyUsage = x509.KeyUsageCertSign
	}
	if parent.cert == nil {
		parent = child
	}
	return issuer{parent.sign(child.cert, child.key), child.key}
}

func (parent issuer) sign(template *x509.Certificate, key *ecdsa.PrivateKey) *x509.Certificate {
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, parent.cert, key.Public(), parent.key))))
}

// KeySigner returns a signer with a new key whose signatures are logged and timestamped.
func (s *Sigstore) KeySigner() *Signer { return &Signer{key: newKey(), sigstore: s} }

// Keyless returns a signer whose ten-minute certificates name an email address, a URI or,
// with an empty subject, nobody. Extensions maps OIDs to values, and may be nil.
func (s *Sigstore) Keyless(subject, issuer string, extensions map[string]string) *Signer {
	return &Signer{key: newKey(), sigstore: s, subject: subject, issuer: issuer, extensions: extensions}
}

// CertificateChain returns the certificate authority's PEM chain, root last.
func (s *Sigstore) CertificateChain() string { return certificatesPEM(s.ca.cert, s.root.cert) }

// TSAChain returns the timestamp authority's PEM chain, root last.
func (s *Sigstore) TSAChain() string { return certificatesPEM(s.tsa.cert, s.tsaRoot.cert) }

// RekorKey returns the transparency log's PEM key.
func (s *Sigstore) RekorKey() string { return keyPEM(s.rekor) }

// CTLogKey returns the certificate log's PEM key.
func (s *Sigstore) CTLogKey() string { return keyPEM(s.ct) }

// TrustedRoot returns its trusted_root.json.
func (s *Sigstore) TrustedRoot() []byte {
	always := object{"start": longAgo}
	log := func(key *ecdsa.PrivateKey) []any {
		return []any{object{
			"baseUrl": "https://log.test", "hashAlgorithm": "SHA2_256", "logId": object{"keyId": keyID(key)},
			"publicKey": object{"rawBytes": keyDER(key), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": always},
		}}
	}
	authority := func(leaf, root issuer) []any {
		chain := []any{object{"rawBytes": leaf.cert.Raw}, object{"rawBytes": root.cert.Raw}}
		return []any{object{"uri": "https://ca.test", "certChain": object{"certificates": chain}, "validFor": always}}
	}
	return encode(object{
		"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1", "tlogs": log(s.rekor), "ctlogs": log(s.ct),
		"certificateAuthorities": authority(s.ca, s.root), "timestampAuthorities": authority(s.tsa, s.tsaRoot),
	})
}

// certify issues a certificate as Fulcio does, with an RFC 6962 SCT in it.
func (s *Sigstore) certify(signer *Signer, at time.Time) *x509.Certificate {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(at.UnixNano()), NotBefore: at, NotAfter: at.Add(10 * time.Minute),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
	}
	if strings.Contains(signer.subject, "://") {
		template.URIs = []*url.URL{must(url.Parse(signer.subject))}
	} else if signer.subject != "" {
		template.EmailAddresses = []string{signer.subject}
	}
	add := func(id, text string) {
		extension := pkix.Extension{Id: oid(id), Value: []byte(text)}
		if extension.Id[len(extension.Id)-1] > 6 {
			extension.Value = must(asn1.MarshalWithParams(text, "utf8"))
		}
		template.ExtraExtensions = append(template.ExtraExtensions, extension)
	}
	add(verify.FulcioOID+"1", signer.issuer)
	add(verify.FulcioOID+"8", signer.issuer)
	for id, text := range signer.extensions {
		add(id, text)
	}

	sized := func(width int, content []byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(content)))[4-width:], content...)
	}
	millis, precertificate := binary.BigEndian.AppendUint64(nil, uint64(at.UnixMilli())), s.ca.sign(template, signer.key).RawTBSCertificate
	logged := slices.Concat([]byte{0, 0}, millis, []byte{0, 1}, keyID(s.ca.key), sized(3, precertificate), []byte{0, 0})
	sct := slices.Concat([]byte{0}, keyID(s.ct), millis, []byte{0, 0, 4, 3}, sized(2, sign(s.ct, logged)))
	template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{Id: oid("1.3.6.1.4.1.11129.2.4.2"), Value: must(asn1.Marshal(sized(2, sized(2, sct))))})
	return s.ca.sign(template, signer.key)
}

// log makes a Rekor v1 entry and signs the promise to include it.
func (s *Sigstore) log(at time.Time, kind string, spec object) (body []byte, promised object, promise []byte) {
	body = encode(object{"apiVersion": "0.0.1", "kind": kind, "spec": spec})
	promised = object{"body": body, "integratedTime": at.Unix(), "logID": hex.EncodeToString(keyID(s.rekor)), "logIndex": 0}
	return body, promised, sign(s.rekor, encode(promised))
}

// logForBundle adds the proof of inclusion in a tree of one leaf.
func (s *Sigstore) logForBundle(at time.Time, spec object) object {
	body, _, promise := s.log(at, "dsse", spec)
	top := sum(append([]byte{0}, body...))
	note := fmt.Sprintf("log.test - 1\n1\n%s\n", base64.StdEncoding.EncodeToString(top))
	note += fmt.Sprintf("\n— log.test %s\n", base64.StdEncoding.EncodeToString(append(keyID(s.rekor)[:4], sign(s.rekor, []byte(note))...)))
	return object{
		"logId": object{"keyId": keyID(s.rekor)}, "kindVersion": object{"kind": "dsse", "version": "0.0.1"},
		"integratedTime": at.Unix(), "canonicalizedBody": body, "inclusionPromise": object{"signedEntryTimestamp": promise},
		"inclusionProof": object{"rootHash": top, "treeSize": 1, "checkpoint": object{"envelope": note}},
	}
}

func (s *Sigstore) timestamp(at time.Time, content []byte) []byte {
	stamp := timestamp.Timestamp{HashAlgorithm: crypto.SHA256, HashedMessage: sum(content), Time: at, Policy: oid("1.3.6.1.4.1.57264.2")}
	return must(stamp.CreateResponseWithOpts(s.tsa.cert, s.tsa.key, crypto.SHA256))
}

func oid(dotted string) (id asn1.ObjectIdentifier) {
	for number := range strings.SplitSeq(dotted, ".") {
		id = append(id, must(strconv.Atoi(number)))
	}
	return id
}
