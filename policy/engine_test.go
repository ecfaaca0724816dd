package policy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func TestValidateResultsAndMessages(t *testing.T) {
	pod := edited(podOf(t, "a:1", "b:latest"), "metadata.annotations", policy.Object{"note": "{{ secret }}", "quote": "x' || 'y"})
	for _, c := range [][2]string{
		{"validate: {message: No latest, pattern: {spec: {containers: [{image: '!*:latest'}]}}}", "fail: validation error: No latest. rule r failed at path /spec/containers/1/image/"},
		{"validate: {pattern: {spec: {containers: [{(image): 'z*', name: z}]}}}", "skip"},
		{"validate: {anyPattern: [{spec: {a: 1}}, {spec: {b: 1}}]}", "fail: validation error: rule r[0] failed at path /spec/a/ rule r[1] failed at path /spec/b/"},
		{"validate: {anyPattern: [{spec: {a: 1}}, {kind: '{{ request.kind.kind }}'}]}", "pass"},
		{"validate: {message: m, foreach: [{list: request.object.spec.containers, deny: {conditions: [{key: '{{ elementIndex }}', operator: Equals, value: 1, message: 'see {{ element.name }}'}]}}]}", "fail: validation failure: m; see c1"},
		{"validate: {foreach: [{list: request.object.spec.volumes, deny: {}}]}", ""},
		{"validate: {foreach: [{list: 'request.object.spec.containers[].image', elementScope: true, deny: {}}]}", "error: validation failure: elementScope"},
		{"preconditions: [{key: a, operator: Equals, value: b}], validate: {deny: {}}", "skip: preconditions not met"},
		{denyIf("{{ request.object.spec.nope }}", "Equals", "x"), `error: failed to check deny conditions: failed to resolve request.object.spec.nope`},
		{denyIf("{{ divide(length(["+strings.Repeat("request.name, ", 500)+"`1`]), `0`) }}", "Equals", "x"), "zero"},
		{denyIf("{{ images.containers.c1.reference }}", "Equals", "'docker.io/b:latest'"), "fail"},
		{"validate: {message: 'a {{ request.object.nope }} \\{{ b }}', deny: {}}", "fail: a {{ request.object.nope }} {{ b }}"},
		// Text that an author wrote is searched for variables again; text from a request never is.
		{"context: [{name: v, variable: {value: '\\{{ request.name }}'}}], validate: {message: '<{{ v }}|{{- v }}>', deny: {}}", "<web|{{ request.name }}>"},
		{"context: [{name: secret, variable: {value: s3cret}}], validate: {message: '<{{ request.object.metadata.annotations.note }}>', deny: {}}", "<{{ secret }}>"},
		{`validate: {message: "<{{ to_upper('{{ request.object.metadata.annotations.quote }}') }}>", deny: {}}`, "<X' || 'Y>"},
	} {
		t.Run("", func(t *testing.T) { decide(&policy.Engine{}, ruleSet(t, c[0]), policy.NewRequest(pod)).expect(t, c[1]) })
	}
}

func TestPodRulesCoverControllers(t *testing.T) {
	for _, rule := range []string{
		"validate: {pattern: {spec: {containers: [{image: good}]}}}",
		"validate: {anyPattern: [{spec: {containers: [{image: good}]}}]}",
		"validate: {foreach: [{list: request.object.spec.containers, pattern: {image: good}}]}",
		denyIf("{{ request.object.spec.containers[0].image }}", "NotEquals", "good"),
	} {
		set := ruleSet(t, rule)
		for kind, name := range map[string]string{"Pod": "r", "Deployment": "autogen-r", "CronJob": "autogen-cronjob-r"} {
			decide(&policy.Engine{}, set, policy.NewRequest(workload(t, kind, podSpec("good")))).expect(t, "pass")
			if d := decide(&policy.Engine{}, set, policy.NewRequest(workload(t, kind, podSpec("bad")))); !d.refused() || d.results[0].Rule.Name != name {
				t.Errorf("%s on a %s: %s", rule, kind, d)
			}
		}
	}
	off := ruleSet(t, "validate: {deny: {}}", "metadata.annotations={pod-policies.kyverno.io/autogen-controllers: none}")
	decide(&policy.Engine{}, off, policy.NewRequest(workload(t, "Deployment", podSpec("a")))).expect(t, "")
}

func TestFailureActionOverrides(t *testing.T) {
	cluster := &fakeCluster{}
	cluster.put(parseObject(t, "{kind: Namespace, metadata: {name: prod, labels: {tier: prod}}}"))
	set := ruleSet(t, "validate: {deny: {}, failureAction: audit, failureActionOverrides: [{action: enforce, namespaces: ['sh*']}, {action: Enforce, namespaceSelector: {matchLabels: {tier: prod}}}]}")
	for namespace, refused := range map[string]bool{"shop": true, "prod": true, "dev": false} {
		if d := decide(&policy.Engine{Cluster: cluster}, set, policy.NewRequest(edited(podOf(t, "a"), "metadata.namespace", namespace))); d.refused() != refused {
			t.Errorf("in %s: refused is %t", namespace, d.refused())
		}
	}
	for rule, refused := range map[string]bool{
		"failureAction: Audit, failureActionOverrides: [{action: Enforce}]":                 true,
		"failureAction: Audit, failureActionOverrides: [{action: Enforce, namespaces: []}]": false,
		"failureAction: Enforce, failureActionOverrides: [{action: Audit}]":                 true,
	} {
		if d := decide(&policy.Engine{}, ruleSet(t, "validate: {deny: {}, "+rule+"}"), policy.NewRequest(podOf(t, "a"))); d.refused() != refused {
			t.Errorf("%s: refused is %t", rule, d.refused())
		}
	}
}

func TestAValueCannotAddAPatchOperation(t *testing.T) {
	set := ruleSet(t, `mutate: {patchesJson6902: "- op: add\n  path: /metadata/labels/a\n  value: {{ request.object.metadata.annotations.a }}"}`)
	text := "x\n- {op: add, path: /spec/hostPID, value: true}"
	d := decide(&policy.Engine{}, set, policy.NewRequest(edited(podOf(t, "a"), "metadata.annotations.a", text)))
	if tree.Get(d.object, "spec", "hostPID") != nil || tree.String(d.object, "metadata", "labels", "a") != text {
		t.Errorf("got %s", asJSON(d.object))
	}
}

func TestG20_AnErrorIsNeverAPassOrANonMatch(t *testing.T) {
	const configMap = "{name: cm, configMap: {name: x, namespace: shop}}"
	for down, rule := range map[string]string{
		"Namespace": "match: {resources: {kinds: [Pod], namespaceSelector: {matchLabels: {a: b}}}}, validate: {deny: {}}",
		"ConfigMap": "context: [" + configMap + ", {name: v, variable: {jmesPath: cm.data.a, default: x}}], " + denyIf("{{ v || 'x' }}", "Equals", "y"),
		"call":      "context: [{name: v, apiCall: {urlPath: /version}}], validate: {foreach: [{list: v.items, deny: {}}]}",
		"nothing":   "mutate: {patchesJson6902: '[{op: replace, path: /spec/nope, value: 1}]'}",
	} {
		engine, request := &policy.Engine{Cluster: &fakeCluster{down: down}}, policy.NewRequest(podOf(t, "a"))
		decide(engine, ruleSet(t, rule), request).expectRefused(t, "error: ")
		ignored := decide(engine, ruleSet(t, rule, "spec.failurePolicy=Ignore"), request)
		ignored.expectAdmitted(t)
		ignored.expect(t, "error: ")
	}
	// An error in one element does not excuse a failure in the next.
	set := ruleSet(t, "validate: {foreach: [{list: '[`1`, `\"ab\"`]', deny: {conditions: [{key: '{{ length(element) }}', operator: Equals, value: 2}]}}]}", "spec.failurePolicy=Ignore")
	decide(&policy.Engine{}, set, policy.NewRequest(podOf(t, "a"))).expectRefused(t, "fail")
}

func TestG23_RulesEndInAPromptError(t *testing.T) {
	doubling := func(value string) string {
		entries := []string{"{name: v0, variable: {value: abcdefgh}}"}
		for i := 1; i <= 60; i++ {
			entries = append(entries, fmt.Sprintf("{name: v%d, variable: {value: %s}}", i, strings.ReplaceAll(value, "V", fmt.Sprintf("{{ v%d }}", i-1))))
		}
		return "context: [" + strings.Join(entries, ", ") + "], " + denyIf("{{ v60 }}", "Equals", "x")
	}
	loops := "deny: {conditions: {any: []}}"
	for range 6 {
		loops = "foreach: [{list: request.object.spec.many, " + loops + "}]"
	}
	pod := edited(podOf(t, "a"), "spec.many", tree.List(parseObject(t, "l: ["+strings.Repeat("1,", 99)+"1]"), "l"))
	for _, rule := range []string{
		doubling("'VV'"),
		doubling("['V', 'V']"),
		"context: [{name: a, variable: {value: '{{ a }}'}}], " + denyIf("{{ a }}", "Equals", "x"),
		"context: [{name: a, variable: {value: 'x\\{{ a }}'}}], " + denyIf("y{{ a }}", "Equals", "x"),
		denyIf("{{ divide(`1`, `0`) }}", "Equals", "x"),
		denyIf("{{ add('a', `1`) }}", "Equals", "x"),
		"validate: {" + loops + "}",
		"mutate: {foreach: [{list: request.object.spec.many, patchesJson6902: '[{\"op\": \"copy\", \"from\": \"/spec\", \"path\": \"/spec/c{{ elementIndex }}\"}]'}]}",
	} {
		decide(&policy.Engine{}, ruleSet(t, rule), policy.NewRequest(pod)).expectRefused(t, "error: ")
	}
	set := ruleSet(t, "validate: {pattern: {spec: {containers: [{image: '"+strings.Repeat("*a", 50)+"b'}]}}}")
	decide(&policy.Engine{}, set, policy.NewRequest(podOf(t, strings.Repeat("a", 5000)))).expectRefused(t, "fail")
}

// randomRules mutate, sort and clone, which is where a shared tree could be written to.
var randomRules = []string{
	"mutate: {patchStrategicMerge: {metadata: {labels: {+(a): x, b: null}}, spec: {containers: [{(image): 'b*', env: [{name: A, value: '{{ request.name }}'}]}, {name: side, image: s}]}}}",
	"mutate: {foreach: [{list: 'sort_by(request.object.spec.containers, &image)', patchStrategicMerge: {spec: {containers: [{(name): '{{ element.name }}', resources: {limits: {+(cpu): 1}}}]}}}]}",
	"mutate: {foreach: [{list: request.object.spec.containers, order: Descending, preconditions: [{key: '{{ element.image }}', operator: Equals, value: 'a*'}], patchesJson6902: '- {op: remove, path: /spec/containers/{{ elementIndex }}}'}]}",
	"mutate: {patchesJson6902: '[{op: copy, from: /spec/containers, path: /spec/initContainers}, {op: add, path: /spec/initContainers/0/args/-, value: x}]'}",
	"mutate: {targets: [{apiVersion: v1, kind: Pod}], patchStrategicMerge: {metadata: {labels: {seen: '{{ target.metadata.name }}'}}}}",
	"generate: {apiVersion: v1, kind: Pod, name: copy, namespace: other, data: '{{ request.object }}'}",
	"generate: {namespace: other, cloneList: {namespace: shop, kinds: [v1/Pod]}}",
	denyIf("{{ reverse(sort(request.object.spec.containers[].image)) }}", "AnyIn", "['{{ merge(request.object.metadata, request.object.spec).name }}']"),
}

func TestEvaluationNeverChangesItsInputAndThePatchGivesTheOutput(t *testing.T) {
	random, changed := rand.New(rand.NewPCG(1, 2)), 0
	for range 300 {
		var policies []*policy.Policy
		for _, i := range random.Perm(len(randomRules))[:4] {
			policies = append(policies, ruleSet(t, randomRules[i]).Policies()...)
		}
		images := make([]string, 1+random.IntN(4))
		for i := range images {
			images[i] = fmt.Sprintf("%c:%d", 'a'+random.IntN(3), random.IntN(9))
		}
		object := edited(workload(t, []string{"Pod", "Pod", "Deployment"}[random.IntN(3)], podSpec(images...)), "metadata.labels.b", "y")
		cluster, before, set := &fakeCluster{}, asJSON(object), policy.NewSet(policies, nil)
		cluster.put(object)
		engine := &policy.Engine{Cluster: cluster}
		first := decide(engine, set, policy.NewRequest(object))
		engine.Intents(context.Background(), set, policy.NewRequest(object))
		if after := asJSON(object); after != before {
			t.Fatalf("the input changed from\n%s to\n%s", before, after)
		}
		if again := decide(engine, set, policy.NewRequest(object)); asJSON(again.object) != asJSON(first.object) || again.String() != first.String() {
			t.Fatalf("a second evaluation of %s differs", before)
		}
		if operations := policy.Diff(object, first.object); len(operations) > 0 {
			changed++
			patch, _ := jsonpatch.DecodePatch([]byte(asJSON(operations)))
			if patched, err := patch.Apply([]byte(before)); err != nil || !jsonpatch.Equal(patched, []byte(asJSON(first.object))) {
				t.Fatalf("%s on %s gives %s, %v", asJSON(operations), before, patched, err)
			}
		}
	}
	if changed < 100 {
		t.Errorf("only %d objects were changed", changed)
	}
}

func TestAConvertedRequestIsOnlyForRulesThatNameItsVersion(t *testing.T) {
	request := policy.NewRequest(workload(t, "Deployment", podSpec("a")))
	request.Resource = request.Kind.GroupVersion().WithResource("deployments")
	request.SentKind, request.SentResource = request.Kind, request.Resource
	request.SentKind.Version, request.SentResource.Version = "v2", "v2"
	for kind, want := range map[string]string{"apps/v1/Deployment": "fail: v2 as v1", "Deployment": ""} {
		rule := "match: {resources: {kinds: [" + kind + "]}}, validate: {message: '{{ request.requestKind.version }} as {{ request.kind.version }}', deny: {}}"
		decide(&policy.Engine{}, ruleSet(t, rule), request).expect(t, want)
	}
	// One from another group, as an Event may be, comes no other way.
	request.SentResource.Group = "extensions"
	decide(&policy.Engine{}, ruleSet(t, "match: {resources: {kinds: [apps/*/Deployment]}}, validate: {deny: {}}"), request).expectRefused(t)
}

func TestAValueCannotChooseAServicesHost(t *testing.T) {
	for value, want := range map[string]string{"a-1": "pass", "a:8443": "pass", "evil.test/": "error", "x@evil.test": "error"} {
		rule := "context: [{name: v, apiCall: {service: {url: 'https://{{ request.name }}.shop.svc/x'}}}], " + denyIf("{{ v }}", "Equals", "never")
		request := policy.NewRequest(edited(podOf(t, "a"), "metadata.name", value))
		decide(&policy.Engine{Cluster: &fakeCluster{reply: "x"}}, ruleSet(t, rule), request).expect(t, want)
	}
}
