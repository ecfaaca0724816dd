package install

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"maps"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// The Secret's ca.crt holds the newest CA first, and ca.key is that one's key.
	caCertKey, caKeyKey = "ca.crt", "ca.key"
	// caLifetimes is how many serving certificates' lifetimes a CA lives.
	caLifetimes = 4
	// clockSkew is how far a certificate is dated back.
	clockSkew = 10 * time.Minute
)

// keyring decides what the certificates' Secret holds. A CA is replaced in steps
// that each leave every replica's certificate trusted: the new CA joins the old,
// then signs the serving certificate, and then the old one goes.
type keyring struct {
	host     string
	lifetime time.Duration
}

// settle is the time that a change is given to reach every API server and replica.
func (k keyring) settle() time.Duration { return min(k.lifetime/10, 30*time.Second) }

// serving returns the serving certificate, or nil if no API server would accept it now.
func (k keyring) serving(data map[string][]byte, now time.Time) *tls.Certificate {
	pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(data[caCertKey])
	if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: k.host, CurrentTime: now}); err != nil {
		return nil
	}
	return &pair
}

// next returns the Secret's data after one step. settled says that the data, as it
// is, has been published for long enough.
func (k keyring) next(data map[string][]byte, now time.Time, settled bool) (next map[string][]byte, err error) {
	next = map[string][]byte{}
	maps.Copy(next, data)
	authorities := unexpired(data[caCertKey], now)
	ca, err := tls.X509KeyPair(data[caCertKey], data[caKeyKey])
	// A serving certificate never outlives its CA, so the CA goes while it can still sign a whole one.
	if err != nil || ca.Leaf.NotAfter.Sub(now) < k.lifetime {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "attestgate CA"}, NotAfter: now.Add(caLifetimes * k.lifetime),
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}
		if ca, next[caKeyKey], err = issue(template, now, nil); err != nil {
			return nil, err
		}
		authorities, settled = slices.Insert(authorities, 0, ca.Leaf), false
	}

	current := k.serving(data, now)
	fromOldCA := current != nil && current.Leaf.CheckSignatureFrom(ca.Leaf) != nil
	switch {
	case current == nil, fromOldCA && settled, !fromOldCA && current.Leaf.NotAfter.Sub(now) < k.lifetime/3:
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "attestgate"}, NotAfter: now.Add(k.lifetime), DNSNames: []string{k.host},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		if ip := net.ParseIP(k.host); ip != nil {
			template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
		}
		var pair tls.Certificate
		if pair, next[corev1.TLSPrivateKeyKey], err = issue(template, now, &ca); err != nil {
			return nil, err
		}
		if next[corev1.TLSCertKey], err = certutil.EncodeCertificates(pair.Leaf); err != nil {
			return nil, err
		}
	case settled && !fromOldCA:
		authorities = authorities[:1]
	}
	next[caCertKey], err = certutil.EncodeCertificates(authorities...)
	return next, err
}

// issue makes a key and its certificate, signed by ca or else by itself. It also returns the key as PEM.
func issue(template *x509.Certificate, now time.Time, ca *tls.Certificate) (pair tls.Certificate, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair, nil, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = now.Add(-clockSkew)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey.(crypto.Signer))
	if err != nil {
		return pair, nil, err
	}
	pair.PrivateKey = key
	if pair.Leaf, err = x509.ParseCertificate(der); err != nil {
		return pair, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pair, keyPEM, err
}

func unexpired(bundle []byte, now time.Time) []*x509.Certificate {
	certificates, _ := certutil.ParseCertsPEM(bundle) // what cannot be read vouches for nothing
	return slices.DeleteFunc(certificates, func(c *x509.Certificate) bool { return now.After(c.NotAfter) })
}
