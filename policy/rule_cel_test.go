package policy_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/internal/treetest"
	"github.com/attestgate/attestgate/policy/offline"
)

const (
	celPod = `{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}, spec: {containers: [
  {name: app, image: 'r.example/app:1', env: [{name: A, value: b}], ports: [{containerPort: 80}], resources: {limits: {memory: 1Gi}},
   securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}, capabilities: {drop: [ALL]}}}]}}`
	celClusterObjects = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {env: prod}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: loose, namespace: shop, labels: {limit: pods}}, data: {max: '5'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: tight, namespace: shop, labels: {limit: pods}}, data: {max: '0'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: loose, namespace: other}, data: {max: '5'}}`
)

// celCluster allows every access review, and cannot read Secrets.
type celCluster struct{ *offline.Cluster }

func (celCluster) Call(context.Context, policy.Call) (any, error) {
	return policy.Object{"status": policy.Object{"allowed": true}}, nil
}

func (c celCluster) Get(ctx context.Context, apiVersion, kind, namespace, name string) (policy.Object, error) {
	if kind == "Secret" {
		return nil, errors.New("outage")
	}
	return c.Cluster.Get(ctx, apiVersion, kind, namespace, name)
}

func celEngine(t testing.TB, manifests string) (*policy.Engine, *policy.Set, error) {
	t.Helper()
	objects, _ := offline.Parse("cluster.yaml", []byte(celClusterObjects))
	documents, err := offline.Parse("policy.yaml", []byte(manifests))
	if err != nil {
		t.Fatal(err)
	}
	bundle, err := offline.Compile(documents)
	if err != nil {
		return nil, nil, err
	}
	exceptions, err := offline.CompileExceptions(documents)
	return &policy.Engine{Cluster: celCluster{offline.NewCluster(objects)}}, policy.NewSet(bundle.Policies, exceptions), err
}

// expectVerdicts checks how the results begin, each written as "status: message" with "!" before one that blocks.
func expectVerdicts(t *testing.T, manifests string, request *policy.Request, want string) policy.Object {
	t.Helper()
	engine, set, err := celEngine(t, manifests)
	if err != nil {
		if cause, invalid := strings.CutPrefix(want, "invalid: "); !invalid || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s\n got %v\nwant %s", manifests, err, want)
		}
		return nil
	}
	object, results := engine.Mutate(t.Context(), set, request)
	var got string
	for _, r := range append(results, engine.Validate(t.Context(), set, request)...) {
		if r.Blocks() {
			got += "!"
		}
		got += fmt.Sprintf("%s: %s;", r.Status, r.Message)
	}
	if !strings.HasPrefix(got, want) || want == "" && got != "" {
		t.Errorf("%s\n got %s\nwant %s", manifests, got, want)
	}
	return object
}

func celRequest(edit ...string) *policy.Request {
	pod := treetest.Parse[any](celPod)
	for i := 0; i < len(edit); i += 2 {
		pod = tree.With(pod, strings.Split(edit[i], "."), treetest.Parse[any](edit[i+1]))
	}
	return policy.NewRequest(tree.Map(pod))
}

func onePodRule(settings, rule string) string {
	return "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}, spec: {validationFailureAction: Enforce, " + settings +
		"rules: [{name: r, match: {resources: {kinds: [Pod]}}, " + rule + "}]}}"
}

func withinLimit(kind, ref string) string {
	return "validate: {cel: {paramKind: {apiVersion: v1, kind: " + kind + "}, paramRef: " + ref + `, expressions: [
  {expression: 'size(object.spec.containers) <= int(params.data.max)', messageExpression: "'over ' + params.metadata.name"}]}}`
}

func TestCELRule(t *testing.T) {
	const deny = "validate: {cel: {expressions: [{expression: 'false'}]}}"
	for rule, want := range map[string]string{
		deny: "!fail: failed expression: false",
		"validate: {message: 'not {{request.name}}', cel: {expressions: [{expression: 'false'}]}}":                                                                     "!fail: not web",
		`validate: {cel: {expressions: [{expression: "namespaceObject.metadata.labels.env == 'prod' && oldObject == null"}]}}`:                                         "pass",
		"validate: {cel: {expressions: [{expression: 'object.nope == 1'}]}}":                                                                                           "!fail: expression 'object.nope == 1' resulted in error",
		"validate: {cel: {auditAnnotations: [{key: a, valueExpression: 'string(object.nope)'}]}}":                                                                      "pass",
		"validate: {cel: {expressions: [{expression: '1 +'}]}}":                                                                                                        "invalid: Syntax error",
		"celPreconditions: [{name: a, expression: 'false'}], validate: {deny: {}}":                                                                                     "skip: cel preconditions not met",
		"celPreconditions: [{name: a, expression: variables.v}], validate: {cel: {variables: [{name: v, expression: 'false'}], expressions: [{expression: 'false'}]}}": "skip",
		withinLimit("ConfigMap", "{name: loose}"):                                                                                                                      "pass",
		withinLimit("ConfigMap", "{selector: {matchLabels: {limit: pods}}}"):                                                                                           "!fail: over tight",
		withinLimit("ConfigMap", "{name: tight, namespace: other}"):                                                                                                    "!error: no params found: ConfigMap other/tight",
		withinLimit("ConfigMap", "{name: none, parameterNotFoundAction: Allow}"):                                                                                       "pass",
		withinLimit("ConfigMap", "{}"): "invalid: needs one of name, selector",
	} {
		expectVerdicts(t, onePodRule("", rule), celRequest(), want)
	}
	for condition, want := range map[string]string{"true": "!fail", "false": "", "object.nope == 1": "!error"} {
		expectVerdicts(t, onePodRule("webhookConfiguration: {matchConditions: [{name: a, expression: '"+condition+"'}]}, ", deny), celRequest(), want)
	}
}

func TestG20_CELErrorsFollowTheFailurePolicy(t *testing.T) {
	const ignore = "failurePolicy: Ignore, "
	expectVerdicts(t, onePodRule("", withinLimit("Secret", "{name: s, parameterNotFoundAction: Allow}")), celRequest(), "!error")
	expectVerdicts(t, onePodRule(ignore, "validate: {cel: {expressions: [{expression: 'object.nope == 1'}]}}"), celRequest(), "error")
	expectVerdicts(t, onePodRule(ignore, "validate: {cel: {expressions: [{expression: 'object.nope == 1'}, {expression: 'false'}]}}"), celRequest(), "!fail")
}

func TestG25_CELReadsOnlyItsNamespace(t *testing.T) {
	check := func(on string) string {
		return `validate: {cel: {expressions: [{expression: "authorizer.group('').resource('pods')` + on + `.check('get').allowed()"}]}}`
	}
	for rule, want := range map[string]string{
		withinLimit("ConfigMap", "{name: loose}"):                    "pass",
		withinLimit("ConfigMap", "{name: loose, namespace: other}"):  "!error: a Policy in namespace shop cannot reach",
		withinLimit("ConfigMap", "{selector: {}, namespace: other}"): "!error: a Policy in namespace shop cannot reach",
		withinLimit("Namespace", "{name: shop}"):                     "!error",
		check(".namespace('shop')"):                                  "pass",
		check(".namespace('other')"):                                 "!error: a Policy may check",
		check(""):                                                    "!error: a Policy may check",
	} {
		expectVerdicts(t, strings.Replace(onePodRule("", rule), "ClusterPolicy, metadata: {", "Policy, metadata: {namespace: shop, ", 1), celRequest(), want)
	}
}

func benchmarkPodRule(b *testing.B, rule string) {
	engine, set, err := celEngine(b, onePodRule("", rule))
	if err != nil {
		b.Fatal(err)
	}
	request := celRequest()
	b.ReportAllocs()
	for b.Loop() {
		if results := engine.Validate(b.Context(), set, request); results[0].Status != policy.Pass {
			b.Fatal(results)
		}
	}
}

func BenchmarkCELRule(b *testing.B) {
	benchmarkPodRule(b, `validate: {cel: {variables: [{name: all, expression: 'object.spec.containers + object.spec.?initContainers.orValue([])'}],
  expressions: [{expression: "variables.all.all(c, 'ALL' in c.?securityContext.?capabilities.?drop.orValue([]))"}]}}`)
}

func BenchmarkCELRuleReadingRequest(b *testing.B) {
	benchmarkPodRule(b, `validate: {cel: {expressions: [{expression: "request.operation == 'CREATE'"}]}}`)
}
