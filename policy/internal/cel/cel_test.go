package cel

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/admissionregistration/v1"

	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/internal/treetest"
)

var errOutage = errors.New("outage")

// input has no namespace to be had, and lets a user do only what is in a namespace of the same name.
type input map[string]map[string]any

func (in input) Variable(name string) (map[string]any, error) {
	if name == "namespaceObject" {
		return nil, errOutage
	}
	return in[name], nil
}

func (input) Review(review map[string]any) (any, error) {
	if tree.Get(review, "spec", "nonResourceAttributes") != nil {
		return nil, errOutage
	}
	attributes := tree.Map(review, "spec", "resourceAttributes")
	return map[string]any{"status": map[string]any{
		"allowed": attributes["namespace"] == tree.Get(review, "spec", "user"),
		"reason":  tree.String(attributes, "fieldSelector", "rawSelector") + tree.String(attributes, "labelSelector", "rawSelector"),
	}}, nil
}

var request = treetest.Parse[input](`
request: {operation: CREATE, namespace: ann, userInfo: {username: ann, groups: [dev]}, resource: {resource: pods}}
object: {apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b}}, spec: {priority: 3, containers: [
  {name: a, image: 'r.example/a:1', ports: [{containerPort: 80}], securityContext: {capabilities: {drop: [ALL]}, runAsNonRoot: true}},
  {name: b, image: 'r.example/b:1', securityContext: {capabilities: {drop: [ALL], add: [CHOWN]}, runAsNonRoot: true}}]}}`)

func compile(t testing.TB, spec Spec) *Program {
	t.Helper()
	p, err := Compile(spec)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func only(expression string) Spec {
	return Spec{ParamKind: &v1.ParamKind{}, Validations: []v1.Validation{{Expression: expression}}}
}

func TestExpressionsThatHold(t *testing.T) {
	for _, source := range []string{
		"object.spec.priority % 2 == 1 && type(params.ratio) == double && oldObject == null",
		"object.spec.containers.exists(c, has(c.ports) && c.ports.all(p, p.containerPort + 1 == 81))",
		"object.spec.containers[0].ports == [{'containerPort': 80}] && type([1.0].map(x, x)[0]) == double",
		"request.operation == 'CREATE' && 'dev' in request.userInfo.groups && !has(request.subResource)",
		"object.metadata.name.orValue('x') == 'p' && object.?nope.orValue('x') == 'x' && request.?dryRun.orValue(true)",
		"object.?metadata.orValue({}).labels.orValue({}).a == 'b'",
		"quantity('1Gi').isGreaterThan(quantity('1G')) && semver('1.2.3').major() == 1 && [2, 1].sort() == [1, 2]",
		"object.spec.containers.all(i, c, c.image.matches('^r[.]') && c.image.find('[0-9]+') == '1')",
		"'aa'.replace('a', 'b') + 'aa'.replace('a', 'c', 1) + ['d', string(object.kind)].join('-') + ['e'].join() == 'bbcad-Pode'",
		"'%s %d'.format([object.kind, object.spec.priority + 1]) == 'Pod 4' && {'a': object.kind, 'b': object.kind}.b == 'Pod'",
		"object.metadata.labels.transformMap(k, v, v + k) == {'a': 'ba'} && object.metadata.labels.all(k, v, k < v)",
		"object.spec.containers.sortBy(c, -size(c.securityContext.capabilities)).map(c, c.name).filter(n, n != '')[0] == 'b'",
		"object.?nope.or(object.?kind).optMap(k, k + 's').value() == 'Pods' && [?object.?nope, ?object.?kind].size() == 1",
		"timestamp('2020-01-01T23:00:00-05:00').getHours() == 4 && url('https://a/b').getHost() == 'a' && cidr('10.0.0.0/8').containsIP('10.0.0.1')",
		"sets.contains(['a', 'b'], ['a']) && [[1], [2]].flatten().sum() == 3 && !format.dns1123Label().validate('a').hasValue()",
		"lists.range(50000).all(i, has(object.spec) && object.kind in ['Pod'])",
		"authorizer.requestResource.check('get').allowed() && !authorizer.group('').resource('pods').check('get').allowed()",
		"authorizer.requestResource.fieldSelector('a=b,c!=d').labelSelector('e').check('list').reason() == 'a=b,c!=de'",
	} {
		out, err := compile(t, only(source)).Validate(t.Context(), request, map[string]any{"ratio": 0.5})
		if err != nil || out.Denied || out.Fault != nil {
			t.Errorf("%s: %+v, %v", source, out, err)
		}
	}
}

func TestValidate(t *testing.T) {
	for spec, want := range map[string]string{
		`validations: [{expression: 'true'}, {expression: 'false', message: A}, {expression: 'false', message: B}]`:                            "denied A",
		`validations: [{expression: 'false', message: A, messageExpression: "'is ' + object.metadata.name"}]`:                                  "denied is p",
		`validations: [{expression: 'false', message: A, messageExpression: "string(object.nope)"}]`:                                           "denied A",
		`validations: [{expression: 'false', message: A, messageExpression: "'a\\nb'"}]`:                                                       "denied A",
		`validations: [{expression: 'false', message: A, messageExpression: "1 +"}]`:                                                           "warned denied A",
		`validations: [{expression: 'object.nope == 1'}]`:                                                                                      "expression 'object.nope == 1' resulted in error: no such key: nope",
		`validations: [{expression: 'object.nope == 1'}, {expression: 'false', message: A}]`:                                                   "denied A expression 'object.nope == 1' resulted in error: no such key: nope",
		`{matchConditions: [{expression: 'object.nope == 1'}, {expression: 'false'}], validations: [{expression: 'false'}]}`:                   "unmatched",
		`{matchConditions: [{expression: 'object.nope == 1'}], validations: [{expression: 'false'}]}`:                                          "expression 'object.nope == 1' resulted in error: no such key: nope",
		`auditAnnotations: [{key: a, valueExpression: "'v'"}, {key: b, valueExpression: 'null'}]`:                                              "map[a:v]",
		`{variables: [{name: a, expression: '[1]'}, {name: b, expression: 'variables.a[0] == 1'}], validations: [{expression: variables.b}]}`:  "",
		`{variables: [{name: a, expression: 'object.?nope'}], validations: [{expression: "variables.a.orValue(1) == 1 && has(variables.a)"}]}`: "",
		`{variables: [{name: a, expression: 'object.spec'}], validations: [{expression: "variables.?a.priority.orValue(0) == 3"}]}`:            "",
		`{variables: [{name: a, expression: 'object.nope'}], validations: [{expression: "variables.a == 1 || true"}]}`:                         "",
		`{variables: [{name: a, expression: variables.a}], validations: [{expression: 'true'}]}`:                                               "warned",
	} {
		p := compile(t, treetest.Parse[Spec](spec))
		out, err := p.Validate(t.Context(), request, nil)
		var got []string
		for _, part := range []struct {
			present bool
			text    any
		}{{p.Warnings != nil, "warned"}, {out.Unmatched, "unmatched"}, {out.Denied, "denied " + out.Message}, {out.Fault != nil, out.Fault}, {out.Annotations != nil, out.Annotations}} {
			if part.present {
				got = append(got, fmt.Sprint(part.text))
			}
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, %v; want %q", spec, got, err, want)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	for spec, want := range map[string]string{
		"validations: [{expression: '1 +'}]":                                                  "Syntax error",
		"validations: [{expression: object.spec}]":                                            "must evaluate to bool but got dyn",
		"validations: [{expression: 'params == null'}]":                                       "undeclared reference to 'params'",
		"validations: [{expression: 'request.no == 1'}]":                                      "undefined field 'no'",
		"mutations: [{patchType: JSONPatch}]":                                                 "patchType",
		"{variables: [{name: a, expression: '1'}], validations: [{expression: variables.b}]}": "undefined field 'b'",
	} {
		if _, err := Compile(treetest.Parse[Spec](spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", spec, err)
		}
	}
}

func TestG20_InputErrorIsNeverAbsorbed(t *testing.T) {
	for _, source := range []string{"namespaceObject == null", "namespaceObject.metadata.name == 'a' || true", "!authorizer.path('/').check('get').allowed()"} {
		for _, spec := range []Spec{only(source), only("!(" + source + ")"), {MatchConditions: []v1.MatchCondition{{Expression: "!(" + source + ")"}}}} {
			if out, err := compile(t, spec).Validate(t.Context(), request, nil); !errors.Is(err, errOutage) {
				t.Errorf("%s: got %+v, %v", source, out, err)
			}
		}
	}
}

func TestG23_CELIsBounded(t *testing.T) {
	doubling := Spec{Variables: []v1.Variable{{Name: "v0", Expression: "'aaaaaaaa'"}}, Validations: []v1.Validation{{Expression: "variables.v50 != ''"}}}
	for i := range 50 {
		doubling.Variables = append(doubling.Variables, v1.Variable{Name: fmt.Sprint("v", i+1), Expression: fmt.Sprintf("variables.v%d + variables.v%[1]d", i)})
	}
	for _, spec := range []Spec{
		doubling, only("1 / (object.spec.priority - 3) == 1"),
		only("[object.metadata.name]" + strings.Repeat(".map(s, s + s)", 50) + ".size() == 1"),
		only("[object.spec.containers]" + strings.Repeat(".map(s, s + s)", 50) + ".exists(l, 1 in l)"),
		only("[object]" + strings.Repeat(".map(s, [s, s])", 30) + ".all(s, s == s)"),
		only("[dyn(object)]" + strings.Repeat(".map(s, dyn({'a': s, 'b': s}))", 40) + ".all(s, s == s)"),
		only("[dyn(object)]" + strings.Repeat(".map(s, dyn([1, 2].map(i, s)))", 40) + ".all(s, s == s)"),
		only("[object.metadata.name]" + strings.Repeat(".map(s, s + s)", 18) + ".all(s, s.replace('p', s) != '')"),
		only("[object.metadata.name]" + strings.Repeat(".map(s, s + s)", 18) + ".all(s, s.split('').join(s) != '')"),
		only("[object.metadata.name]" + strings.Repeat(".map(s, '%s%s'.format([s, s]))", 50) + ".size() == 1"),
		only("lists.range(100).all(i, authorizer.requestResource.check('get').allowed())"),
		only("lists.range(10000000000).size() > 0"),
		treetest.Parse[Spec](`{variables: [{name: a, expression: 'dyn(variables).a'}], validations: [{expression: 'variables.a == 1'}]}`),
		only(strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", 12) + "x >= 0" + strings.Repeat(")", 12)),
	} {
		if out, err := compile(t, spec).Validate(t.Context(), request, nil); err != nil || out.Fault == nil {
			t.Errorf("%.60s: got %+v, %v", spec.Validations[0].Expression, out, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := compile(t, only("lists.range(1000).all(x, x >= 0)")).Validate(ctx, request, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("past the deadline: got %v", err)
	}
}

func TestMutate(t *testing.T) {
	before := tree.Text(request["object"])
	for _, c := range []struct{ mutation, check string }{
		{`Object{spec: Object.spec{containers: [Object.spec.containers{name: 'b', image: 'new'}]}}`, "object.spec.containers.map(c, c.image) == ['r.example/a:1', 'new']"},
		{`Object{metadata: Object.metadata{annotations: object.metadata.labels}, spec: Object.spec{priority: object.spec.priority + 1}}`, "object.metadata.annotations.a == 'b' && object.spec.priority == 4"},
		{`[JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('x/y'), value: 'z'}]`, "object.metadata.labels == {'a': 'b', 'x/y': 'z'}"},
		{`[JSONPatch{op: 'add', path: '/spec/containers/-', value: Object.spec.containers{name: 'c'}}, JSONPatch{op: 'add', path: '/spec/initContainers', value: object.spec.containers}]`, "object.spec.containers[2].name == 'c' && size(object.spec.initContainers) == 2"},
		{`[JSONPatch{op: 'test', path: '/spec/priority', value: 9}, JSONPatch{op: 'remove', path: '/spec'}]`, "has(object.spec)"},
		{`[JSONPatch{op: 'remove', path: '/nope'}]`, ""},
		{`Object{spec: Object.spec{nope: 1}}`, ""},
		{`Object{spec: Object.metadata{}}`, ""},
	} {
		mutation := v1.Mutation{PatchType: v1.PatchTypeApplyConfiguration, ApplyConfiguration: &v1.ApplyConfiguration{Expression: c.mutation}}
		if c.mutation[0] == '[' {
			mutation = v1.Mutation{PatchType: v1.PatchTypeJSONPatch, JSONPatch: &v1.JSONPatch{Expression: c.mutation}}
		}
		spec := Spec{Variables: []v1.Variable{{Name: "unused", Expression: "1"}}, Mutations: []v1.Mutation{mutation}}
		out, err := compile(t, spec).Mutate(t.Context(), request, nil, request["object"])
		if err != nil || (out.Fault != nil) != (c.check == "") {
			t.Errorf("%s: %v, %v", c.mutation, out.Fault, err)
		} else if c.check != "" {
			if checked, _ := compile(t, only(c.check)).Validate(t.Context(), input{"object": out.Object}, nil); checked.Denied || checked.Fault != nil {
				t.Errorf("%s gave %v", c.mutation, out.Object)
			}
		}
	}
	if tree.Text(request["object"]) != before {
		t.Error("the object was changed")
	}
}

var capabilities = treetest.Parse[Spec](`
variables:
- {name: all, expression: "object.spec.containers + object.spec.?initContainers.orValue([]) + object.spec.?ephemeralContainers.orValue([])"}
- {name: allowed, expression: "['AUDIT_WRITE', 'CHOWN', 'KILL', 'SETUID']"}
validations:
- expression: "variables.all.all(c, c.?securityContext.?capabilities.?add.orValue([]).all(x, x in variables.allowed))"
- expression: "variables.all.all(c, has(c.securityContext) && has(c.securityContext.runAsNonRoot) && c.securityContext.runAsNonRoot == true)"`)

func BenchmarkValidate(b *testing.B) {
	p := compile(b, capabilities)
	b.ReportAllocs()
	for b.Loop() {
		if out, err := p.Validate(b.Context(), request, nil); err != nil || out.Denied || out.Fault != nil {
			b.Fatal(out, err)
		}
	}
}

func BenchmarkCompile(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		compile(b, capabilities)
	}
}
