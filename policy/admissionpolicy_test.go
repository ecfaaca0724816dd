package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

func admissionManifests(kind, spec string, bindings ...string) string {
	const header = "{apiVersion: admissionregistration.k8s.io/v1beta1, kind: "
	text := header + kind + "AdmissionPolicy, metadata: {name: p}, spec: {" + spec +
		", matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}}}"
	for i, binding := range bindings {
		text += fmt.Sprintf("\n---\n%s%sAdmissionPolicyBinding, metadata: {name: b%d}, spec: {policyName: p, %s}}", header, kind, i, binding)
	}
	return text
}

func TestValidatingAdmissionPolicyBindings(t *testing.T) {
	const deny, pods = "validations: [{expression: 'false', message: m}]", "apiGroups: ['*'], apiVersions: ['*'], resources: [pods]"
	expectVerdicts(t, admissionManifests("Validating", deny), celRequest(), "!fail: m;")
	expectVerdicts(t, admissionManifests("Validating", deny), celRequest("kind", "Service"), "")
	expectVerdicts(t, admissionManifests("Validating", deny, "validationActions: [Warn, Audit]", "validationActions: [Deny]"), celRequest(), "fail: m;!fail: m;")
	for resources, want := range map[string]string{
		"namespaceSelector: {matchLabels: {env: prod}}":         "!fail",
		"namespaceSelector: {matchLabels: {env: dev}}":          "",
		"objectSelector: {matchLabels: {app: web}}":             "!fail",
		"objectSelector: {matchLabels: {app: db}}":              "",
		"resourceRules: [{" + pods + ", resourceNames: [web]}]": "!fail",
		"resourceRules: [{" + pods + ", resourceNames: [db]}]":  "",
		"resourceRules: [{" + pods + ", operations: [UPDATE]}]": "",
		"resourceRules: [{" + pods + ", scope: Cluster}]":       "",
		"excludeResourceRules: [{" + pods + "}]":                "",
		"objectSelectors: {}":                                   "invalid: objectSelectors",
	} {
		expectVerdicts(t, admissionManifests("Validating", deny, "validationActions: [Deny], matchResources: {"+resources+"}"), celRequest(), want)
	}
}

func TestValidatingAdmissionPolicy(t *testing.T) {
	const selected, configMaps = "paramRef: {selector: {matchLabels: {limit: pods}}}", "paramKind: {apiVersion: v1, kind: ConfigMap}, "
	for spec, want := range map[string]string{
		"validations: [{expression: 'object.nope == 1'}]":                                         "!error",
		"failurePolicy: Ignore, validations: [{expression: 'object.nope == 1'}]":                  "error",
		"auditAnnotations: [{key: a, valueExpression: 'string(object.nope)'}]":                    "!error",
		"matchConditions: [{name: a, expression: 'false'}], validations: [{expression: 'false'}]": "skip",
		configMaps + "validations: [{expression: 'int(params.data.max) > 0'}]":                    "!fail",
		configMaps + "validations: [{expression: 'size(params.items) == 2'}]":                     "pass",
		"mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{}]'}}]":           "invalid: not a field of ValidatingAdmissionPolicy",
	} {
		expectVerdicts(t, admissionManifests("Validating", spec, selected), celRequest(), want)
	}
}

func TestMutatingAdmissionPolicy(t *testing.T) {
	const spec = `paramKind: {apiVersion: v1, kind: ConfigMap}, variables: [{name: app, expression: object.metadata.labels.app}], mutations: [
  {patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'app': variables.app + '-' + params.metadata.name}}}"}},
  {patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels/copy', value: variables.app}]"}}]`
	manifests, request := admissionManifests("Mutating", spec, "paramRef: {selector: {matchLabels: {limit: pods}}}"), celRequest()
	patched := expectVerdicts(t, manifests, request, "pass")
	if got := tree.Text(tree.Get(patched, "metadata", "labels")); got != `{"app":"web-loose-tight","copy":"web-loose-tight"}` {
		t.Errorf("the labels are %s", got)
	}
	if !tree.Equal(request.Object, celRequest().Object) || !tree.Equal(patched["spec"], request.Object["spec"]) {
		t.Error("more than the labels changed")
	}
	expectVerdicts(t, admissionManifests("Mutating", "mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{}'}}]"), request, "pass")
	expectVerdicts(t, strings.Replace(manifests, "op: 'add'", "op: 'replace'", 1), request, "!error: JSON Patch")
}
