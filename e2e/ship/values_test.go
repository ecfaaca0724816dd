//go:build e2e

package ship

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestUnsafeOrMistypedValuesDoNotRender(t *testing.T) {
	const signer = "signers: {keys: [awskms:///alias/release]}\n"
	exclude := func(item string) string { return signer + "policies: {attestation-gate: {exclude: [" + item + "]}}" }
	for _, c := range []struct{ chart, values, want string }{
		{policyChart, "", "no trusted signer is set"},
		{policyChart, "signers: {identities: [{issuer: x}]}", "subject"},
		{policyChart, signer + "registries: []", "registries"},
		{policyChart, signer + `registries: ["*"]`, "registries"},
		{policyChart, signer + "policies: {app-expiry: {action: enforced}}", "Enforce"},
		{policyChart, signer + "policies: {attestation_gate: {action: Audit}}", "attestation_gate"},
		{policyChart, exclude("{}"), "exclude"},
		{policyChart, exclude("{namespaceSelector: {}}"), "namespaceSelector"},
		{policyChart, exclude("{namespaceSelector: {matchLabels: {}}}"), "matchLabels"},
		{policyChart, exclude("{selector: {matchLabels: {any: tenant}}}"), "namespaces"},
		{engineChart, "replicaCount: 3", "replicaCount"},
		{engineChart, "clientNames: [kube-apiserver]", "need each other"},
		{engineChart, "image: {digest: abc}", "digest"},
	} {
		_, err := helm(t, nil, c.values, "template", c.chart)
		if err := harness.Refused(err, c.want); err != nil {
			t.Errorf("%s: %v", c.values, err)
		}
	}
}

func TestExclusionsCoverOnlyWhatTheyName(t *testing.T) {
	policies := harness.WriteFile(t, "policies.yaml", mustHelm(t, nil, `
policies:
  attestation-gate: {enabled: false}
  requests-and-limits:
    exclude:
      - {namespaces: [legacy]}
      - {namespaceSelector: {matchLabels: {stage: migration}}}
      - {namespaces: [shop], selector: {matchLabels: {example.com/job: import}}}`, "template", policyChart))
	const spec = `spec: {containers: [{name: web, image: ` + publicHost + `/web}]}`
	for _, c := range []struct {
		namespace, stage, labels string
		excluded                 bool
	}{
		{"shop", "live", "", false},
		{"shop", "live", "labels: {example.com/job: export}", false},
		{"shop", "live", "labels: {example.com/job: import}", true},
		{"other", "live", "labels: {example.com/job: import}", false},
		{"other", "migration", "", true},
		{"legacy", "live", "", true},
	} {
		for _, format := range []string{
			"{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: %s, %s}, %s}",
			"{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: %s}, spec: {template: {metadata: {%s}, %s}}}",
		} {
			object := fmt.Sprintf(format, c.namespace, c.labels, spec)
			cmd := exec.Command(harness.Binary(), "apply", policies, "--resource", "-")
			cmd.Stdin = strings.NewReader(fmt.Sprintf("---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s: x, stage: %s}}}\n---\n%s",
				c.namespace, appLabel, c.stage, object))
			out, err := harness.Run(cmd)
			if refused := strings.Contains(out, "must declare CPU"); refused == c.excluded || (err == nil) != c.excluded {
				t.Errorf("%s in stage %s: want excluded=%t, got %v\n%s", object, c.stage, c.excluded, err, out)
			}
		}
	}
}

func TestTheExampleJobRunsOnTheExampleOverlay(t *testing.T) {
	job := func(manifest string) (string, error) {
		cmd := exec.Command("examples/ci/check-policies.sh", policyChart+"/tests", "examples/kustomize/staging", harness.WriteFile(t, "app.yaml", manifest))
		path := []string{filepath.Dir(harness.Binary()), filepath.Dir(harness.Tool(t, "kubectl")), os.Getenv("PATH")}
		cmd.Dir, cmd.Env = harness.Path(), append(os.Environ(), "PATH="+strings.Join(path, ":"))
		return harness.Run(cmd)
	}
	if out, err := job(app("shop", "purpose: Shop, owner: alice")); err != nil {
		t.Error(out, err)
	}
	if out, err := job(app("shop", "owner: alice")); err == nil || !strings.Contains(out, "app-required-fields") {
		t.Errorf("an App with no purpose passed: %v\n%s", err, out)
	}
}

// The test stands in for cert-manager, and only parses what is for the Prometheus Operator.
func TestTheGateRunsWithEveryOption(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, engineChart+"/crds")
	var kinds []string
	for _, object := range harness.Objects(t, mustHelm(t, nil, fmt.Sprintf(`
certManager: {enabled: true}
monitoring: {serviceMonitor: true, alerts: true, labels: {release: prometheus}}
admissionOnly: true
pprof: true
otlpEndpoint: http://127.0.0.1:4317
excludedNamespaces: []
trust: {tufMirror: "https://127.0.0.1", tufRoot: %q}
registry: {allowHTTP: true, pullSecrets: [a, b]}
rbac: {secretNamespaces: [], writeRules: [], extraSelectors: [{a: b}]}
extraArgs: [--shutdown-delay=0s]`, verifytest.NewTUFRepository(verifytest.NewSigstore().TrustedRoot()).Root()), "template", engineChart)) {
		spec, _ := object.Object["spec"].(map[string]any)
		switch object.GroupVersionKind().Group {
		case "monitoring.coreos.com":
			kinds = append(kinds, object.GetKind()+" "+object.GetLabels()["release"])
		case "cert-manager.io":
			if hosts, ok := spec["dnsNames"].([]any); ok {
				chain, key, err := certutil.GenerateSelfSignedCertKey(hosts[0].(string), []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
				harness.Must(t, err)
				c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}, stringData: {tls.crt: %q, ca.crt: %[3]q, tls.key: %q}}",
					harness.Namespace, spec["secretName"], chain, key))
			}
		default:
			harness.Must(t, c.Client.Create(t.Context(), object, client.FieldValidation("Strict")))
		}
	}
	if got := strings.Join(kinds, ", "); got != "PrometheusRule prometheus, ServiceMonitor prometheus" {
		t.Errorf("for Prometheus there is: %s", got)
	}
	gate := newNode(t, c).start(t)
	harness.Eventually(t, func() error {
		_, err := c.Create(t, "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: idle}, spec: {rules: [{name: idle, match: {resources: {kinds: [Pod]}}}]}}", client.DryRunAll)
		return harness.Refused(err, "denied the request")
	})
	checkNothingWasForbidden(t, gate)
}
