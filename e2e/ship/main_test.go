//go:build e2e

// Package ship tests what is shipped: the charts, the examples, the image and the archives.
package ship

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	engineChart = harness.Path("charts", "attestgate")
	policyChart = harness.Path("charts", "attestgate-policies")
)

const (
	// publicHost is the policy chart's default registry. The gate reads it from a mirror.
	publicHost = "registry.tendtech.example"
	builder    = "https://ci.tendtech.example/release"
	appLabel   = "tendtech.io/app"
)

// helm runs helm with values given as YAML. Without a cluster it can only render.
func helm(t testing.TB, c *harness.Cluster, values string, args ...string) (string, error) {
	t.Helper()
	if values != "" {
		args = append(args, "--values", harness.WriteFile(t, "values.yaml", values))
	}
	cmd := exec.Command(harness.Tool(t, "helm"), append(args, "--namespace", harness.Namespace)...)
	kubeconfig := os.DevNull
	if c != nil {
		kubeconfig = c.Kubeconfig
	}
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "HOME="+t.TempDir())
	return harness.Run(cmd)
}

func mustHelm(t testing.TB, c *harness.Cluster, values string, args ...string) string {
	t.Helper()
	out, err := helm(t, c, values, args...)
	harness.Must(t, err)
	return out
}

// platform is a cluster, and a registry with a private CA that holds shop/web:signed and shop/web:unsigned.
type platform struct {
	*harness.Cluster
	registry *verifytest.Registry
	signer   *verifytest.Signer
	signed   registry.Image
}

func newPlatform(t *testing.T) *platform {
	p := &platform{
		Cluster:  harness.NewCluster(t, harness.Path("examples", "app-crd.yaml")),
		registry: harness.NewRegistry(t, verifytest.RegistryOptions{TLS: true}),
		signer:   verifytest.NewKeySigner(),
	}
	p.registry.PushImage("shop/web:unsigned")
	p.signed = p.release("shop/web:signed", p.signer)
	return p
}

func (p *platform) release(repoTag string, signer *verifytest.Signer) registry.Image {
	image := p.registry.PushImage(repoTag)
	p.registry.Sign(image, signer, verifytest.Bundle, nil)
	p.registry.Attest(image, signer, verifytest.Bundle, "https://slsa.dev/provenance/v1",
		json.RawMessage(`{"runDetails": {"builder": {"id": "`+builder+`"}}}`))
	return image
}

// engineValues point the gate at the registry.
func (p *platform) engineValues() string {
	return fmt.Sprintf("registry: {mirrors: {%s: %q}, caBundle: %q, allowNetworks: [127.0.0.0/8]}\n", publicHost, p.registry.Host, p.registry.CA())
}

// admit asks whether an object would be admitted.
func (p *platform) admit(t testing.TB, manifest string) error {
	_, err := p.Create(t, manifest, client.DryRunAll)
	return err
}

func (p *platform) kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := p.Kubectl(t, "", args...)
	harness.Must(t, err)
	return out
}

func (p *platform) waitForPolicies(t testing.TB) {
	t.Helper()
	for _, policy := range harness.Objects(t, p.kubectl(t, "get", "clusterpolicies", "-o", `jsonpath={range .items[*]}{@}{"\n---\n"}{end}`)) {
		p.WaitFor(t, policy, "Ready", "True")
	}
}

const sized = `resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 10m, memory: 8Mi}}`

// pod returns a Pod that runs a tag of shop/web, with more fields for its container.
func pod(namespace, tag, fields string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, generateName: web-},
  spec: {containers: [{name: web, image: "%s/shop/web:%s", %s}]}}`, namespace, publicHost, tag, fields)
}

func app(namespace, fields string) string {
	return fmt.Sprintf(`{apiVersion: tendtech.io/v1alpha1, kind: App, metadata: {namespace: %s, generateName: app-},
  spec: {image: %s/shop/web, tier: sandbox, %s}}`, namespace, publicHost, fields)
}
