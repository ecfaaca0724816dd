package policy_test

import (
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/attestgate/attestgate/policy"
)

const (
	restrictedProfile = "validate: {podSecurity: {level: restricted, version: latest}}"
	privilegedField   = "spec.containers.0.securityContext.privileged"
)

func TestPodSecurityRule(t *testing.T) {
	const message = `failed. It violates PodSecurity "restricted:latest": (Forbidden reason: privileged, container "app" must not set securityContext.privileged=true)`
	rule, bad := onePodRule("", restrictedProfile), celRequest(privilegedField, "true")
	expectVerdicts(t, rule, celRequest(), "pass")
	expectVerdicts(t, rule, bad, "!fail: Validation rule 'r' "+message)
	deployment := policy.Object{"apiVersion": "apps/v1", "kind": "Deployment", "spec": policy.Object{"template": policy.Object{"spec": bad.Object["spec"]}}}
	expectVerdicts(t, rule, policy.NewRequest(deployment), "!fail: Validation rule 'autogen-r' "+message)
}

func TestG27_PodSecurityExceptionLiftsOnlyWhatItNames(t *testing.T) {
	manifests := onePodRule("", restrictedProfile) + `
---
{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e, namespace: gate}, spec: {exceptions: [{policyName: p, ruleNames: [r]}],
  match: {any: [{resources: {names: [web]}}]}, podSecurity: [{controlName: Privileged Containers, images: ['r.example/*']}]}}`
	expectVerdicts(t, manifests, celRequest(), "pass")
	expectVerdicts(t, manifests, celRequest(privilegedField, "true"), "skip: rule is skipped due to policy exceptions gate/e")
	for _, other := range [][2]string{{"spec.hostPID", "true"}, {"metadata.name", "other"}, {"spec.containers.0.image", "evil.test/r.example/app"}} {
		expectVerdicts(t, manifests, celRequest(privilegedField, "true", other[0], other[1]), "!fail")
	}
}

func TestOldPodSecurityViolationExcusesNoNewOne(t *testing.T) {
	for want, edit := range map[string][2]string{
		"skip":  {"metadata.labels.app", "renamed"},
		"!fail": {"spec.ephemeralContainers", "[{name: debug, securityContext: {privileged: true}}]"},
	} {
		update := celRequest("spec.hostPID", "true", edit[0], edit[1])
		update.Operation = admissionv1.Update
		update.OldObject = func() (policy.Object, error) { return celRequest("spec.hostPID", "true").Object, nil }
		expectVerdicts(t, onePodRule("", restrictedProfile), update, want)
	}
}

func BenchmarkPodSecurityRule(b *testing.B) { benchmarkPodRule(b, restrictedProfile) }
