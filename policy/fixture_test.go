package policy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// fakeCluster holds objects in memory, has every namespace, and records the calls it gets.
type fakeCluster struct {
	mu      sync.Mutex
	objects map[string]policy.Object
	calls   []policy.Call
	reply   any
	// down makes look-ups of one kind, or with "call" the calls, fail.
	down string
}

func (c *fakeCluster) put(object policy.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects == nil {
		c.objects = map[string]policy.Object{}
	}
	c.objects[tree.String(object, "kind")+"/"+tree.String(object, "metadata", "namespace")+"/"+tree.String(object, "metadata", "name")] = object
}

func (c *fakeCluster) Get(_ context.Context, _, kind, namespace, name string) (policy.Object, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kind == c.down {
		return nil, fmt.Errorf("the API server is down")
	}
	if object := c.objects[kind+"/"+namespace+"/"+name]; object != nil || kind != "Namespace" {
		return object, nil
	}
	return policy.Object{"metadata": policy.Object{"name": name}}, nil
}

func (c *fakeCluster) List(_ context.Context, _, kind, namespace string, _ labels.Selector) (found []policy.Object, _ error) {
	for key, object := range c.objects {
		if strings.HasPrefix(key, kind+"/"+namespace) {
			found = append(found, object)
		}
	}
	return found, nil
}

func (c *fakeCluster) Namespaced(_, kind string) (bool, error) {
	return kind != "Namespace" && !strings.HasPrefix(kind, "Cluster"), nil
}

func (c *fakeCluster) Call(_ context.Context, call policy.Call) (any, error) {
	if c.calls = append(c.calls, call); c.down == "call" {
		return nil, fmt.Errorf("the API server is down")
	}
	return c.reply, nil
}

func (c *fakeCluster) Roles(_ context.Context, user authenticationv1.UserInfo) (_, clusterRoles []string, _ error) {
	if user.Username == "root" {
		clusterRoles = []string{"cluster-admin"}
	}
	return nil, clusterRoles, nil
}

func (c *fakeCluster) Global(context.Context, string) (any, error) { return c.reply, nil }

func parseObject(t testing.TB, text string) policy.Object {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	object, err := policy.Decode(encoded)
	if err != nil {
		t.Fatal(err)
	}
	return object
}

// wirePolicy reads the inside of a rule that enforces on Pods. Each edit is a dotted path and a YAML value.
func wirePolicy(t testing.TB, rule string, edits ...string) *api.Policy {
	t.Helper()
	fields := parseObject(t, "{"+rule+"}")
	if fields["name"] = "r"; fields["match"] == nil {
		fields["match"] = parseObject(t, "{resources: {kinds: [Pod]}}")
	}
	var document any = parseObject(t, "{kind: ClusterPolicy, metadata: {name: p}, spec: {background: false, validationFailureAction: Enforce}}")
	document = tree.With(document, []string{"spec", "rules"}, []any{fields})
	for _, edit := range edits {
		path, value, _ := strings.Cut(edit, "=")
		document = tree.With(document, strings.Split(path, "."), parseObject(t, "v: "+value)["v"])
	}
	wire := &api.Policy{}
	if err := tree.Into(document, wire); err != nil {
		t.Fatal(err)
	}
	return wire
}

var inShop = []string{"kind=Policy", "metadata.namespace=shop"}

func ruleSet(t testing.TB, rule string, edits ...string) *policy.Set {
	t.Helper()
	compiled, err := policy.Compile(wirePolicy(t, rule, edits...))
	if err != nil {
		t.Fatal(err)
	}
	return policy.NewSet([]*policy.Policy{compiled}, nil)
}

func podSpec(images ...string) string {
	var containers []string
	for i, image := range images {
		containers = append(containers, fmt.Sprintf("{name: c%d, image: %q}", i, image))
	}
	return "{containers: [" + strings.Join(containers, ", ") + "]}"
}

func workload(t testing.TB, kind, spec string) policy.Object {
	t.Helper()
	version := "apps/v1"
	switch kind {
	case "Pod":
		version = "v1"
	case "CronJob":
		version, spec = "batch/v1", "{jobTemplate: {spec: {template: {spec: "+spec+"}}}}"
	default:
		spec = "{replicas: 3, template: {spec: " + spec + "}}"
	}
	return parseObject(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: web, namespace: shop}, spec: %s}", version, kind, spec))
}

func podOf(t testing.TB, images ...string) policy.Object {
	return workload(t, "Pod", podSpec(images...))
}

func edited(object policy.Object, path string, value any) policy.Object {
	return tree.With(object, strings.Split(path, "."), value).(policy.Object)
}

func updateOf(old, updated policy.Object) *policy.Request {
	request := policy.NewRequest(updated)
	request.Operation, request.OldObject = admissionv1.Update, func() (policy.Object, error) { return old, nil }
	return request
}

func deletionOf(old policy.Object) *policy.Request {
	request := updateOf(old, old)
	request.Operation, request.Object = admissionv1.Delete, nil
	return request
}

// decision is both phases of one admission.
type decision struct {
	object  policy.Object
	results []policy.Result
}

func decide(engine *policy.Engine, set *policy.Set, request *policy.Request) decision {
	object, results := engine.Mutate(context.Background(), set, request)
	final := *request
	final.Object = object
	return decision{object, append(results, engine.Validate(context.Background(), set, &final)...)}
}

func (d decision) refused() bool {
	for _, result := range d.results {
		if result.Blocks() {
			return true
		}
	}
	return false
}

// String is each result as "status: message".
func (d decision) String() string {
	var lines []string
	for _, result := range d.results {
		lines = append(lines, string(result.Status)+": "+result.Message)
	}
	return strings.Join(lines, "\n")
}

// expect demands that the results hold each fragment, or with "" that there is none.
func (d decision) expect(t testing.TB, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(d.String(), fragment) || fragment == "" && len(d.results) > 0 {
			t.Errorf("got %q, want %q in it", d, fragment)
		}
	}
}

func (d decision) expectAdmitted(t testing.TB) {
	t.Helper()
	if d.refused() {
		t.Errorf("refused: %s", d)
	}
}

func (d decision) expectRefused(t testing.TB, fragments ...string) {
	t.Helper()
	if d.expect(t, fragments...); !d.refused() {
		t.Errorf("admitted: %q", d)
	}
}

func asJSON(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// denyIf is a rule's validate with one condition.
func denyIf(key, operator, value string) string {
	return fmt.Sprintf("validate: {deny: {conditions: {all: [{key: %q, operator: %s, value: %s}]}}}", key, operator, value)
}
