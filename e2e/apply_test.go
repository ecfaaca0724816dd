//go:build e2e

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
)

const previewedPolicy = `apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: preview}
spec:
  rules:
    - name: allowed-image
      match: {any: [{resources: {kinds: [Pod], namespaceSelector: {matchLabels: {preview: "true"}}}}]}
      context:
        - {name: allowed, configMap: {name: allowed, namespace: "{{request.namespace}}"}}
      validate:
        pattern: {spec: {containers: [{image: "{{allowed.data.image}}"}]}}
`

func TestApplyPreviewsAPolicyOnTheCluster(t *testing.T) {
	c := harness.Shared(t)
	selected, other := c.NewNamespace(t, "preview=true"), c.NewNamespace(t)
	c.Apply(t, strings.Join([]string{
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: allowed, namespace: " + selected + "}, data: {image: nginx}}",
		harness.Pod(selected, "good", "nginx"), harness.Pod(selected, "bad", "busybox"), harness.Pod(other, "outside", "busybox"),
	}, "\n---\n"))
	policy := harness.WriteFile(t, "policy.yaml", previewedPolicy)
	preview := func(as *harness.Cluster, wantCode int, want string, flags ...string) {
		t.Helper()
		cmd := exec.Command(harness.Binary(), append([]string{"apply", policy, "--cluster", "--kubeconfig", as.Kubeconfig}, flags...)...)
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != wantCode || !strings.Contains(string(output), want) {
			t.Errorf("%v: %v, want exit code %d and %q in:\n%s", flags, cmd.ProcessState, wantCode, want, output)
		}
	}
	preview(c, 1, "resource "+selected+"/Pod/bad failed")
	preview(c, 1, "pass: 1, fail: 1, warn: 0, error: 0", "--namespace", selected)
	preview(c, 0, "pass: 1, fail: 0", "--resource", "good")
	preview(c, 0, "no rule selects any", "--namespace", other)
	preview(c, 1, `no object named "gone"`, "--resource", "gone")
	preview(c.As(t, "nobody"), 1, "403 Forbidden")

	policy = harness.WriteFile(t, "admission-policy.yaml", `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]},
  validations: [{expression: "object.metadata.name == 'good'"}]}}`)
	preview(c, 1, "pass: 1, fail: 1, warn: 0, error: 0", "--namespace", selected)
}
