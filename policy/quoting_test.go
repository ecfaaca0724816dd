package policy_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const sent = "{{ request.object.spec.sent }}"

// sending is a request in which the sender chose one value, and another is judged.
func sending(t testing.TB, value, judged any) *policy.Request {
	return policy.NewRequest(edited(edited(podOf(t, "a"), "spec.sent", value), "spec.judged", judged))
}

func TestASendersTextIsNoPattern(t *testing.T) {
	cluster := &fakeCluster{reply: "b*"}
	cluster.put(parseObject(t, "{kind: ConfigMap, metadata: {name: cm, namespace: shop}, data: {either: 'a | b*', inner: '"+sent+"/*', global: '{{ g }}', key: sent}}"))
	const context = `context: [{name: cm, configMap: {name: cm, namespace: shop}}, {name: same, variable: {jmesPath: request.object.spec.sent}},
		{name: below, variable: {value: '` + sent + `/*'}}, {name: either, variable: {value: '` + sent + ` | b'}},
		{name: alias, variable: {value: '{{ below }}', default: none}}, {name: fields, variable: {value: {team: '` + sent + `', base: 'a*|b*'}}},
		{name: dotted.base, variable: {value: 'a*|b*'}}, {name: dotted.team, variable: {value: '` + sent + `'}}, {name: g, globalReference: {name: g}},
		{name: renamed, variable: {value: {old: new}, jmesPath: "\"` + sent + `\" || '` + sent + `'"}},
		{name: dashed, variable: {jmesPath: request.object.spec.sent, default: team-a}},
		{name: both, variable: {value: '` + sent + `{{ cm.data.either }}'}}], `
	for _, c := range []struct {
		pattern      string
		sent, judged any
		want         string
	}{
		{"corp/" + sent + "/*", "team", "corp/team/app", "pass"},
		{"corp/" + sent + "/*", "team|*", "evil/app", "fail"},
		{"corp/" + sent + "/*", "*", "corp/other/app", "fail"},
		{"corp/" + sent + "/*", "a*|?", "corp/a*|?/app", "pass"},
		{sent, "*", "a", "fail"},
		{sent, "?", "a", "fail"},
		{sent, "!b", "a", "fail"},
		{sent, ">1", 5.0, "fail"},
		{sent, "1-9", 5.0, "fail"},
		{sent, "1!-3", 5.0, "fail"},
		{sent, "a & b | c", "a & b | c", "pass"},
		{sent, "\uFDD0", "*", "fail"},
		{"!" + sent, "a|b", "a|b", "fail"},
		{"<" + sent, "=5", 5.0, "fail"},
		{"<=" + sent, "1 | >1", 5.0, "fail"},
		{"<=" + sent, "1Gi", "512Mi", "pass"},
		{sent + "-9", -3.0, -1.0, "pass"},
		{"{{ same }}", "*", "a", "fail"},
		{"{{ below }}", "team|*", "evil/app", "fail"},
		{"{{ below }}", "*", "other/app", "fail"},
		{"{{ either }}", "a | c", "c", "fail"},
		{"{{ request.object.spec.sent || `null` }}", ">1", 5.0, "fail"},
		{"x{{ cm.data.inner }}", "|*", "evil/app", "fail"},
		{"{{ split('" + sent + "', ',')[0] }}", "*", "a", "fail"},
		{"1" + sent, "-9", 5.0, "fail"},
		{sent + "-9", "-3", -1.0, "pass"},
		{"{{ alias }}", "*", "other/app", "fail"},
		{"{{ alias }}", "a*", "a*/app", "pass"},
		{"{{ to_lower(below) }}", "*", "other/app", "fail"},
		{"corp/{{ fields.team }}/*", "a|*", "evil/app", "fail"},
		{"corp/{{ dotted.team }}/*", "a|*", "evil/app", "fail"},
		{"corp/{{ renamed }}/*", "a|*", "evil/app", "fail"},
		{"{{ both }}", "c|", "c", "fail"},
		{"{{ dashed }}", "1-9", 5.0, "fail"},
		{`{{ request.object.spec."{{ cm.data.key }}" }}`, "*", "c", "fail"},
		{"{{ request.object.spec.sent || cm.data.either }}", "*", "c", "fail"},
		{"{{ request.object.spec.sent || cm.data.either }}", "\uFDD0", "*", "fail"},
		{"{{ cm.data.nope || request.object.spec.sent }}", "*", "c", "fail"},
		// A whole object is compared as it is.
		{sent, policy.Object{"a": "*"}, policy.Object{"a": "b"}, "fail"},
		{sent, policy.Object{"=(a)": "b"}, policy.Object{}, "fail"},
		{sent, policy.Object{"=(a)": "*", "+(b)": 1.0}, policy.Object{"=(a)": "*", "+(b)": 1.0}, "pass"},
		{sent, policy.Object{"labels": policy.Object{"*": "b"}}, policy.Object{"labels": policy.Object{"a": "b"}}, "fail"},
		// What the policy or a ConfigMap writes keeps its meaning.
		{"{{ request.object.spec.nope || '?*' }}", "", "a", "pass"},
		{"{{ join(' | ', request.object.spec.sent) }}", []any{"a", "b"}, "b", "pass"},
		{"{{ join(' | ', request.object.spec.sent) }}", []any{"a", "*"}, "b", "fail"},
		{"{{ request.object.spec.nope || '1-9' }}", "", 5.0, "pass"},
		{"{{ below }}", "team", "team/app", "pass"},
		{"{{ either }}", "a", "b", "pass"},
		{"{{ cm.data.either }}", "", "bc", "pass"},
		{"{{ both }}", "*", "bc", "pass"},
		{"{{ fields.base }}", "*", "bc", "pass"},
		{"x{{ cm.data.global }}", "", "xbc", "pass"},
		{"{{ request.object.spec.sent || cm.data.either }}", "", "bc", "pass"},
		{"{{ lookup(cm.data, request.object.spec.sent) }}", "either", "bc", "pass"},
		{"{{ object_from_lists([request.object.spec.sent], ['?*']) }}", "a", policy.Object{"a": "b"}, "pass"},
		{"x{{ cm.data.inner }}", "y", "xy/app", "pass"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			for _, form := range []string{"pattern: {spec: {judged: %q}}", "anyPattern: [{spec: {judged: %q}}]"} {
				set := ruleSet(t, context+"validate: {"+fmt.Sprintf(form, c.pattern)+"}")
				decide(&policy.Engine{Cluster: cluster}, set, sending(t, c.sent, c.judged)).expect(t, c.want+": ")
			}
		})
	}
	padded := sending(t, strings.Repeat("*", 3<<20), "other/app")
	decide(&policy.Engine{}, ruleSet(t, context+"validate: {pattern: {spec: {judged: '{{ alias }}'}}}"), padded).expectRefused(t)
	decide(&policy.Engine{}, ruleSet(t, context+"validate: {pattern: {spec: {judged: '{{ below }}'}}}"), padded).expectRefused(t, "larger than")
	keyed := ruleSet(t, "validate: {pattern: {spec: {judged: {'"+sent+"': b}}}}")
	decide(&policy.Engine{}, keyed, sending(t, "=(a)", policy.Object{})).expectRefused(t, "at path /spec/judged/=(a)/")
}

func TestASendersWildcardIsNoneBesideThePolicys(t *testing.T) {
	const context, judged = "context: [{name: allowed, variable: {value: [other/*, '" + sent + "/app']}}], ", "{{ request.object.spec.judged }}"
	for _, validate := range []string{
		denyIf(judged, "AnyNotIn", "'"+sent+"/*'"),
		denyIf(judged, "AnyNotIn", "[other/*, '"+sent+"/app']"),
		denyIf(judged, "AnyNotIn", `'["`+sent+`/*"]'`),
		denyIf(judged, "AnyNotIn", "'{{ allowed }}'"),
		"validate: {foreach: [{list: 'allowed[1:]', pattern: {spec: {judged: '{{ element }}'}}}]}",
	} {
		set := ruleSet(t, context+validate)
		decide(&policy.Engine{}, set, sending(t, "team", "team/app")).expectAdmitted(t)
		decide(&policy.Engine{}, set, sending(t, "t*", "t*/app")).expectAdmitted(t)
		for _, value := range []string{"*", `\u002a`, `a","team`} {
			decide(&policy.Engine{}, set, sending(t, value, "team/app")).expectRefused(t, "fail: ")
		}
	}
}

func TestAQuotedWildcardEqualsItself(t *testing.T) {
	same := []any{"*.a.test", "x*"}
	for operator, keys := range map[string][]any{"NotIn": same, "NotEquals": same, "AnyNotIn": slices.Repeat(same, 1000)} {
		set := ruleSet(t, denyIf("{{ request.object.spec.judged }}", operator, "['"+sent+"', 'x*']"))
		decide(&policy.Engine{}, set, sending(t, same[0], keys)).expectAdmitted(t)
	}
}

func TestAQuotedKeyEqualsItself(t *testing.T) {
	const context = "context: [{name: host, variable: {jmesPath: request.object.spec.sent, default: '*'}}], "
	for operator, value := range map[string]string{"NotEquals": "'{{ request.object.spec.judged }}'", "NotIn": "['{{ request.object.spec.judged }}']"} {
		set := ruleSet(t, context+denyIf("{{ host }}", operator, value))
		decide(&policy.Engine{}, set, sending(t, "*.a.test", "*.a.test")).expectAdmitted(t)
		decide(&policy.Engine{}, set, sending(t, "*.a.test", "b.a.test")).expectRefused(t)
	}
}

func TestThePolicyMayJoinAJSONList(t *testing.T) {
	set := ruleSet(t, denyIf("{{ request.object.spec.judged }}", "AnyNotIn", fmt.Sprintf("%q", `["{{ join('","', request.object.spec.sent) }}"]`)))
	decide(&policy.Engine{}, set, sending(t, []any{"a", "b"}, "b")).expectAdmitted(t)
	decide(&policy.Engine{}, set, sending(t, []any{"a", "b"}, "c")).expectRefused(t)
}

// An item's name is quoted and then unquoted, and its other fields never are.
func TestQuotingChangesNoValue(t *testing.T) {
	cluster := &fakeCluster{}
	cluster.put(parseObject(t, "{kind: ConfigMap, metadata: {name: cm, namespace: shop}, data: {a: 'x*'}}"))
	for _, variable := range []string{
		"jmesPath: request.object.spec.sent, default: '*'",
		"value: '{{ cm.data.a }}" + sent + "{{ random(''[a-z]{9}'') }}'",
		"value: '" + sent + `', jmesPath: "split(@, '*')[1]", default: '?'`,
		"value: 'x*" + sent + "', jmesPath: base64_encode(@)",
	} {
		for _, expression := range []string{"v", "base64_encode(v)", "replace_all(v, '*', 'any')", "to_string(contains(v, '?'))", "to_upper(v)", "element"} {
			set := ruleSet(t, fmt.Sprintf(`context: [{name: cm, configMap: {name: cm, namespace: shop}}, {name: v, variable: {%s}}], mutate: {foreach: [
				{list: "[v][?contains(@, '*') || @]", patchStrategicMerge: {spec: {copy: [{name: "{{ %[2]s }}", plain: "{{ %[2]s }}"}]}}}]}`, variable, expression))
			for _, value := range []string{"a", "*.a*b", "a?*b|"} {
				item := tree.Walk(decide(&policy.Engine{Cluster: cluster}, set, sending(t, value, "")).object, []string{"spec", "copy", "0"})
				if name := tree.String(item, "name"); name == "" || name != tree.String(item, "plain") {
					t.Errorf("%s, %s, %s: got %s", variable, expression, value, asJSON(item))
				}
			}
		}
	}
}

// Computed anew at each use, the last variable would take a billion steps.
func TestG23_AQuotedVariableIsComputedOnce(t *testing.T) {
	context := "context: [{name: v0, variable: {value: '" + sent + "|'}}"
	for i := range 9 {
		context += fmt.Sprintf(", {name: v%d, variable: {value: '%s'}}", i+1, strings.Repeat(fmt.Sprintf("{{ truncate(v%d, `1`) }}", i), 10))
	}
	set := ruleSet(t, context+"], validate: {pattern: {spec: {judged: '{{ v9 }}'}}}")
	decide(&policy.Engine{}, set, sending(t, "*", "a")).expectRefused(t, "fail: ")
}

func TestASendersTextIsNoPartOfAPatchsSyntax(t *testing.T) {
	for _, c := range []struct {
		patch string
		sent  any
		want  string
	}{
		{"{(judged): '" + sent + "', copy: done}", "a", `"done"`},
		{"{(judged): '" + sent + "', copy: done}", "*", "null"},
		{"{copy: '" + sent + "'}", "a|*(", `"a|*("`},
		{"{copy: '" + sent + "'}", policy.Object{"(a)": "*", "$patch": "delete"}, `{"$patch":"delete","(a)":"*"}`},
		{"{copy: {'" + sent + "': b}}", "(a)", `{"(a)":"b"}`},
		{"{copy: [{name: '" + sent + "'}]}", "*", `[{"name":"*"}]`},
		{`{copy: "{{ request.object.spec.sent.{\"+(a)\": b} }}"}`, policy.Object{"b": "c"}, `{"a":"c"}`},
		{"{copy: {'+(" + sent + ")': '" + sent + "'}}", "*", `{"*":"*"}`},
	} {
		d := decide(&policy.Engine{}, ruleSet(t, "mutate: {patchStrategicMerge: {spec: "+c.patch+"}}"), sending(t, c.sent, "a"))
		if got := asJSON(tree.Get(d.object, "spec", "copy")); got != c.want {
			t.Errorf("%s with %v: got %s, want %s", c.patch, c.sent, got, c.want)
		}
	}
}

func TestASendersWildcardPicksNoListItem(t *testing.T) {
	set := ruleSet(t, "mutate: {patchStrategicMerge: {spec: {containers: [{name: '"+sent+"', (image): a, tty: true}]}}}")
	decide(&policy.Engine{}, set, sending(t, "c0", "")).expect(t, "pass: ")
	decide(&policy.Engine{}, set, sending(t, "*", "")).expect(t, "skip: ")
}

func TestASendersWildcardSelectsNoTarget(t *testing.T) {
	cluster := &fakeCluster{}
	cluster.put(edited(podOf(t, "a"), "metadata.labels.app", "web"))
	for target, plain := range map[string]string{
		"name: '" + sent + "'": "web", "name: '" + sent + "*'": "we", "namespace: '" + sent + "'": "shop",
		"selector: {matchLabels: {app: '" + sent + "'}}": "web",
	} {
		set := ruleSet(t, "mutate: {patchStrategicMerge: {spec: {a: b}}, targets: [{apiVersion: v1, kind: Pod, "+target+"}]}")
		for value, want := range map[string]bool{plain: true, "*": false} {
			result := (&policy.Engine{Cluster: cluster}).Intents(t.Context(), set, sending(t, value, ""))[0]
			if changed := result.Status == policy.Pass; changed != want {
				t.Errorf("%s with %s: %s: %s", target, value, result.Status, result.Message)
			}
		}
	}
}

func TestG9_ASendersTextWidensNoIdentity(t *testing.T) {
	sigstore := verifytest.NewSigstore()
	r := newImageRig(t, func(o *verify.Options) { o.TrustedRoot = sigstore.TrustedRoot() })
	signedBy := func(subject string) string {
		image := r.PushImage(subject[:4] + ":v1")
		r.Sign(image, sigstore.Keyless(subject, "https://issuer.test", nil), verifytest.Bundle, nil)
		return tagOf(image)
	}
	own, strangers := signedBy("shop.ci+1@corp.test"), signedBy("evil@elsewhere.test")
	const context = `context: [{name: whole, variable: {value: '^` + sent + `@(corp|lab)\..*$', default: none}}], `
	for _, identity := range []string{
		"subject: '" + sent + "@corp.test'",
		"subjectRegExp: '^" + sent + `@corp\.test$'`,
		`subjectRegExp: '^\Q` + sent + `\E@corp\.test$'`,
		"subjectRegExp: '{{ whole }}'",
	} {
		set := ruleSet(t, context+"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keyless: {issuer: 'https://issuer.test', "+identity+"}}]}]}]")
		create := func(image, name string) decision {
			return decide(r.engine, set, policy.NewRequest(edited(podOf(t, image), "spec.sent", name)))
		}
		create(own, "shop.ci+1").expectAdmitted(t)
		for _, name := range []string{"*", "s??p.ci+1", "s..p.ci+1", ".*", `\w+.*`} {
			create(own, name).expectRefused(t, "wrong signer")
		}
		for _, name := range []string{"evil|", `evil\|`, "evil)|(", `evil\E|\Q`} {
			create(strangers, name).expectRefused(t, "wrong signer")
		}
	}
}

func TestWhatTheSendersImageSaysIsNoPattern(t *testing.T) {
	r := newImageRig(t)
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		const manifestType = "application/vnd.oci.image.manifest.v1+json"
		switch {
		case strings.Contains(request.URL.Path, "/manifests/"):
			w.Header().Set("Content-Type", manifestType)
			_, _ = fmt.Fprintf(w, `{"mediaType": %q, "annotations": {"team": "*"}, "config": {"size": 2, "digest": "sha256:%x"}}`, manifestType, sha256.Sum256([]byte("{}")))
		case strings.Contains(request.URL.Path, "/blobs/"):
			_, _ = fmt.Fprint(w, "{}")
		}
		return true
	})
	const team = "'{{ data.manifest.annotations.team }}'"
	for _, validate := range []string{denyIf("{{ request.namespace }}", "NotEquals", team), "validate: {pattern: {metadata: {namespace: " + team + "}}}"} {
		for reference, want := range map[string]string{"{{ request.object.spec.containers[0].image }}": "fail: ", r.Host + "/policys:v1": "pass: "} {
			r.create(ruleSet(t, "context: [{name: data, imageRegistry: {reference: '"+reference+"'}}], "+validate), r.Host+"/app:v1").expect(t, want)
		}
	}
}

func FuzzSentPattern(f *testing.F) {
	f.Add("a|*", "b")
	f.Add("(>=1 & !?", "(>=1 & !?")
	set := ruleSet(f, "validate: {pattern: {spec: {judged: 'x/"+sent+"/x'}}}")
	f.Fuzz(func(t *testing.T, value, judged string) {
		value, judged = decoded(value), decoded(judged)
		if refused := decide(&policy.Engine{}, set, sending(t, value, "x/"+judged+"/x")).refused(); refused != (value != judged) {
			t.Errorf("refused is %t", refused)
		}
	})
}

// decoded returns s as text that a request can hold, without Unicode's noncharacters.
func decoded(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return -1
		}
		return r
	}, s)
}
