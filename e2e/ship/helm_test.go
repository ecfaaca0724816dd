//go:build e2e

package ship

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const keyValues = `
signers: {secrets: [{namespace: tendtech-system, name: release-key}], ignoreTlog: true}
provenance: {builders: ["` + builder + `"]}
`

func TestG33_ChartsInstallUpgradeAndUninstall(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	p.StartControllers(t, "garbagecollector", "clusterrole-aggregation")
	p.kubectl(t, "label", "namespace", harness.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	shop := p.NewNamespace(t, appLabel+"=shop")
	p.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: tendtech-system}}
---
{apiVersion: v1, kind: Secret, metadata: {namespace: tendtech-system, name: release-key}, stringData: {cosign.pub: %q}}`, p.signer.PublicKey()))
	violators := p.createViolators(t, shop)

	mustHelm(t, p.Cluster, p.engineValues(), "install", "attestgate", engineChart)
	node := newNode(t, p.Cluster)
	template := node.template(t)
	harness.Must(t, p.Client.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: harness.Namespace, Name: "restricted"}, Spec: template.Spec}, client.DryRunAll))
	gate := node.start(t)
	mustHelm(t, p.Cluster, keyValues, "install", "policies", policyChart)
	p.waitForPolicies(t)

	t.Run("gate", func(t *testing.T) { p.checkGate(t, shop) })
	t.Run("platform", func(t *testing.T) { p.checkPlatform(t, shop) })
	t.Run("label", func(t *testing.T) { p.checkLabelIsProtected(t) })
	t.Run("background", func(t *testing.T) { p.checkBackground(t, violators) })
	t.Run("metrics", func(t *testing.T) { checkMetricsExist(t, gate) })

	// The upgrade turns on what was off, and moves from a key to a keyless signer under a private root.
	sigstore := verifytest.NewSigstore()
	p.release("shop/web:keyless", sigstore.Keyless("ci@tendtech.example", "https://id.tendtech.example", nil))
	p.kubectl(t, "apply", "--server-side", "--force-conflicts", "-f", engineChart+"/crds")
	mustHelm(t, p.Cluster, p.engineValues()+fmt.Sprintf(`
trust: {root: %q}
namespaceSelector: %s
exceptionNamespaces: [tendtech-system]
pinPodsOnly: true
rbac: {secretNamespaces: [tendtech-system]}
networkPolicy: {enabled: true, egress: [{ports: [{port: 443}]}]}
monitoring: {dashboard: true}
extraArgs: [--shutdown-delay=0s]`, sigstore.TrustedRoot(), appLabel), "upgrade", "attestgate", engineChart)
	checkNothingWasForbidden(t, gate)
	node.withdraw(gate)
	gate.Kill()
	harness.Must(t, p.Client.Delete(t.Context(), harness.Objects(t, // so as not to wait for it to run out
		"{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: attestgate, name: attestgate}}")[0]))
	gate = node.start(t)
	mustHelm(t, p.Cluster, `
signers: {identities: [{subject: ci@tendtech.example, issuer: "https://id.tendtech.example"}]}
policies: {requests-and-limits: {action: Audit}}`, "upgrade", "policies", policyChart)
	p.waitForPolicies(t)
	harness.Must(t, p.admit(t, pod(shop, "keyless", "")))
	harness.Must(t, harness.Refused(p.admit(t, pod(shop, "signed", sized)), "wrong signer"))
	t.Run("label under a namespace selector", func(t *testing.T) { p.checkLabelIsProtected(t) })
	checkNothingWasForbidden(t, gate)

	// Both charts go with no replica running, even though a policy guards every ClusterRole.
	p.Install(t, `
{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: keep-roles}, spec: {background: false, rules: [{name: keep,
  match: {resources: {kinds: [ClusterRole, ClusterRoleBinding], operations: [DELETE]}}, validate: {failureAction: Enforce, deny: {}}}]}}`)
	gate.Kill()
	harness.Must(t, harness.Refused(p.admit(t, pod(shop, "keyless", sized)), "failed calling webhook"))
	mustHelm(t, p.Cluster, "", "uninstall", "policies")
	mustHelm(t, p.Cluster, "", "uninstall", "attestgate")
	harness.Eventually(t, func() error {
		left := p.kubectl(t, "get", "-A", "-o", "name",
			"mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings,roles,rolebindings,deployments,services,secrets")
		for name := range strings.Lines(left) {
			// The records of what was generated stay, as those objects do.
			if strings.Contains(name, "attestgate") && name != "secret/attestgate-ledger\n" {
				return fmt.Errorf("%s is left", name)
			}
		}
		return p.admit(t, pod(shop, "unsigned", ""))
	})
	if left := p.kubectl(t, "get", "clusterpolicies", "-o", "name"); left != "clusterpolicy.kyverno.io/keep-roles\n" {
		t.Errorf("want only the policy that no chart made, got:\n%s", left)
	}
}

func checkNothingWasForbidden(t *testing.T, gate *harness.Gate) {
	t.Helper()
	for line := range strings.Lines(gate.Output()) {
		// The role for Apps comes with the policies, and takes a moment to be aggregated.
		if strings.Contains(line, "forbidden") && !strings.Contains(line, "tendtech.io") {
			t.Errorf("the gate lacks a permission: %s", line)
		}
	}
}

func (p *platform) checkGate(t *testing.T, shop string) {
	stored, err := p.Create(t, pod(shop, "signed", sized))
	harness.Must(t, err)
	if pinned := publicHost + "/shop/web:signed@" + p.signed.Digest; !strings.Contains(fmt.Sprint(stored.Object["spec"]), pinned) {
		t.Errorf("want %s in %v", pinned, stored.Object["spec"])
	}
	p.release("shop/web:stranger", verifytest.NewKeySigner())
	p.registry.Sign(p.registry.PushImage("shop/web:unattested"), p.signer, verifytest.Legacy, nil)
	for tag, reason := range map[string]string{"unsigned": ": unsigned", "stranger": "wrong signer", "unattested": "attestation missing"} {
		harness.Must(t, harness.Refused(p.admit(t, pod(shop, tag, sized)), "attestation-gate", reason))
	}
	harness.Must(t, p.admit(t, pod(p.NewNamespace(t), "unsigned", "")))
}

func (p *platform) checkPlatform(t *testing.T, shop string) {
	for policy, manifest := range map[string]string{
		"requests-and-limits":          pod(shop, "signed", ""),
		"no-embedded-credentials":      pod(shop, "signed", sized+", env: [{name: DB_PASSWORD, value: made-up}]"),
		"registry-only-images":         harness.Pod(shop, "direct", p.registry.Host+"/shop/web:signed"),
		"registry-only-apps":           strings.Replace(app(shop, "purpose: Shop"), publicHost, "elsewhere.example", 1),
		"no-embedded-credentials-apps": app(shop, "purpose: Shop, env: [{name: API_TOKEN, value: made-up}]"),
		"app-required-fields":          app(shop, ""),
		"app-expiry":                   app(shop, `purpose: Shop, expiry: "2020-01-01T00:00:00Z"`),
	} {
		harness.Must(t, harness.Refused(p.admit(t, manifest), policy+":"))
	}
	stored, err := p.Create(t, app(shop, "purpose: Shop"))
	harness.Must(t, err)
	spec, _, _ := unstructured.NestedMap(stored.Object, "spec")
	expiry, _ := time.Parse(time.RFC3339, fmt.Sprint(spec["expiry"]))
	if spec["owner"] != "admin" || fmt.Sprint(spec["dataScopes"]) != "[synthetic-only]" || time.Until(expiry).Round(time.Hour) != 720*time.Hour {
		t.Errorf("the defaults are wrong: %v", spec)
	}
}

func (p *platform) checkLabelIsProtected(t *testing.T) {
	p.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: developer},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: developer}]}`)
	developer, name := p.As(t, "developer"), p.NewNamespace(t, appLabel+"=shop")
	harness.Eventually(t, func() error {
		_, err := developer.Kubectl(t, "", "label", "namespace", name, "other=label")
		return err
	})
	var namespace corev1.Namespace
	harness.Must(t, p.Client.Get(t.Context(), client.ObjectKey{Name: name}, &namespace))
	delete(namespace.Labels, appLabel)
	harness.Must(t, harness.Refused(developer.Client.Update(t.Context(), namespace.DeepCopy()), "protect-app-label"))
	for _, subresource := range []string{"status", "finalize"} {
		harness.Must(t, harness.Refused(developer.Client.SubResource(subresource).Update(t.Context(), namespace.DeepCopy()), "protect-app-label"))
	}
	harness.Must(t, p.Client.Update(t.Context(), &namespace))
}
