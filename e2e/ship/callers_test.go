//go:build e2e

package ship

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/webhook/webhooktest"
)

// certify returns a client certificate that ca signed, or without one a CA.
func certify(t *testing.T, name string, ca *tls.Certificate) *tls.Certificate {
	public, key, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: ca == nil, BasicConstraintsValid: true,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, public, ca.PrivateKey)
	harness.Must(t, err)
	leaf, err := x509.ParseCertificate(der)
	harness.Must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, Leaf: leaf, PrivateKey: key}
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func TestOnlyTheAPIServersCertificateGetsAVerdict(t *testing.T) {
	t.Parallel()
	ca := certify(t, "admission CA", nil)
	own := certify(t, "kube-apiserver", ca)
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	harness.Must(t, err)
	// "*" also covers the URL that stands in where the Service's port cannot be bound.
	kubeconfig := harness.WriteFile(t, "kubeconfig", fmt.Sprintf("users: [{name: '*', user: {client-certificate: %q, client-key: %q}}]",
		harness.WriteFile(t, "tls.crt", pemOf("CERTIFICATE", own.Leaf.Raw)), harness.WriteFile(t, "tls.key", pemOf("PRIVATE KEY", key))))
	c := harness.NewClusterWith(t, map[string]string{"admission-control-config-file": harness.WriteFile(t, "admission.yaml", fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: MutatingAdmissionWebhook
    configuration: &webhooks {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: %q}
  - name: ValidatingAdmissionWebhook
    configuration: *webhooks`, kubeconfig))})
	mustHelm(t, c, fmt.Sprintf("clientCA: %q\nclientNames: [kube-apiserver]\nextraArgs: [--shutdown-delay=0s]", pemOf("CERTIFICATE", ca.Leaf.Raw)),
		"install", "attestgate", engineChart)
	gate := newNode(t, c).start(t)
	c.Install(t, `{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: none},
  spec: {rules: [{name: r, match: {resources: {kinds: [Pod]}}, validate: {failureAction: Enforce, message: not here, deny: {}}}]}}`)
	manifest := harness.Pod("default", "web", "app.invalid/web")
	_, err = c.Create(t, manifest)
	harness.Must(t, harness.Refused(err, "not here"))

	for name, caller := range map[string]struct {
		certificate *tls.Certificate
		want        int
	}{
		"the API server": {own, http.StatusOK},
		"no certificate": {&tls.Certificate{}, http.StatusForbidden},
		"another name":   {certify(t, "system:node:a", ca), http.StatusForbidden},
		"another CA":     {certify(t, "kube-apiserver", certify(t, "admission CA", nil)), 0},
	} {
		client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
			InsecureSkipVerify:   true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return caller.certificate, nil },
		}}}
		for _, path := range []string{"/mutate", "/validate", "/check", "/probe"} {
			got := 0
			reply, err := client.Post("https://"+gate.Address+path, "application/json", bytes.NewReader(webhooktest.Encode(webhooktest.NewRequest(manifest))))
			if err == nil {
				got = reply.StatusCode
				reply.Body.Close()
			}
			if got != caller.want {
				t.Errorf("%s, %s: status %d, want %d: %v", name, path, got, caller.want, err)
			}
		}
	}
}
