package generate

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

func TestAKindIsNotGoneWhileItsGroupDoesNotAnswer(t *testing.T) {
	_, term := openStored(t)
	b := &binding{}
	for _, apiVersion := range []string{"silent.test/v1", "removed.test/v1"} {
		b.entry(made{ObjectReference: corev1.ObjectReference{APIVersion: apiVersion, Kind: "App", Name: "a"}})
	}
	err := term.prune(t.Context(), b, func(made) bool { return true })
	if err == nil || len(b.Objects) != 1 || b.Objects[0].APIVersion != "silent.test/v1" {
		t.Errorf("%v, and the binding has %v", err, b.Objects)
	}
}

func TestAnObjectThatFailsRedrawsNothingForTheOthers(t *testing.T) {
	c, term := openStored(t)
	compiled, err := cluster.CompilePolicy(decode(t, `{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: who}, spec: {rules: [{name: password,
		match: {any: [{resources: {kinds: [ServiceAccount]}}]}, generate: {synchronize: true, foreach: [{list: "['one', 'two']",
		apiVersion: v1, kind: ConfigMap, namespace: a, name: "{{element}}", data: {data: {value: "{{random('[a-z]{20}')}}"}}}]}}]}}`))
	must(t, err)
	rules := indexRules(policy.NewSet([]*policy.Policy{compiled}, nil))
	term.rules = func(*policy.Set) map[ruleName]*rule { return rules }
	term.Failed = func(*policy.Rule, corev1.ObjectReference, error) {}
	name := bindingName(ruleName{"who", "password"}, "bab1b113-d63b-4267-8c84-0d93f6a3d359")
	for _, c.refused = range []string{"two", "two", "none"} {
		if err := term.synchronize(t.Context(), name); (err != nil) != (c.refused == "two") {
			t.Fatalf("with %s refused: %v", c.refused, err)
		}
	}
	if !slices.Contains(c.writes, "POST one") || !slices.Contains(c.writes, "POST two") || slices.Contains(c.writes, "PUT one") {
		t.Errorf("wrote %v", c.writes)
	}
}
