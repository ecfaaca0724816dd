//go:build e2e

package sigstore

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestG29_APrivateRegistryWithARotatedPullSecret(t *testing.T) {
	server := harness.NewRegistry(t, verifytest.RegistryOptions{TLS: true, Bearer: true, Username: "ci", Password: "first-password"})
	signer, ca := verifytest.NewKeySigner(), harness.WriteFile(t, "ca.pem", string(server.CA()))
	image, trust := signAndAttest(server, "private", signer, verifytest.Bundle), keyTrust(t, signer.PublicKey(), false)
	cluster := harness.Shared(t)
	gate := cluster.StartGate(t, "--registry-cacert", ca, "--allow-http-registry=false")
	cluster.Install(t, policyOf(imageRule("app", trust.attestor)))
	own, other := cluster.NewNamespace(t), cluster.NewNamespace(t)
	storeSecret := func() {
		cluster.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: pull}, type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: %q}}`, own, server.DockerConfig()))
	}
	pod := func(namespace, field string) error {
		return admits(t, cluster, strings.Replace(harness.Pod(namespace, "app", image), "spec: {", "spec: {"+field, 1))
	}
	const bySecret, byAccount = "imagePullSecrets: [{name: absent}, {name: pull}], ", "serviceAccountName: builder, "
	storeSecret()
	cluster.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %s, name: builder}, imagePullSecrets: [{name: pull}]}`, own))
	harness.Must(t, pod(own, bySecret))
	harness.Must(t, pod(own, byAccount))
	harness.Must(t, harness.Refused(pod(own, ""), "could not check", "401"))
	harness.Must(t, harness.Refused(pod(other, bySecret), "could not check", "401"))

	server.SetPassword("second-password")
	refusal := pod(own, bySecret)
	harness.Must(t, harness.Refused(refusal, "could not check", "credentials were not accepted"))
	storeSecret()
	harness.Eventually(t, func() error { return pod(own, bySecret) })
	if strings.Contains(refusal.Error()+gate.Output(), "-password") {
		t.Error("a password was shown")
	}

	t.Run("command line", func(t *testing.T) {
		docker := []string{"DOCKER_CONFIG=" + filepath.Dir(harness.WriteFile(t, "config.json", string(server.DockerConfig())))}
		for _, c := range []struct {
			env, flags []string
			says       string
		}{
			{docker, []string{"--registry-cacert", ca}, "Verification for"},
			{docker, []string{"--allow-insecure-registry"}, "Verification for"},
			{nil, []string{"--registry-cacert", ca, "--registry-username", "ci", "--registry-password", "second-password"}, "Verification for"},
			{docker, nil, "--registry-cacert"},
			{nil, []string{"--registry-cacert", ca}, "there are no credentials"},
		} {
			o := run(t, harness.Binary(), c.env, append(append([]string{"verify", image}, trust.flags...), c.flags...)...)
			if !strings.Contains(o.stderr, c.says) || (o.code == 0) != (c.says == "Verification for") {
				t.Errorf("%q: %+v", c.flags, o)
			}
		}
	})
}

func TestG14_AMirrorKeepsTheOriginalName(t *testing.T) {
	origin, mirror := harness.NewRegistry(t, verifytest.RegistryOptions{}), harness.NewRegistry(t, verifytest.RegistryOptions{TLS: true})
	signer := verifytest.NewKeySigner()
	signAndAttest(mirror, "copies/app", signer, verifytest.Legacy)
	cluster := harness.Shared(t)
	cluster.StartGate(t, "--registry-mirror", origin.Host+"="+mirror.Host+"/copies", "--registry-cacert", harness.WriteFile(t, "ca.pem", string(mirror.CA())))
	rule := imageRule("app", keyTrust(t, signer.PublicKey(), false).attestor)
	rule["verifyImages"].([]any)[0].(object)["imageReferences"] = []any{origin.Host + "/*"}
	cluster.Install(t, policyOf(rule))
	stored, err := cluster.Create(t, harness.Pod(cluster.NewNamespace(t), "app", origin.Host+"/app:v1"))
	harness.Must(t, err)
	if spec := asJSON(stored.Object["spec"]); !strings.Contains(spec, origin.Host+"/app:v1@sha256:") || origin.Requests() != nil {
		t.Errorf("the original registry was asked, or its name is lost: %s", spec)
	}
}

func TestG28_TheGateDoesNotReachLoopbackUnasked(t *testing.T) {
	server, signer := harness.NewRegistry(t, verifytest.RegistryOptions{}), verifytest.NewKeySigner()
	image := signAndAttest(server, "app", signer, verifytest.Legacy)
	cluster := harness.Shared(t)
	// Not StartGate, which opens all of loopback.
	address := harness.FreeAddress(t)
	harness.Start(t, exec.Command(harness.Binary(), "serve", "--kubeconfig", cluster.Kubeconfig, "--listen", address, "--webhook-url", "https://"+address,
		"--metrics-listen", harness.FreeAddress(t), "--allow-http-registry"))
	cluster.Install(t, policyOf(imageRule("app", keyTrust(t, signer.PublicKey(), false).attestor)))
	harness.Must(t, harness.Refused(admits(t, cluster, harness.Pod(cluster.NewNamespace(t), "app", image)), "could not check", "--allow-network"))
	if requests := server.Requests(); requests != nil {
		t.Errorf("reached with %q", requests)
	}
}

func TestMutualTLSThroughAProxy(t *testing.T) {
	server, signer := harness.NewRegistry(t, verifytest.RegistryOptions{}), verifytest.NewKeySigner()
	signAndAttest(server, "app", signer, verifytest.Legacy)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Host}))
	front.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	front.StartTLS()
	defer front.Close()
	// Only this proxy knows where registry.test is.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		target := must(net.Dial("tcp", front.Listener.Addr().String()))
		defer target.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, target) }()
		_, _ = io.Copy(target, client)
	}))
	defer proxy.Close()

	cert := harness.WriteFile(t, "cert.pem", string(must(cryptoutils.MarshalCertificateToPEM(front.Certificate()))))
	// As it is when cut out of a YAML file on Windows.
	key := harness.WriteFile(t, "key.pem", "\ufeff  "+strings.ReplaceAll(string(must(cryptoutils.MarshalPrivateKeyToPEM(front.TLS.Certificates[0].PrivateKey))), "\n", "\r\n  "))
	env := []string{"HTTPS_PROXY=" + proxy.URL, "NO_PROXY=none.test"}
	args := append([]string{"verify", "registry.test/app:v1", "--registry-cacert", cert, "--registry-server-name", "127.0.0.1"}, keyTrust(t, signer.PublicKey(), false).flags...)
	if o := run(t, harness.Binary(), env, args...); o.code == 0 {
		t.Error("let in with no client certificate")
	}
	if o := run(t, harness.Binary(), env, append(args, "--registry-client-cert", cert, "--registry-client-key", key)...); o.code != 0 {
		t.Errorf("%+v", o)
	}
}

func TestAKeyInASecret(t *testing.T) {
	server, signer, cluster := harness.NewRegistry(t, verifytest.RegistryOptions{}), verifytest.NewKeySigner(), harness.Shared(t)
	image, namespace := signAndAttest(server, "app", signer, verifytest.Bundle), cluster.NewNamespace(t)
	cluster.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: key}, stringData: {cosign.pub: %q}}`, namespace, signer.PublicKey()))
	if o := run(t, harness.Binary(), []string{"KUBECONFIG=" + cluster.Kubeconfig}, "verify", "--insecure-ignore-tlog", "--key", "k8s://"+namespace+"/key", image); o.code != 0 {
		t.Errorf("%+v", o)
	}
}
