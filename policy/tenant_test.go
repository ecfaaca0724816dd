package policy_test

import (
	"context"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// chosen is a value that the object's author supplies.
const chosen = "{{ request.object.metadata.annotations.v }}"

func choosing(t *testing.T, value string) *policy.Request {
	return policy.NewRequest(edited(podOf(t, "registry.test/a"), "metadata.annotations.v", value))
}

func TestG25_APolicyCallsOnlyItsOwnNamespace(t *testing.T) {
	set := ruleSet(t, "context: [{name: v, apiCall: {urlPath: '"+chosen+"', default: x}}], "+denyIf("{{ v }}", "Equals", "never"), inShop...)
	for _, path := range []string{
		"/api/v1/namespaces/other/secrets", "/api/v1/secrets", "/api/v1/namespaces", "/api/v1/namespaces/shopping/pods", "/version",
		"/api/v1/namespaces/shop/../other/secrets", "/api/v1/namespaces/shop/./pods", "/api/v1/namespaces/shop/%2e%2e/other/secrets",
		"/api/v1/namespaces/shop%2F..%2Fother/secrets", "/api/v1/secrets#/namespaces/shop/", "/api/v1/namespaces/shop/pods#x",
		"/api/v1/namespaces/shop/%zz", "/api/v1/secrets?x=/namespaces/shop/", "//other.test/api/v1/namespaces/shop/pods",
		"https://other.test/api/v1/namespaces/shop/pods", "/apis/namespaces/shop/pods", "/api/v1/namespaces/shop/services/a/proxy/x", "",
	} {
		cluster := &fakeCluster{}
		if d := decide(&policy.Engine{Cluster: cluster}, set, choosing(t, path)); !d.refused() || len(cluster.calls) > 0 {
			t.Errorf("%q: %s after the calls %v", path, d, cluster.calls)
		}
	}
	for _, path := range []string{"/api/v1/namespaces/shop", "/apis/apps/v1/namespaces/shop/deployments?labelSelector=a%3Db"} {
		cluster := &fakeCluster{reply: "x"}
		if d := decide(&policy.Engine{Cluster: cluster}, set, choosing(t, path)); d.refused() || cluster.calls[0].Path != path {
			t.Errorf("%q: %s after the calls %v", path, d, cluster.calls)
		}
	}
}

func TestAValueStaysInItsPlaceInAURL(t *testing.T) {
	call := func(path, value string) (*fakeCluster, decision) {
		cluster := &fakeCluster{reply: "x"}
		set := ruleSet(t, "context: [{name: v, apiCall: {urlPath: '"+path+chosen+"'}}], "+denyIf("{{ v }}", "Equals", "never"))
		return cluster, decide(&policy.Engine{Cluster: cluster}, set, choosing(t, value))
	}
	if cluster, _ := call("/api/v1/pods?labelSelector=", "a=b&limit=1#"); cluster.calls[0].Path != "/api/v1/pods?labelSelector=a=b%26limit=1%23" {
		t.Errorf("called %v", cluster.calls)
	}
	for _, value := range []string{"../secrets", "a?watch=true"} {
		if cluster, d := call("/api/v1/namespaces/shop/pods/", value); !d.refused() || len(cluster.calls) > 0 {
			t.Errorf("%q: %s after the calls %v", value, d, cluster.calls)
		}
	}
}

func TestG25_G26_APolicyReachesNoOtherNamespace(t *testing.T) {
	cluster := &fakeCluster{}
	for _, namespace := range []string{"shop", "other"} {
		cluster.put(parseObject(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: x, namespace: "+namespace+"}, data: {a: b}}"))
	}
	engine := &policy.Engine{Cluster: cluster}
	run := func(set *policy.Set, value string) decision {
		d := decide(engine, set, choosing(t, value))
		d.results = append(d.results, engine.Intents(context.Background(), set, choosing(t, value))...)
		return d
	}
	for _, rule := range []string{
		"context: [{name: cm, configMap: {name: x, namespace: NS}}], " + denyIf("{{ cm.data.a }}", "Equals", "never"),
		"generate: {apiVersion: v1, kind: ConfigMap, name: copy, namespace: NS, data: {}}",
		"generate: {apiVersion: v1, kind: ConfigMap, name: copy, namespace: shop, clone: {namespace: NS, name: x}}",
		"generate: {namespace: shop, cloneList: {namespace: NS, kinds: [v1/ConfigMap]}}",
		"generate: {namespace: NS, cloneList: {namespace: shop, kinds: [v1/ConfigMap]}}",
		"mutate: {targets: [{apiVersion: v1, kind: ConfigMap, namespace: NS}], patchStrategicMerge: {data: {c: d}}}",
		"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {secret: {name: x, namespace: NS}}}]}]}]",
	} {
		if _, err := policy.Compile(wirePolicy(t, strings.ReplaceAll(rule, "NS", "other"), inShop...)); err == nil {
			t.Errorf("compiled: %s", rule)
		}
		set := ruleSet(t, strings.ReplaceAll(rule, "NS", "'"+chosen+"'"), inShop...)
		if strings.HasPrefix(rule, "verifyImages") {
			request := choosing(t, "other")
			request.Object = edited(request.Object, "spec.containers.0.image", "registry.test/a@sha256:"+strings.Repeat("a", 64))
			decide(engine, set, request).expectRefused(t, "cannot reach namespace")
			continue
		}
		run(set, "shop").expect(t, "pass")
		for _, namespace := range []string{"other", "*", ""} {
			run(set, namespace).expect(t, "error: ", "cannot reach namespace")
		}
	}
	run(ruleSet(t, "generate: {apiVersion: v1, kind: '"+chosen+"', name: x, namespace: shop, data: {}}", inShop...), "ClusterRole").expect(t, "cluster scope")
	smuggled := run(ruleSet(t, "generate: {apiVersion: v1, kind: ConfigMap, name: x, namespace: shop, data: {kind: ClusterRole, metadata: {namespace: other}}}", inShop...), "")
	if object := smuggled.results[0].Details.Generated[0].Object; object["kind"] != "ConfigMap" || tree.String(object, "metadata", "namespace") != "shop" {
		t.Errorf("generated %s", asJSON(object))
	}
	decide(engine, ruleSet(t, "validate: {deny: {}}", inShop...), policy.NewRequest(edited(podOf(t, "a"), "metadata.namespace", "other"))).expect(t, "")
}

func TestG28_APolicyCannotActAsTheGate(t *testing.T) {
	for _, rule := range []string{
		"context: [{name: v, apiCall: {service: {url: 'https://service.test'}}}], validate: {deny: {}}",
		"context: [{name: v, apiCall: {method: POST, urlPath: /api/v1/namespaces/shop/pods}}], validate: {deny: {}}",
		"context: [{name: v, globalReference: {name: all-secrets}}], validate: {deny: {}}",
		"verifyImages: [{imageReferences: ['*'], required: false, imageRegistryCredentials: {secrets: [other/pull]}}]",
		"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {kms: 'hashivault://k'}}]}]}]",
	} {
		ruleSet(t, rule)
		if _, err := policy.Compile(wirePolicy(t, rule, inShop...)); err == nil {
			t.Errorf("a Policy compiled with %s", rule)
		}
	}
}

func TestG27_ExceptionsAreNarrow(t *testing.T) {
	exception := func(spec string) *policy.Exception {
		wire := &api.PolicyException{}
		if err := tree.Into(parseObject(t, "{metadata: {name: e, namespace: x}, spec: {"+spec+"}}"), wire); err != nil {
			t.Fatal(err)
		}
		compiled, err := policy.CompileException(wire)
		if err != nil {
			t.Fatal(err)
		}
		return compiled
	}
	const named, web = "exceptions: [{policyName: p, ruleNames: [r]}], ", "match: {resources: {kinds: [Pod], names: [web]}}"
	policies := ruleSet(t, "validate: {deny: {}}").Policies()
	with := func(object policy.Object, exceptions ...*policy.Exception) decision {
		return decide(&policy.Engine{}, policy.NewSet(policies, exceptions), policy.NewRequest(object))
	}
	pod := podOf(t, "a")
	with(pod, exception(named+web)).expect(t, "skip: rule is skipped due to policy exceptions x/e")
	for _, spec := range []string{
		"exceptions: [{policyName: other, ruleNames: ['*']}, {policyName: p, ruleNames: [other]}], " + web,
		"exceptions: [{policyName: shop/p, ruleNames: [r]}], " + web,
		named + web + ", conditions: {all: [{key: '{{ request.object.metadata.name }}', operator: Equals, value: db}]}",
		named + web + ", conditions: {all: [{key: '{{ request.object.nope }}', operator: NotEquals, value: db}]}",
		named + web + ", podSecurity: [{controlName: Capabilities, images: ['*']}]",
	} {
		with(pod, exception(spec)).expectRefused(t)
	}
	with(workload(t, "Deployment", podSpec("a")), exception(named+"match: {resources: {names: [web]}}")).expectRefused(t)
	with(pod, exception(named+"match: {resources: {names: [web], namespaces: [other]}}"), exception(named+"match: {resources: {names: [db], namespaces: [shop]}}")).expectRefused(t)
}
