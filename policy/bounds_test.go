package policy_test

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
)

// No test here asks a name server, whatever a fuzzer gives is_external_url: each look-up stalls.
func init() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}
}

// Each rule repeats a value that is allowed alone, and would hold gigabytes if it were measured only at its end.
func TestG23_RepeatingALargeValueEndsEarly(t *testing.T) {
	const large, each = "x{{ request.object.spec.large }}", "list: request.object.spec.many, "
	var variables, reads []string
	for i := range 1000 {
		variables = append(variables, fmt.Sprintf("{name: v%d, variable: {value: '%s'}}", i, large))
		reads = append(reads, fmt.Sprintf("{key: '{{ v%d }}', operator: Equals, value: a}", i))
	}
	deeper := `[{"op": "move", "from": "/spec/a", "path": "/spec` + strings.Repeat("/a", 900) + `"}]`
	pod := edited(podOf(t, "a"), "spec", policy.Object{"large": strings.Repeat("x", 1<<20), "many": slices.Repeat([]any{1.0}, 10_000), "a": 1.0})
	for rule, want := range map[string]string{
		"mutate: {foreach: [{" + each + "patchStrategicMerge: {spec: {'a{{ elementIndex }}': '" + large + "'}}}]}":                   "larger than 8 MiB",
		"mutate: {foreach: [{" + each + "patchesJson6902: '" + deeper + "'}]}":                                                       "nested too deep",
		"generate: {foreach: [{" + each + "apiVersion: v1, kind: ConfigMap, name: a, data: {a: '" + large + "'}}]}":                  "more than 64 MiB",
		"mutate: {patchStrategicMerge: {a: [" + strings.Repeat("'"+large+"', ", 1000) + "]}}":                                        "8 MiB",
		"context: [" + strings.Join(variables, ",") + "], validate: {deny: {conditions: {any: [" + strings.Join(reads, ",") + "]}}}": "more than 128 MiB",
	} {
		engine, set := &policy.Engine{}, ruleSet(t, rule)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		d := decide(engine, set, policy.NewRequest(pod))
		d.results = append(d.results, engine.Intents(t.Context(), set, policy.NewRequest(pod))...)
		runtime.ReadMemStats(&after)
		if d.expect(t, "error: ", want); after.TotalAlloc-before.TotalAlloc > 600<<20 {
			t.Errorf("%.60s allocated %d MiB", rule, (after.TotalAlloc-before.TotalAlloc)>>20)
		}
	}
	// What one element held is free for the next.
	set := ruleSet(t, "validate: {foreach: [{"+each+"context: [{name: v, variable: {jmesPath: request.object.spec.large}}], "+
		"deny: {conditions: [{key: '{{ type(v) }}', operator: Equals, value: number}]}}]}")
	decide(&policy.Engine{}, set, policy.NewRequest(pod)).expect(t, "pass")
}

func TestG21_AStalledNameServerEndsWithTheRequest(t *testing.T) {
	asks := ruleSet(t, denyIf("{{ is_external_url('https://app.invalid') }}", "Equals", "true"))
	set := policy.NewSet(slices.Repeat(asks.Policies(), 10), nil)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	start := time.Now()
	results := (&policy.Engine{}).Validate(ctx, set, policy.NewRequest(podOf(t, "a")))
	// Ten look-ups that each ran to their own limit would take 20 s.
	if (decision{results: results}).expectRefused(t, "error: "); time.Since(start) > 10*time.Second {
		t.Errorf("answered after %v", time.Since(start))
	}
}

// Both sides come from the request, so each rule would take minutes.
func TestG23_PairingTwoLargeInputsEnds(t *testing.T) {
	var patterns, names, containers []any
	for i := range 50_000 {
		patterns, names = append(patterns, fmt.Sprint("a", i, strings.Repeat("*", 200))), append(names, fmt.Sprint("b", i))
		containers = append(containers, policy.Object{"name": names[i]})
	}
	request := policy.NewRequest(edited(podOf(t, "a"), "spec", policy.Object{
		"patterns": patterns, "names": names, "containers": containers,
		"pattern": "*" + strings.Repeat("a", 300_000) + "b", "tail": strings.Repeat("a", 300_000) + "b", "text": strings.Repeat("a", 600_000),
	}))
	rules := []string{
		denyIf("{{ request.object.spec.names }}", "AnyIn", "'{{ request.object.spec.patterns }}'"),
		denyIf("{{ request.object.spec.text }}", "Equals", "'{{ request.object.spec.pattern }}'"),
		"validate: {pattern: {spec: {text: '*{{ request.object.spec.tail }}'}}}",
		"mutate: {foreach: [{list: request.object.spec.names, patchStrategicMerge: {spec: {containers: [{(name): '{{ element }}', tty: true}]}}}]}",
		"validate: {foreach: [{list: request.object.spec.names, " +
			"deny: {conditions: [{key: '{{ element }}', operator: AnyIn, value: '{{ request.object.spec.patterns }}'}]}}]}",
	}
	decide(&policy.Engine{}, ruleSet(t, rules[0]), request).expectRefused(t, "too costly")

	// Past the deadline costly rules stop at once, and cheap ones still give their verdict.
	late, cancel := context.WithCancel(t.Context())
	cancel()
	for _, rule := range rules {
		engine, set := &policy.Engine{}, ruleSet(t, rule)
		_, results := engine.Mutate(late, set, request)
		decision{results: append(results, engine.Validate(late, set, request)...)}.expectRefused(t, "did not finish in time")
	}
	cheap := ruleSet(t, "validate: {foreach: [{list: request.object.spec.containers, pattern: {image: good}}]}", "spec.failurePolicy=Ignore")
	decision{results: (&policy.Engine{}).Validate(late, cheap, policy.NewRequest(podOf(t, "a")))}.expectRefused(t, "fail")
}

// Each element does work that no limit counts, and all of them would take minutes.
func TestG21_ALoopEndsWithTheRequest(t *testing.T) {
	var names []any
	for i := range 50_000 {
		names = append(names, fmt.Sprint("b", i))
	}
	request := policy.NewRequest(edited(podOf(t, "a"), "spec.names", names))
	set := ruleSet(t, "validate: {foreach: [{list: request.object.spec.names, "+
		"deny: {conditions: [{key: 'x{{ request.object.spec.names }}', operator: Equals, value: '{{ element }}'}]}}]}")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	decision{results: (&policy.Engine{}).Validate(ctx, set, request)}.expectRefused(t, "did not finish in time")
}

func TestAnSBOMIsComparedWithALongDenyList(t *testing.T) {
	var used, denied []any
	for i := range 10_000 {
		used = append(used, fmt.Sprint("pkg:npm/module-", i, "@1.0.0"))
	}
	for i := range 1000 {
		denied = append(denied, fmt.Sprint("pkg:maven/org.apache.logging.log4j/log4j-core-", i, "@2.1*"))
	}
	request := policy.NewRequest(edited(podOf(t, "a"), "spec", policy.Object{"used": used, "denied": denied}))
	set := ruleSet(t, denyIf("{{ request.object.spec.used }}", "AnyIn", "'{{ request.object.spec.denied }}'"))
	decide(&policy.Engine{}, set, request).expect(t, "pass")
}

// expiring ends a request when a rule calls it, as a stalled server does.
type expiring struct {
	*fakeCluster
	cancel context.CancelFunc
}

func (e expiring) Call(context.Context, policy.Call) (any, error) {
	e.cancel()
	return nil, context.DeadlineExceeded
}

func TestG20_WorkBeforeAStallLeavesLaterRulesTheirVerdict(t *testing.T) {
	request := policy.NewRequest(edited(podOf(t, "a"), "spec.large", strings.Repeat("x", 1<<20)))
	busy := ruleSet(t, denyIf("{{ to_upper(request.object.spec.large) }}", "Equals", "a"))
	stalled := ruleSet(t, "context: [{name: reply, apiCall: {urlPath: /x}}], "+denyIf("{{ reply }}", "Equals", "a"))
	cheap := ruleSet(t, "validate: {pattern: {spec: {large: small}}}")
	set := policy.NewSet(slices.Concat(slices.Repeat(busy.Policies(), 20), stalled.Policies(), cheap.Policies()), nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := (&policy.Engine{Cluster: expiring{&fakeCluster{}, cancel}}).Validate(ctx, set, request)
	if len(results) != 22 || results[20].Status != policy.Error || results[21].Status != policy.Fail {
		t.Errorf("got %+v", results[20:])
	}
}
