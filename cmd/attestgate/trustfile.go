package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/verify"
)

// maxTrustFileBytes bounds a key, a certificate bundle or a trust root; Sigstore's takes 7 KB.
const maxTrustFileBytes = 4 << 20

// readTrustFile reads the file that a flag names, and returns nil if it names none.
func readTrustFile(flag, path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	defer file.Close()
	return readTrustText(flag+" "+path, file)
}

// readTrustText reads UTF-8 or UTF-16 text. An empty one is an error, so that it never means "no constraint".
func readTrustText(source string, r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxTrustFileBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", source, err)
	case len(text) == 0:
		return nil, fmt.Errorf("%s is empty", source)
	case len(text) > maxTrustFileBytes:
		return nil, fmt.Errorf("%s is larger than %d bytes", source, maxTrustFileBytes)
	}
	return text, nil
}

// readCAs adds the certificates of a file to a pool, or to a new one. It returns nil if the flag names no file.
func readCAs(flag, path string, pool *x509.CertPool) (*x509.CertPool, error) {
	text, err := readTrustFile(flag, path)
	if text == nil {
		return nil, err
	}
	certificates, err := verify.ParseCertificates(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", flag, path, err)
	}
	pool = cmp.Or(pool, x509.NewCertPool())
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// readPEM reads a key or certificates from wherever cosign would. It returns "" for no reference.
func readPEM(ctx context.Context, reference string) (string, error) {
	var data []byte
	var err error
	switch scheme, rest, hasScheme := strings.Cut(reference, "://"); {
	case reference == "":
		return "", nil
	case strings.Contains(reference, "-----BEGIN"):
		return "", errors.New("this takes a file or env://NAME, not the PEM text itself")
	case scheme == "env":
		data = []byte(os.Getenv(rest))
	case scheme == "k8s":
		data, err = readKeySecret(ctx, rest)
	case hasScheme && !offline.IsURL(reference) || strings.HasPrefix(reference, "pkcs11:"):
		scheme, _, _ = strings.Cut(reference, ":")
		return "", fmt.Errorf("%s: references are not supported", scheme)
	default:
		reference, data, err = offline.ReadFile(ctx, reference)
	}
	if err != nil {
		return "", err
	}
	text, err := readTrustText(reference, bytes.NewReader(data))
	// cosign writes a certificate as the base64 of its PEM.
	if decoded, invalid := base64.StdEncoding.DecodeString(string(text)); invalid == nil && bytes.HasPrefix(decoded, []byte("-----")) {
		text = decoded
	}
	return string(text), err
}

func readKeySecret(ctx context.Context, path string) ([]byte, error) {
	namespace, name, ok := strings.Cut(path, "/")
	if !ok {
		return nil, errors.New("a Secret is written k8s://NAMESPACE/NAME")
	}
	config, err := loadKubeContext("", "")
	if err != nil {
		return nil, err
	}
	config.Timeout = 30 * time.Second
	client, err := corev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	secret, err := client.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return secret.Data["cosign.pub"], nil
}
