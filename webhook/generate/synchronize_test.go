package generate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

var passwordBinding = bindingName(ruleName{"who", "password"}, "bab1b113-d63b-4267-8c84-0d93f6a3d359")

// useRule makes one rule for ServiceAccounts all that the stored policy has. It is allowed to fail.
func useRule(t *testing.T, term *term, text string) {
	compiled, err := cluster.CompilePolicy(decode(t, `{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: who},
		spec: {rules: [{match: {any: [{resources: {kinds: [ServiceAccount]}}]}, `+text+`}]}}`))
	must(t, err)
	rules := indexRules(policy.NewSet([]*policy.Policy{compiled}, nil))
	term.rules = func(*policy.Set) map[ruleName]*rule { return rules }
	term.Failed = func(*policy.Rule, corev1.ObjectReference, error) {}
}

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
	useRule(t, term, `name: password, generate: {synchronize: true, foreach: [{list: "['one', 'two']",
		apiVersion: v1, kind: ConfigMap, namespace: a, name: "{{element}}", data: {data: {value: "{{random('[a-z]{20}')}}"}}}]}`)
	for _, c.refused = range []string{"two", "two", "none"} {
		if err := term.synchronize(t.Context(), passwordBinding); (err != nil) != (c.refused == "two") {
			t.Fatalf("with %s refused: %v", c.refused, err)
		}
	}
	if !slices.Contains(c.writes, "POST one") || !slices.Contains(c.writes, "POST two") || slices.Contains(c.writes, "PUT one") {
		t.Errorf("wrote %v", c.writes)
	}
}

func TestADefaultThatHidesAnOutageCostsNoInheritedObject(t *testing.T) {
	for _, name := range []string{"password", "'{{answer}}'"} {
		c, term := openStored(t)
		useRule(t, term, `name: renamed, context: [{name: answer, apiCall: {urlPath: /apis/silent.test/v1, default: fallback}}],
			generate: {synchronize: true, apiVersion: v1, kind: ConfigMap, namespace: ns-9565c, name: `+name+`, data: {data: {value: "{{answer}}"}}}`)
		term.note(ruleName{"who", "password"}, note{missingSince: time.Now().Add(-graceTime)})
		err := errors.Join(term.synchronize(t.Context(), passwordBinding),
			term.synchronize(t.Context(), bindingName(ruleName{"who", "renamed"}, "bab1b113-d63b-4267-8c84-0d93f6a3d359")))
		if !strings.Contains(fmt.Sprint(err), "503") || slices.Contains(c.writes, "PUT password") || slices.Contains(c.writes, "DELETE password") {
			t.Errorf("%s: %v, after writing %v", name, err, c.writes)
		}
	}
}
