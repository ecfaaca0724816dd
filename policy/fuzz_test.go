package policy_test

import (
	"context"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/offline"
)

var fuzzedRules = slices.Concat(randomRules, []string{
	"validate: {message: '{{ request.name }}', pattern: {spec: {=(a): '>1 & <9', b: '$(<./../a)', containers: [{(name): 'c?', X(env): null, image: '!*:latest | a*'}]}}}",
	"validate: {anyPattern: [{spec: {^(containers): [{image: a}]}}, {metadata: {<(name): web, labels: {'a*': '?*'}}}]}",
	"validate: {foreach: [{list: request.object.spec.containers, context: [{name: v, variable: {jmesPath: element.image, default: 1}}], " +
		"deny: {conditions: {any: [{key: '{{ v }}', operator: AnyNotIn, value: [1-5, 2Gi]}, {key: 1h, operator: DurationLessThan, value: 60}]}}}]}",
	`validate: {cel: {variables: [{name: c, expression: object.spec.containers}], expressions: [{expression: "variables.c.all(x, x.image.size() > 1)", messageExpression: "'a' + request.name"}]}}`,
	"validate: {podSecurity: {level: restricted, version: v1.30, exclude: [{controlName: Capabilities, images: ['*'], restrictedField: 'spec.containers[*].securityContext.capabilities.add', values: [A]}]}}",
	"context: [{name: v, apiCall: {urlPath: '/api/v1/namespaces/{{ request.namespace }}/pods?a={{ request.name }}'}}, {name: cm, configMap: {name: x, namespace: shop}}], " + denyIf("{{ v || cm.data }}", "Equals", "a"),
	"imageExtractors: {Pod: [{path: '/spec/containers/*', value: image, key: name}]}, " +
		"verifyImages: [{imageReferences: ['*'], skipImageReferences: ['*.test/*'], attestors: [{count: 1, entries: [{keyless: {subject: '{{ request.name }}', issuer: i}}]}]}]",
	"generate: {foreach: [{list: request.object.spec.containers, apiVersion: v1, kind: Pod, name: '{{ element.name }}', namespace: shop, clone: {namespace: shop, name: web}}]}",
	"generate: {apiVersion: v1, kind: Pod, name: a, namespace: '{{ request.name }}', data: {}}",
	"match: {any: [{resources: {kinds: ['*/*', Pod], selector: {matchLabels: {'*': '?'}}}, subjects: [{kind: User, name: a}]}]}, exclude: {clusterRoles: [x]}, validate: {deny: {}}",
})

func parseFuzzed(text string) policy.Object {
	if documents, _ := offline.Parse("f", []byte("{"+text+"}")); len(documents) == 1 {
		return documents[0].Object
	}
	return nil
}

// FuzzPolicy takes any rule through Compile and every phase, over any Pod. Nothing may panic, even where
// that is caught, or write to the input, and a namespaced policy reaches no other namespace.
func FuzzPolicy(f *testing.F) {
	const spec = "containers: [{name: c0, image: 'a:1', args: []}, {name: c1, image: 'b:latest'}], a: 3"
	for _, rule := range fuzzedRules {
		f.Add(rule, spec, false)
		f.Add(rule, spec, true)
	}
	base := []*api.Policy{wirePolicy(f, "context: []"), wirePolicy(f, "context: []", inShop...)}
	pod := podOf(f)

	f.Fuzz(func(t *testing.T, rule, spec string, namespaced bool) {
		wire := base[map[bool]int{true: 1}[namespaced]].DeepCopy()
		fields := parseFuzzed(rule)
		if fields == nil || tree.Into(fields, &wire.Spec.Rules[0]) != nil {
			return
		}
		compiled, err := policy.Compile(wire)
		if err != nil {
			compiled = policy.Broken(wire, err)
		}
		for _, each := range compiled.Rules {
			each.Routes()
		}
		object, cluster := edited(pod, "spec", parseFuzzed(spec)), &fakeCluster{reply: "x"}
		cluster.put(object)
		cluster.put(edited(object, "metadata.namespace", "other"))
		engine, set, before := &policy.Engine{Cluster: cluster}, policy.NewSet([]*policy.Policy{compiled}, nil), asJSON(object)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, request := range []*policy.Request{policy.NewRequest(object), updateOf(pod, object), deletionOf(object)} {
			patched, results := engine.Mutate(ctx, set, request)
			policy.Diff(request.Object, patched)
			for _, result := range slices.Concat(results, engine.Validate(ctx, set, request), engine.Intents(ctx, set, request)) {
				if strings.Contains(result.Message, "runtime error") || strings.Contains(result.Message, "interface conversion") {
					if !strings.Contains(rule+spec, "runtime") && !strings.Contains(rule+spec, "conversion") {
						t.Fatal(result.Message)
					}
				}
				if namespaced && result.Details != nil {
					expectOnlyShop(t, result.Details)
				}
			}
		}
		if after := asJSON(object); after != before {
			t.Fatalf("the input changed from %s to %s", before, after)
		}
	})
}

func expectOnlyShop(t *testing.T, details *policy.Details) {
	var touched []policy.Object
	for _, target := range details.Targets {
		touched = append(touched, target.Original)
	}
	for _, generated := range details.Generated {
		touched = append(touched, generated.Object, generated.Source)
	}
	for _, object := range touched {
		if object != nil && tree.String(object, "metadata", "namespace") != "shop" {
			t.Fatalf("a Policy reached %s", asJSON(object))
		}
	}
}

// FuzzAPIPath wants each path that a Policy may call to be in its namespace as net/url reads it.
func FuzzAPIPath(f *testing.F) {
	for _, seed := range []string{"/api/v1/secrets", "/api/v1/namespaces/shop/pods?a=b", "/apis/apps/v1/namespaces/shop", "/api/v1/namespaces/shop/%2e%2e/other", "/api/v1/namespaces/shop/../other#x"} {
		f.Add(seed)
	}
	set := ruleSet(f, "context: [{name: v, apiCall: {urlPath: '"+chosen+"'}}], "+denyIf("{{ v }}", "Equals", "never"), inShop...)
	pod := podOf(f)
	f.Fuzz(func(t *testing.T, address string) {
		cluster := &fakeCluster{reply: "x"}
		decide(&policy.Engine{Cluster: cluster}, set, policy.NewRequest(edited(pod, "metadata.annotations.v", address)))
		for _, call := range cluster.calls {
			parsed, err := url.Parse("https://api.invalid" + call.Path)
			if err != nil {
				t.Fatalf("%q was sent, and %v", call.Path, err)
			}
			steps := strings.Split(path.Clean(parsed.Path)+"////", "/")
			if at := map[string]int{"api": 3, "apis": 4}[steps[1]]; parsed.Host != "api.invalid" || steps[at] != "namespaces" || steps[at+1] != "shop" {
				t.Fatalf("%q was sent", call.Path)
			}
		}
	})
}
