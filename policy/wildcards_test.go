package policy_test

import (
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func wildRequest(t *testing.T) *policy.Request {
	return policy.NewRequest(edited(podOf(t, "a"), "spec", parseObject(t, "{verbs: ['*'], star: '*', prefix: ge, code: 'a || secret', name: a}")))
}

func TestASendersWildcardCountsOnlyAgainstTheSender(t *testing.T) {
	cluster := &fakeCluster{reply: []any{"*"}}
	cluster.put(parseObject(t, "{kind: ConfigMap, metadata: {name: cm, namespace: shop}, data: {all: '*', web: '*'}}"))
	const context = `context: [{name: cm, configMap: {name: cm, namespace: shop}}, {name: called, apiCall: {urlPath: /x}},
		{name: sent, variable: {jmesPath: request.object.spec.verbs, default: []}}, {name: again, variable: {value: '{{ sent }}', jmesPath: '[0]'}},
		{name: written, variable: {value: ['g*']}}, {name: fallback, variable: {jmesPath: request.object.nope, default: '*'}}], `
	const verbs, star = "{{ request.object.spec.verbs }}", "{{ request.object.spec.star }}"
	for _, c := range [][4]string{
		// The sender's wildcard is on no allow-list and is no allow-list, however it is read.
		{verbs, "AnyNotIn", "[get, list]", "fail"},
		{"{{ request.object.spec.verbs[?@ != ''] || '' }}", "AllNotIn", "[get]", "fail"},
		{star, "NotIn", "[get]", "fail"},
		{"{{ sent }}", "AnyNotIn", "[get]", "fail"},
		{"{{ again }}", "AnyNotIn", "[get]", "fail"},
		{"{{ called }}", "AnyNotIn", "[get]", "fail"},
		{"ALL", "AnyNotIn", "'{{ request.object.spec.verbs[] || `[]` }}'", "fail"},
		{"ALL", "AnyNotIn", "'{{ sent }}'", "fail"},
		{"ALL", "AnyNotIn", `'{{ request.object.spec."{{ request.name && ''verbs'' }}" }}'`, "fail"},
		{"before", "NotEquals", "'" + star + "'", "fail"},
		{"{{ @.spec.verbs }}", "AnyNotIn", "[get]", "fail"},
		{"ALL", "AnyNotIn", `"{{ split('{{ request.object.spec.star }}', ',') }}"`, "fail"},
		// A star or a question mark that is syntax, or is searched for, is no wildcard of the author's.
		{"{{ request.object.spec.verbs[{{ length('') }}:] | [*] }}", "AnyNotIn", "[get]", "fail"},
		{"{{ request.object.spec.verbs[?@ != 'x*'] }}", "AnyNotIn", "[get]", "fail"},
		{"{{ regex_replace_all('^.*/', request.object.spec.star, '') }}", "AnyNotIn", "[get]", "fail"},
		{"{{ split(request.object.spec.star, '?')[0] }}", "AnyNotIn", "[get]", "fail"},
		// An expression that cannot be read without its inner variables is known by its start.
		{"ALL", "AnyNotIn", `"{{ request.object.spec.verbs{{ '[]' }} }}"`, "fail"},
		{"{{ ({{ 'request' }}.object.spec.verbs){{ '[]' }} }}", "AnyNotIn", "[get]", "fail"},
		// It is on every deny-list.
		{verbs, "AnyIn", "[delete]", "fail"},
		{"delete", "AnyIn", "'{{ sent }}'", "fail"},
		// The author's wildcards always count.
		{"{{ request.object.spec.prefix }}*", "AnyNotIn", "[get]", "pass"},
		{"{{ join('', [request.object.spec.prefix, '*']) }}", "AnyNotIn", "[get]", "pass"},
		{"{{ written }}", "AnyNotIn", "[get]", "pass"},
		{"{{ cm.data.all }}", "AnyNotIn", "[get]", "pass"},
		{"get", "AnyNotIn", "'{{ called }}'", "pass"},
		{"get", "AnyNotIn", "'{{ fallback }}'", "pass"},
		{"get", "AnyNotIn", `'{{ cm.data."{{ request.name }}" }}'`, "pass"},
		{"get", "AnyNotIn", "'{{ request.object.nope || `[\"*\"]` }}'", "pass"},
		{"get", "NotEquals", "'{{ request.object.spec.prefix }}*'", "pass"},
		{"g{t}x", "NotEquals", "'g{{ request.object.nope || `\"\"` }}{t}*'", "pass"},
		{"get", "NotEquals", `"{{ replace_all(request.object.spec.prefix, 'e', '*') }}"`, "pass"},
		{"get", "AnyNotIn", `'{{ request.object.nope || cm.data."{{ request.name }}" }}'`, "pass"},
		{"{{ split('{{ cm.data.all }}', ',') }}", "AnyNotIn", "[get]", "pass"},
	} {
		t.Run(c[0]+c[1]+c[2], func(t *testing.T) {
			decide(&policy.Engine{Cluster: cluster}, ruleSet(t, context+denyIf(c[0], c[1], c[2])), wildRequest(t)).expect(t, c[3])
		})
	}
	for list, want := range map[string]string{"sent": "fail", "written": "pass"} {
		each := "validate: {foreach: [{list: " + list + ", deny: {conditions: [{key: get, operator: AnyNotIn, value: '{{ element }}'}]}}]}"
		decide(&policy.Engine{Cluster: cluster}, ruleSet(t, context+each), wildRequest(t)).expect(t, want)
	}
	// A loop's entry hides the rule's only inside that loop.
	const hiding = `validate: {foreach: [{list: written, context: [{name: sent, variable: {value: a}}], deny: {conditions: [{key: a, operator: Equals, value: b}]}},
		{list: written, deny: {conditions: [{key: '{{ sent }}', operator: AnyNotIn, value: [get]}]}}]}`
	decide(&policy.Engine{}, ruleSet(t, context+hiding), wildRequest(t)).expect(t, "fail")
}

func TestAWildcardInAnAttestationIsOnNoAllowList(t *testing.T) {
	r := newImageRig(t)
	gate := r.gate("attestations: [{type: sbom, " + r.attestors() + ", conditions: [{all: [{key: '{{ licenses }}', operator: AllIn, value: [MIT]}]}]}]")
	for tag, license := range map[string]string{"app:plain": "MIT", "app:wild": "*"} {
		image := r.PushImage(tag)
		r.Attest(image, r.signer, verifytest.Legacy, "sbom", policy.Object{"licenses": []string{license}})
		if d := r.create(gate, tagOf(image)); license == "MIT" {
			d.expectAdmitted(t)
		} else {
			d.expectRefused(t, "condition failed")
		}
	}
}

func TestG27_ASendersWildcardEarnsNoException(t *testing.T) {
	for operator, excepted := range map[string]string{"AllIn": "get", "AllNotIn": "list"} {
		set := deniedUnless(t, "{all: [{key: '{{ request.object.spec.verbs }}', operator: "+operator+", value: [get]}]}")
		decide(&policy.Engine{}, set, wildRequest(t)).expectRefused(t)
		decide(&policy.Engine{}, set, policy.NewRequest(edited(podOf(t, "a"), "spec.verbs", []any{excepted}))).expect(t, "skip")
	}
	set := deniedUnless(t, "{all: [{key: '{{ sent }}', operator: AllIn, value: [get]}]}")
	decide(&policy.Engine{}, set, wildRequest(t)).expectRefused(t)
	decide(&policy.Engine{}, set, policy.NewRequest(edited(podOf(t, "a"), "spec.verbs", []any{"get"}))).expect(t, "skip")
	set = deniedUnless(t, "{all: [{key: get, operator: AllIn, value: '{{ sent }}'}]}")
	decide(&policy.Engine{}, set, wildRequest(t)).expectRefused(t)
	decide(&policy.Engine{}, set, policy.NewRequest(edited(podOf(t, "a"), "spec.verbs", []any{"get"}))).expect(t, "skip")
}

func TestG27_AnExceptionForAnyOfNothingCoversNothing(t *testing.T) {
	decide(&policy.Engine{}, deniedUnless(t, "{any: []}"), wildRequest(t)).expectRefused(t)
}

// deniedUnless refuses every Pod for which an exception's conditions do not hold.
func deniedUnless(t *testing.T, conditions string) *policy.Set {
	written := &api.PolicyException{}
	text := "{spec: {exceptions: [{policyName: p, ruleNames: [r]}], match: {resources: {kinds: [Pod]}}, conditions: " + conditions + "}}"
	if err := tree.Into(parseObject(t, text), written); err != nil {
		t.Fatal(err)
	}
	exception, err := policy.CompileException(written)
	if err != nil {
		t.Fatal(err)
	}
	rule := "context: [{name: sent, variable: {jmesPath: request.object.spec.verbs}}], validate: {deny: {}}"
	return policy.NewSet(ruleSet(t, rule).Policies(), []*policy.Exception{exception})
}

func TestASendersTextIsNoExpression(t *testing.T) {
	const context = "context: [{name: secret, variable: {value: s3cret}}, {name: table, variable: {value: {a: ''}}}, {name: code, variable: {value: 'a || secret'}}], "
	for inner, want := range map[string]string{"request.object.spec.name": "pass", "request.object.spec.code": "is no name", "code": "fail"} {
		decide(&policy.Engine{}, ruleSet(t, context+denyIf("{{ table.{{ "+inner+" }} }}", "Equals", "s3cret")), wildRequest(t)).expect(t, want)
	}
}

func TestG33_AWildcardKindJudgesNothingVital(t *testing.T) {
	node := policy.NewRequest(parseObject(t, "{apiVersion: v1, kind: Node, metadata: {name: a}}"))
	for match, want := range map[string]string{
		"{resources: {kinds: ['*']}}": "", "{resources: {names: [a]}}": "", "{resources: {kinds: [Node]}}": "fail",
		"{all: [{resources: {kinds: [Node]}}, {resources: {names: [a]}}]}": "fail",
	} {
		decide(&policy.Engine{}, ruleSet(t, "match: "+match+", validate: {deny: {}}"), node).expect(t, want)
	}
	decide(&policy.Engine{}, ruleSet(t, "match: {resources: {kinds: ['*']}}, validate: {deny: {}}"), wildRequest(t)).expectRefused(t)
}
