//go:build e2e

package background

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

func namespacedPolicy(action string) string {
	return fmt.Sprintf(`{apiVersion: kyverno.io/v1, kind: Policy, metadata: {namespace: NS, name: tenant},
		spec: {rules: [{name: r, match: {any: [{resources: {kinds: [ServiceAccount]}}]}, %s}]}}`, action)
}

// grant gives a user rules in the whole cluster.
func (s *scene) grant(user string, rules ...string) {
	s.apply(fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [%s]}", user, strings.Join(rules, ", ")),
		fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}`, user))
}

func TestG26_APolicyWritesOnlyWhatItsAuthorCouldInItsNamespace(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	s.grant("tenant", `{apiGroups: [kyverno.io, "", rbac.authorization.k8s.io], resources: [policies, configmaps, rolebindings], verbs: ["*"]}`)
	tenant, other := s.As(t, "tenant"), s.NewNamespace(t)
	for action, refusal := range map[string]string{
		"generate: {apiVersion: v1, kind: ConfigMap, name: x, namespace: " + other + "}":                                                      "namespace",
		"mutate: {targets: [{apiVersion: v1, kind: ConfigMap, namespace: " + other + "}], patchStrategicMerge: {data: {a: b}}}":               "namespace",
		"generate: {apiVersion: v1, kind: Secret, name: x}":                                                                                   "its author tenant may not create secrets in namespace NS",
		"mutate: {targets: [{apiVersion: v1, kind: Secret, name: x}], patchStrategicMerge: {data: {a: b}}}":                                   "may not get, patch secrets",
		`generate: {apiVersion: v1, kind: "{{request.object.metadata.labels.kind}}", name: x}`:                                                "may not create *.*",
		`generate: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, name: x, data: {roleRef: {kind: ClusterRole, name: admin}}}`: "may not bind clusterroles",
	} {
		harness.Eventually(t, func() error {
			_, err := tenant.Create(t, s.text(namespacedPolicy(action)))
			return harness.Refused(err, s.text(refusal))
		})
	}
	s.grant("patcher", `{apiGroups: [kyverno.io, ""], resources: [clusterpolicies, configmaps], verbs: [create, get, patch]}`)
	patcher := s.As(t, "patcher")
	harness.Eventually(t, func() error {
		_, err := patcher.Create(t, clusterPolicy("wide", "", `{name: r, match: {any: [{resources: {kinds: [LimitRange]}}]},
			mutate: {targets: [{apiVersion: v1, kind: ConfigMap, namespace: "team-*", name: x}], patchStrategicMerge: {data: {a: b}}}}`), client.DryRunAll)
		return harness.Refused(err, "may not list configmaps")
	})
	_, err := s.Create(t, s.text(namespacedPolicy("generate: {apiVersion: v1, kind: Namespace, name: escaped}")))
	harness.Must(t, harness.Refused(err, "cluster scope"))

	tenant.Install(t, s.text(namespacedPolicy(`generate: {apiVersion: v1, kind: ConfigMap, name: x, namespace: "{{request.object.metadata.labels.to}}"}`)))
	outward := s.apply(account("outward", "labels: {to: "+other+"}"))
	s.apply(account("inward", "labels: {to: NS}"))
	s.awaitData(s.configMap("x"), "<nil>")
	s.awaitEvent(outward, "policy NS/tenant/r error")
	s.hasData(s.named("ConfigMap", other, "x"), gone)
}

func trackingLabels(trigger object) string {
	return strings.ReplaceAll(`labels: {app.kubernetes.io/managed-by: kyverno, G/policy-name: copy, G/policy-namespace: "", G/rule-name: copy, G/trigger-kind: ServiceAccount,
		G/trigger-version: v1, G/trigger-group: "", G/trigger-namespace: NS, G/trigger-uid: `+string(trigger.GetUID())+"}", "G/", "generate.kyverno.io/")
}

func TestG26_TrackingLabelsAreNoProof(t *testing.T) {
	s := newScene(t)
	a, b := s.apply(account("a", "")), s.apply(account("b", ""))
	taken := s.apply(configMap("for-a", trackingLabels(a), "mine: a"))
	s.StartGate(t)
	policy := s.apply(clusterPolicy("copy", "generateExisting: true", copyRule("ServiceAccount", "", "synchronize: true")))
	s.awaitData(s.configMap("for-b"), "map[of:b]")
	seal := "annotations: {attestgate.io/seal: '" + s.field(s.configMap("for-b"), "metadata", "annotations", "attestgate.io/seal") + "'}, "
	copied := s.apply(configMap("copied", seal+trackingLabels(b), "mine: b"))
	s.apply(configMap("for-a", seal+trackingLabels(a), "mine: a"))
	plain := s.apply(configMap("for-c", "", "mine: c"))
	s.awaitEvent(s.apply(account("c", "")), "ConfigMap NS/for-c is left alone")
	s.delete(a)
	s.delete(policy)
	s.awaitData(s.configMap("for-b"), gone)
	s.awaitRecords("generated", "0")
	s.hasData(taken, "map[mine:a]")
	s.hasData(copied, "map[mine:b]")
	s.hasData(plain, "map[mine:c]")
}

func TestG26_WhatKyvernoGeneratedIsAdoptedOnce(t *testing.T) {
	s := newScene(t)
	policy := s.Apply(t, s.text(clusterPolicy("copy", "", copyRule("ServiceAccount", "", "synchronize: true"))))[0]
	a, b := s.apply(account("a", "")), s.apply(account("b", ""))
	inherited, unasked := s.apply(configMap("for-a", trackingLabels(a), "of: stale")), s.apply(configMap("unasked", trackingLabels(a), "mine: x"))
	late := s.apply(configMap("for-b", "", "mine: b"))
	gate := s.StartGate(t, "--admission-only")
	s.apply(account("c", ""))
	gate.Stop()
	s.hasData(inherited, "map[of:stale]")
	if s.records("trigger")+s.records("generated") != "00" {
		t.Error("admission-only mode wrote a record")
	}

	gate = s.StartGateAt(t, gate.Address)
	s.awaitData(inherited, "map[of:a]")
	if s.get(inherited).GetUID() != inherited.GetUID() {
		t.Error("the object was replaced")
	}
	s.awaitLedger(`"Adopting":{}`)
	gate.Stop()
	s.apply(configMap("for-b", trackingLabels(b), "mine: b"))
	s.StartGateAt(t, gate.Address)
	s.patch(policy, `{"spec":{"generateExisting":true}}`)
	s.awaitData(s.configMap("for-c"), "map[of:c]")
	s.delete(policy)
	s.awaitData(inherited, gone)
	s.awaitRecords("generated", "0")
	s.hasData(unasked, "map[mine:x]")
	s.hasData(late, "map[mine:b]")
}

func TestAMissingPermissionIsNamedAtAdmissionAndInTheStatus(t *testing.T) {
	s := newScene(t)
	s.grant("gate", `{apiGroups: [kyverno.io, wgpolicyk8s.io, admissionregistration.k8s.io, coordination.k8s.io, authorization.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io], resources: ["*"], verbs: ["*"]}`,
		`{apiGroups: [""], resources: [secrets, namespaces, serviceaccounts, events], verbs: ["*"]}`)
	stored := s.Apply(t, s.text(clusterPolicy("stored", "", copyRule("ServiceAccount", "", ""))))[0]
	s.As(t, "gate").StartGate(t)
	refusal := s.text("rule copy: the gate may not create configmaps in namespace NS")
	if message := s.WaitFor(t, stored, "Ready", "False"); !strings.Contains(message, refusal) {
		t.Errorf("the status says %q", message)
	}
	_, err := s.Create(t, s.text(clusterPolicy("submitted", "", copyRule("ServiceAccount", "", ""))))
	harness.Must(t, harness.Refused(err, refusal))
	if message := s.WaitFor(t, s.apply(clusterPolicy("scanned", "", needsTeam)), "Ready", "True"); !strings.Contains(message, "may not get, list, watch configmaps") {
		t.Errorf("the status says %q", message)
	}
}

func TestG23_WorkersOutliveARuleThatCannotBeEvaluated(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	const divides = "preconditions: [{key: '{{ divide(`1`, to_number(request.object.metadata.labels.by)) }}', operator: Equals, value: 1}]"
	s.apply(clusterPolicy("copy", "", strings.Replace(copyRule("ServiceAccount", "", ""), "generate:", divides+", generate:", 1)))
	s.awaitEvent(s.apply(account("zero", "labels: {by: '0'}")), "divide")
	s.apply(account("one", "labels: {by: '1'}"))
	s.awaitData(s.configMap("for-one"), "map[of:one]")
}
