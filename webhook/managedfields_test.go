package webhook

import (
	"strings"
	"testing"

	"github.com/attestgate/attestgate/webhook/webhooktest"
)

const managedPod = `{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web, managedFields: [{manager: intruder}]},
	spec: {containers: [{name: web, image: nginx}]}}`

func ruleFixture(t *testing.T, rule string) *fixture {
	return newFixture(t, "\nmetadata: {name: p}\nspec: {validationFailureAction: Enforce, background: false, rules: [{name: r, match: {any: [{resources: {kinds: [Pod]}}]}, "+rule+"}]}")
}

func denyIf(expression string) string {
	return `validate: {deny: {conditions: {all: [{key: "{{ ` + expression + ` }}", operator: Equals, value: true}]}}}`
}

func celRule(expression string) string {
	return `validate: {cel: {expressions: [{expression: "` + expression + `"}]}}`
}

func TestRulesThatCanReachManagedFieldsSeeThem(t *testing.T) {
	for _, rule := range []string{
		`validate: {pattern: {metadata: {X(managedFields): "null"}}}`,
		denyIf("request.object.metadata.managedFields[0].manager == 'intruder'"),
		denyIf("contains(to_string(request.object), 'intruder')"),
		denyIf("contains(to_string(request), 'intruder')"),
		denyIf("contains(to_string(@), 'intruder')"),
		denyIf("length(keys(request.object.metadata)) == `3`"),
		denyIf("contains(to_string(request.object.*), 'intruder')"),
		denyIf("contains(to_string(request.{{ 'object' }}), 'intruder')"),
		"context: [{name: all, variable: {jmesPath: request.object}}], " + denyIf("contains(to_string(all.metadata), 'intruder')"),
		celRule("size(object.metadata) == 2"),
		celRule("true &&\\nobject.metadata.all(key, !key.startsWith('managed'))"),
		celRule("object['metadata'].size() == 2"),
	} {
		f := ruleFixture(t, rule)
		if webhooktest.Admit(f, webhooktest.NewRequest(managedPod)).Denial == "" {
			t.Errorf("%s did not see them", rule)
		}
		wantAdmitted(t, webhooktest.Admit(f, webhooktest.NewRequest(strings.Replace(managedPod, ", managedFields: [{manager: intruder}]", "", 1))))
	}
}

func TestOtherRulesNeitherDecodeNorDropManagedFields(t *testing.T) {
	for _, rule := range []string{
		denyIf("request.object.metadata.name == 'db' || length(request.object.spec.containers[?contains(@.image, 'db')]) > `0`"),
		celRule("object.metadata.name.startsWith('w') && object.?spec.containers.hasValue()"),
		`mutate: {patchStrategicMerge: {metadata: {labels: {team: red}}}}`,
		`mutate: {patchesJson6902: '[{op: replace, path: /metadata, value: {namespace: shop, name: other}}]'}`,
	} {
		f := ruleFixture(t, rule)
		if f.Policies().ReadsManagedFields() {
			t.Errorf("%s has them decoded", rule)
		}
		wantAdmitted(t, webhooktest.Admit(f, webhooktest.NewRequest(managedPod)), `"managedFields":[{"manager":"intruder"}]`)
	}
}
