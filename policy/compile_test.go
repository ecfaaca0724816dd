package policy_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestCompileNamesTheFieldAtFault(t *testing.T) {
	const deny = "validate: {deny: {}}"
	key := keyEntry(verifytest.NewKeySigner())
	images := func(entry string) string { return "verifyImages: [{imageReferences: ['*'], " + entry + "}]" }
	for _, c := range []struct {
		rule, want string
		edits      []string
	}{
		{rule: "context: []", want: "spec.rules[0]: Required value: needs one of validate, mutate"},
		{rule: deny + ", mutate: {patchStrategicMerge: {a: b}}", want: "only one of validate and mutate"},
		{rule: "validate: {deny: {}, pattern: {a: b}}", want: "spec.rules[0].validate: Forbidden"},
		{rule: "validate: {manifests: {repository: x}}", want: "does not support validate.manifests"},
		{rule: "validate: {assert: {object: {}}}", want: "does not support validate.assert"},
		{rule: "validate: {failureAction: Enfroce, deny: {}}", want: "validate.failureAction: Unsupported value"},
		{rule: "validate: {pattern: {+(a): b}}", want: "for patches"},
		{rule: "validate: {pattern: {a: $(./../b)}}", want: "points at no"},
		{rule: "validate: {foreach: [{list: request.object.a, foreach: [{list: element, denny: {}}]}]}", want: "denny"},
		{rule: "validate: {message: '{{ element.name }}', foreach: [{list: request.object.a, deny: {}}]}", want: `validate.message: Invalid value: unknown variable "element"`},
		{rule: "validate: {deny: {conditions: {al: []}}}", want: `unknown field "al"`},
		{rule: denyIf("a", "Like", "b"), want: `unknown operator "Like"`},
		{rule: denyIf("{{ requst.object }}", "Equals", "b"), want: `unknown variable "requst"`},
		{rule: denyIf("{{ request.object[ }}", "Equals", "b"), want: "validate.deny.conditions"},
		{rule: denyIf("{{ size_of(request) }}", "Equals", "b"), want: "size_of"},
		{rule: denyIf("{{ request.userInfo.username }}", "Equals", "b"), edits: []string{"spec.background=true"}, want: "set spec.background to false"},
		{rule: deny + ", exclude: {clusterRoles: [x]}", edits: []string{"spec.background=true"}, want: "set spec.background to false"},
		{rule: deny + ", match: {any: [{resources: {kinds: [Pod]}}], all: [{resources: {kinds: [Pod]}}]}", want: "only one of any, all"},
		{rule: deny + ", match: {resources: {names: ['{{ request.name }}']}}", want: "variables are not allowed"},
		{rule: deny + ", match: {}", want: "match: Required"},
		{rule: deny + ", match: {resources: {namespaces: [x]}}", edits: inShop, want: "cannot filter on namespaces"},
		{rule: deny, edits: []string{"spec.admission=false"}, want: "cannot both be off"},
		{rule: deny, edits: []string{"metadata.name=" + strings.Repeat("n", 64)}, want: "metadata.name: Too long"},
		{rule: deny, edits: []string{"spec.webhookConfiguration.timeoutSeconds=31"}, want: "webhookConfiguration.timeoutSeconds"},
		{rule: deny, edits: []string{"metadata.annotations={attestgate.io/newest: 'true'}"}, want: "attestgate.io/newest-attestation"},
		{rule: "mutate: {patchesJson6902: '[{op: put, path: /a}]'}", want: `unknown op "put"`},
		{rule: "mutate: {patchStrategicMerge: {X(a): b}}", want: "only the anchors"},
		{rule: "generate: {kind: Secret}", want: "needs kind and name"},
		{rule: images("type: Notary"), want: "does not support type Notary"},
		{rule: images("attestors: [{entries: [{keys: {publicKeys: nonsense}}]}]"), want: "attestors[0].entries[0].keys"},
		{rule: images("attestors: [{entries: [{}]}]"), want: "exactly one of"},
		{rule: images("attestors: [{entries: []}]"), want: "would trust anyone"},
		{rule: images("attestors: [{count: 2, entries: [" + key + "]}]"), want: "count: 2"},
		{rule: images("attestations: [{type: t, attestors: [{entries: [{annotations: {a: b}, " + key[1:] + "]}]}]"), want: "only a signature carries them"},
		{rule: images("attestations: [{type: t}]"), want: "attestations[0].attestors: Required value: an attestation with no attestor"},
	} {
		if _, err := policy.Compile(wirePolicy(t, c.rule, c.edits...)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %v:\n got %v\nwant %s", c.rule, c.edits, err, c.want)
		}
	}
}

func TestWhatIsNotReadGetsOneWarning(t *testing.T) {
	for rule, want := range map[string]int{
		"validate: {pattern: {spec: {containers: [{name: a}, {name: b}]}}}":    1,
		"validate: {pattern: {spec: {^(containers): [{name: a}, {name: b}]}}}": 0,
		"validate: {anyPattern: [{a: [b]}, {c: d}]}":                           0,
	} {
		if warnings := ruleSet(t, rule).Policies()[0].Warnings; len(warnings) != want {
			t.Errorf("%s: %q", rule, warnings)
		}
	}
}

func TestAStoredPolicyWithEmptyActionsCompiles(t *testing.T) {
	set := ruleSet(t, "mutate: {patchStrategicMerge: {a: b}}, validate: {allowExistingViolations: true}, generate: {clone: {}, cloneList: {}}, exclude: {resources: {}}")
	decide(&policy.Engine{}, set, policy.NewRequest(podOf(t, "a"))).expect(t, "pass")
}

func TestABrokenPolicyFailsClosedForWhatItMatches(t *testing.T) {
	rule := "match: {resources: {kinds: [Pod], namespaces: [shop]}}, " + denyIf("a", "Like", "b")
	run := func(object policy.Object, edits ...string) decision {
		broken := policy.Broken(wirePolicy(t, rule, edits...), errors.New("unknown operator"))
		return decide(&policy.Engine{}, policy.NewSet([]*policy.Policy{broken}, nil), policy.NewRequest(object))
	}
	run(podOf(t, "a")).expectRefused(t, "does not compile: unknown operator")
	run(workload(t, "Deployment", podSpec("a"))).expectRefused(t)
	run(edited(podOf(t, "a"), "metadata.namespace", "other")).expect(t, "")
	run(podOf(t, "a"), "spec.validationFailureAction=Audit").expectAdmitted(t)
}

func TestRoutesCoverWhatRulesSelect(t *testing.T) {
	const name = `{"key":"kubernetes.io/metadata.name","operator":"In","values":["shop"]}`
	for _, c := range []struct {
		rule, want string
		edits      []string
	}{
		{rule: "validate: {pattern: {a: b}}", want: `"Kind":"Pod","SubResource":"","Operations":["CREATE","UPDATE"],"NamespaceSelector":null`},
		{rule: "validate: {deny: {}}", want: `["CREATE","UPDATE","DELETE"]`},
		{rule: "validate: {deny: {}}, match: {resources: {kinds: [Pod/exec]}}", want: `"SubResource":"exec","Operations":["CREATE","UPDATE","CONNECT","DELETE"]`},
		{rule: "validate: {deny: {}}", edits: inShop, want: name},
		{rule: "validate: {deny: {}}, match: {all: [{resources: {kinds: [Pod]}}, {resources: {namespaces: [shop], operations: [DELETE]}}]}", want: `["DELETE"],"NamespaceSelector":{"matchExpressions":[` + name},
		{rule: "validate: {deny: {}}, match: {resources: {kinds: [Pod], namespaces: [shop, 'dev-*'], namespaceSelector: {matchLabels: {a: '*'}}}}", want: `"NamespaceSelector":null`},
	} {
		if got := asJSON(ruleSet(t, c.rule, c.edits...).Policies()[0].Rules[0].Routes()); !strings.Contains(got, c.want) {
			t.Errorf("%s:\n got %s\nwant %s", c.rule, got, c.want)
		}
	}
}

func TestARouteHoldsTheNamespaceLabelsOfEveryFilter(t *testing.T) {
	set := ruleSet(t, `match: {all: [{resources: {kinds: [Pod], namespaceSelector: {matchLabels: {a: x}}}},
		{resources: {namespaceSelector: {matchLabels: {b: z}}}}]}, validate: {deny: {}}`)
	if got := asJSON(set.Policies()[0].Rules[0].Routes()[0].NamespaceSelector); got != `{"matchLabels":{"a":"x","b":"z"}}` {
		t.Errorf("got %s", got)
	}
}

func TestAKindThatSelectsNothingIsRemarkedOn(t *testing.T) {
	for kind, want := range map[string]string{"pod": "such as Pod", "apps/Deployment": "apps/*/Deployment", "apps/v1/Deployment": "", "*": "", "Pod/exec": ""} {
		got := strings.Join(ruleSet(t, "match: {resources: {kinds: ['"+kind+"']}}, validate: {deny: {}}").Policies()[0].Warnings, "")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", kind, got, want)
		}
	}
}
