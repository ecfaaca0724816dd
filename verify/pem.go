package verify

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var pemBlock = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END [A-Z0-9 ]+-----`)
})

// decodePEM reads blocks however YAML has indented or folded them. Unlike
// encoding/pem, it fails on a damaged block instead of skipping it.
func decodePEM(text string) (blocks []*pem.Block, err error) {
	// A Secret holds a file as it was saved, which from PowerShell is UTF-16.
	text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text)
	for _, match := range pemBlock().FindAllStringSubmatch(text, -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(match[2]), ""))
		if err != nil {
			return nil, fmt.Errorf("PEM block %d is not valid base64", len(blocks)+1)
		}
		if strings.Contains(match[1], "PRIVATE") {
			return nil, errors.New("this is a private key; give the public one")
		}
		blocks = append(blocks, &pem.Block{Type: match[1], Bytes: der})
	}
	if begun := strings.Count(text, "-----BEGIN"); begun == 0 {
		return nil, errors.New("no PEM block (-----BEGIN ...) was found")
	} else if begun != len(blocks) {
		return nil, errors.New("a PEM block is damaged or has no END line")
	}
	return blocks, nil
}

// SplitKeys returns each public key of a PEM text as its own PEM.
func SplitKeys(text string) (texts []string, err error) {
	keys, err := parseKeys(text)
	for _, key := range keys {
		one, _ := cryptoutils.MarshalPublicKeyToPEM(key) // it was just read
		texts = append(texts, string(one))
	}
	return texts, err
}

func parseKeys(text string) (keys []crypto.PublicKey, err error) {
	blocks, err := decodePEM(text)
	for i, block := range blocks {
		key, err := cryptoutils.UnmarshalPEMToPublicKey(pem.EncodeToMemory(block))
		if err != nil || keyDER(key) == nil {
			return nil, fmt.Errorf("PEM block %d (%s) is not a public key", i+1, block.Type)
		}
		keys = append(keys, key)
	}
	return keys, err
}

// ParseCertificates reads PEM certificates, however indented. It returns none for an empty text.
func ParseCertificates(text string) (certs []*x509.Certificate, err error) {
	if text == "" {
		return nil, nil
	}
	blocks, err := decodePEM(text)
	for i, block := range blocks {
		cert, err := parseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d (%s) is not a certificate", i+1, block.Type)
		}
		certs = append(certs, cert)
	}
	return certs, err
}

// parseCertificate accepts Fulcio's username identities, a critical name that crypto/x509 does not know.
func parseCertificate(der []byte) (*x509.Certificate, error) {
	cert, err := x509.ParseCertificate(der)
	if err == nil {
		cert.UnhandledCriticalExtensions = slices.DeleteFunc(cert.UnhandledCriticalExtensions, cryptoutils.SANOID.Equal)
	}
	return cert, err
}

// publicKey is a key with each way in which a signer may have used it.
type publicKey struct {
	name      string
	verifiers []signature.Verifier
}

// newPublicKey takes SHA-256 to mean the default, because cosign 2 uses it with every
// key while cosign 3 and key services choose the hash and the padding by the key.
func newPublicKey(key crypto.PublicKey, hash crypto.Hash) (*publicKey, error) {
	plain, err := signature.LoadVerifier(key, hash)
	if err != nil {
		return nil, errors.New("the key is not an ECDSA, RSA or Ed25519 key that suits the signature algorithm")
	}
	k := &publicKey{name: keyName(key), verifiers: []signature.Verifier{plain}}
	if rsaKey, ok := key.(*rsa.PublicKey); ok {
		if pss, err := signature.LoadRSAPSSVerifier(rsaKey, hash, nil); err == nil {
			k.verifiers = append(k.verifiers, pss)
		}
	} else if details, err := signature.GetDefaultAlgorithmDetails(key, options.WithED25519ph()); err == nil && hash == crypto.SHA256 && details.GetHashType() != hash {
		if byKey, err := signature.LoadDefaultVerifier(key, options.WithED25519ph()); err == nil {
			k.verifiers = append(k.verifiers, byKey)
		}
	}
	return k, nil
}

// verifierOf returns the verifier under which one of the signatures covers the message, or nil.
func (k *publicKey) verifierOf(message func() io.Reader, signatures [][]byte) signature.Verifier {
	for _, verifier := range k.verifiers {
		for _, sig := range signatures {
			if verifier.VerifySignature(bytes.NewReader(sig), message()) == nil {
				return verifier
			}
		}
	}
	return nil
}

func keyName(key crypto.PublicKey) string { return fmt.Sprintf("key sha256:%x", keyHash(key)) }

// keyHash is also how a log names itself.
func keyHash(key crypto.PublicKey) []byte {
	sum := sha256.Sum256(keyDER(key))
	return sum[:]
}

func keyDER(key crypto.PublicKey) []byte {
	der, _ := x509.MarshalPKIXPublicKey(key)
	return der
}
