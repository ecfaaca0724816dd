//go:build e2e

package background

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

// copyRule gives each object of a kind in NS the ConfigMap for-NAME.
func copyRule(kind, filter, options string) string {
	return fmt.Sprintf(`{name: copy, match: {any: [{resources: {kinds: [%s], namespaces: [NS], %s}}]}, generate: {apiVersion: v1, kind: ConfigMap,
		namespace: NS, name: "for-{{request.object.metadata.name}}", data: {data: {of: "{{request.object.metadata.name}}"}}, %s}}`, kind, filter, options)
}

func account(name, metadata string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: NS, name: %s, %s}}", name, metadata)
}

func TestSynchronizedDataFollowsRuleTriggerAndEdits(t *testing.T) {
	for name, spec := range map[string]string{"update": "", "server-side apply": "useServerSideApply: true"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.apply(account("old", "labels: {copy: x}"))
			s.StartGate(t)
			rule := copyRule("ServiceAccount", "selector: {matchLabels: {copy: x}}", "synchronize: true")
			policy := s.apply(clusterPolicy("copy", spec, rule))
			a, b, forA := s.apply(account("a", "labels: {copy: x}")), s.apply(account("b", "labels: {copy: x}")), s.configMap("for-a")
			s.awaitData(forA, "map[of:a]")
			if got := s.field(forA, "metadata", "labels", "generate.kyverno.io/trigger-uid"); got != string(a.GetUID()) {
				t.Errorf("trigger-uid is %s", got)
			}
			s.patch(forA, `{"data":{"of":"me"},"metadata":{"labels":null,"annotations":null}}`)
			s.awaitData(forA, "map[of:a]")
			s.delete(forA)
			s.awaitData(forA, "map[of:a]")
			s.hasData(s.configMap("for-old"), gone)

			s.apply(clusterPolicy("copy", "generateExisting: true, "+spec, strings.Replace(rule, "{of:", "{from:", 1)))
			s.awaitData(forA, "map[from:a]")
			s.awaitData(s.configMap("for-old"), "map[from:old]")
			s.patch(a, `{"metadata":{"labels":null}}`)
			s.awaitData(forA, gone)
			s.delete(b)
			s.awaitData(s.configMap("for-b"), gone)
			s.delete(policy)
			s.awaitData(s.configMap("for-old"), gone)
			s.awaitRecords("generated", "0")
			s.awaitRecords("trigger", "0")
		})
	}
}

func TestWhatIsNotSynchronizedOrIsOrphanedStays(t *testing.T) {
	s := newScene(t)
	gate := s.StartGate(t)
	secret := `{name: secret, match: {any: [{resources: {kinds: [ServiceAccount], names: [a], namespaces: [NS]}}]}, generate: {apiVersion: v1, kind: ConfigMap, namespace: NS,
		name: password, synchronize: true, orphanDownstreamOnPolicyDelete: true, data: {data: {value: "{{random('[a-z]{20}')}}"}}}}`
	policy := s.apply(clusterPolicy("copy", "generateExisting: true", copyRule("ServiceAccount", "", ""), secret))
	s.apply(account("a", ""), account("b", ""))
	s.awaitData(s.configMap("for-a"), "map[of:a]")
	s.awaitData(s.configMap("for-b"), "map[of:b]")
	s.becomes("password", func() string { return s.field(s.configMap("password"), "metadata", "name") })
	password := s.field(s.configMap("password"), "data")
	s.awaitRecords("trigger", "0")
	s.delete(s.configMap("for-a"))
	s.patch(s.configMap("for-b"), `{"data":{"of":"me"}}`)

	gate.Stop()
	s.StartGateAt(t, gate.Address)
	s.apply(account("c", ""))
	s.awaitData(s.configMap("for-c"), "map[of:c]")
	time.Sleep(500 * time.Millisecond) // for the new leader's pass
	s.delete(policy)
	s.awaitRecords("generated", "0")
	s.hasData(s.configMap("for-a"), gone)
	s.hasData(s.configMap("for-b"), "map[of:me]")
	s.hasData(s.configMap("password"), password)
}

func TestABrokenPolicyDeletesNothing(t *testing.T) {
	s := newScene(t)
	gate := s.StartGate(t)
	rule := copyRule("ServiceAccount", "", "synchronize: true")
	s.apply(clusterPolicy("copy", "", rule))
	s.apply(account("a", ""))
	s.awaitData(s.configMap("for-a"), "map[of:a]")
	made := s.get(s.configMap("for-a"))
	gate.Stop()
	_, err := s.Kubectl(t, "", "delete", "validatingwebhookconfigurations", "--all")
	harness.Must(t, err)
	var broken []object
	harness.Eventually(t, func() (err error) {
		broken, err = s.TryApply(t, s.text(clusterPolicy("copy", "", strings.Replace(rule, "{{request", "{{((request", 1))))
		return err
	})
	s.StartGate(t)
	s.WaitFor(t, broken[0], "Ready", "False")
	time.Sleep(500 * time.Millisecond) // for the new leader's pass
	s.apply(clusterPolicy("copy", "", strings.Replace(rule, "{of:", "{from:", 1)))
	s.awaitData(made, "map[from:a]")
	if s.get(made).GetUID() != made.GetUID() {
		t.Error("the object was replaced")
	}
}

func TestClonesFollowTheirSources(t *testing.T) {
	s := newScene(t)
	s.apply(crd("Counter"))
	s.StartGate(t)
	one, two := s.NewNamespace(t), s.NewNamespace(t)
	counter := s.apply("{apiVersion: example.com/v1, kind: Counter, metadata: {namespace: NS, name: big}, spec: {value: 9007199254740993}}")
	source := s.apply(configMap("source", "labels: {share: x}", "a: b"))
	match := "match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS]}}]}"
	each := `{name: %s, ` + match + `, generate: {synchronize: true, foreach: [{list: "request.object.metadata.annotations.to | split(@, ',')", namespace: "{{element}}", %s}]}}`
	policy := s.apply(clusterPolicy("clone", "",
		fmt.Sprintf(each, "one", "apiVersion: example.com/v1, kind: Counter, name: big, clone: {namespace: NS, name: big}"),
		fmt.Sprintf(each, "list", "cloneList: {namespace: NS, kinds: [v1/ConfigMap], selector: {matchLabels: {share: x}}}")))
	trigger := s.apply(account("a", fmt.Sprintf("annotations: {to: '%s,%s'}", one, two)))
	clone := counter.DeepCopy()
	clone.SetNamespace(one)
	value := func() string { return s.field(clone, "spec", "value") }
	s.becomes("9007199254740993", value)
	s.awaitData(s.named("ConfigMap", two, "source"), "map[a:b]")

	s.patch(source, `{"data":{"a":null,"c":"d"}}`)
	s.apply(configMap("later", "labels: {share: x}", "e: f"))
	s.awaitData(s.named("ConfigMap", one, "source"), "map[c:d]")
	s.awaitData(s.named("ConfigMap", one, "later"), "map[e:f]")
	s.patch(trigger, fmt.Sprintf(`{"metadata":{"annotations":{"to":%q}}}`, one))
	s.awaitData(s.named("ConfigMap", two, "source"), gone)
	s.delete(source)
	s.awaitData(s.named("ConfigMap", one, "source"), gone)
	s.delete(counter)
	s.becomes(gone, value)
	s.apply("{apiVersion: example.com/v1, kind: Counter, metadata: {namespace: NS, name: big}, spec: {value: 2}}")
	s.becomes("2", value)
	s.delete(policy)
	s.awaitRecords("generated", "0")
	s.hasData(s.named("ConfigMap", one, "later"), "map[e:f]")
}

// requesterRules can be served only from what the request knew.
var requesterRules = []string{
	`{name: creator, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS], operations: [CREATE]}}]}, generate: {apiVersion: v1, kind: ConfigMap,
		namespace: NS, name: "made-{{request.name}}", synchronize: true, data: {data: {by: "{{request.userInfo.username}}"}}}}`,
	`{name: deleted, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS], operations: [DELETE]}}]}, generate: {apiVersion: v1, kind: ConfigMap,
		namespace: NS, name: "lost-{{request.name}}", data: {data: {team: "{{request.oldObject.metadata.labels.team}}"}}}}`,
	`{name: count, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS], operations: [UPDATE]}}]},
		mutate: {targets: [{apiVersion: v1, kind: ConfigMap, namespace: NS, name: log}], patchStrategicMerge: {data: {updates: "{{target.data.updates}}x"}}}}`,
}

func TestTriggersOutliveAKillAndALeaderChange(t *testing.T) {
	s := newScene(t)
	old, log := s.apply(account("old", "labels: {team: red}")), s.apply(configMap("log", "", "updates: x"))
	leader, follower := s.startPair()
	s.apply(clusterPolicy("who", "background: false", requesterRules...))

	// The leader is frozen, so that both replicas die between the triggers and any write.
	harness.Must(t, syscall.Kill(leader.PID(), syscall.SIGSTOP))
	fresh := s.apply(account("new", ""))
	s.patch(fresh, `{"metadata":{"labels":{"a":"b"}}}`)
	s.delete(old)
	follower.Kill()
	leader.Kill()
	s.hasData(s.configMap("made-new"), gone)
	leader = s.StartGateAt(t, leader.Address, "--webhook-url", "https://"+follower.Address, "--shutdown-delay", "0")
	s.awaitData(s.configMap("made-new"), "map[by:admin]")
	s.awaitData(s.configMap("lost-old"), "map[team:red]")
	s.awaitData(log, "map[updates:xx]")
	s.awaitRecords("trigger", "0")

	s.StartGateAt(t, follower.Address)
	leader.Stop()
	s.delete(s.configMap("made-new"))
	s.patch(fresh, `{"metadata":{"labels":{"a":"c"}}}`)
	s.awaitData(s.configMap("made-new"), "map[by:admin]")
	s.awaitRecords("trigger", "0")
	s.hasData(log, "map[updates:xxx]")
}

func TestATriggerThatNoReplicaSawIsCaughtUp(t *testing.T) {
	s := newScene(t)
	s.apply(account("old", ""))
	gate := s.StartGate(t)
	s.apply(clusterPolicy("copy", "failurePolicy: Ignore", copyRule("ServiceAccount", "", "")))
	s.apply(account("later", ""))
	s.awaitData(s.configMap("for-later"), "map[of:later]")
	time.Sleep(500 * time.Millisecond) // for the ledger
	gate.Kill()
	s.apply(account("unseen", ""))
	s.StartGateAt(t, gate.Address)
	s.awaitData(s.configMap("for-unseen"), "map[of:unseen]")
	s.hasData(s.configMap("for-old"), gone)
}

func TestARequestRefusedLaterCreatesAndReportsNothing(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	s.apply(clusterPolicy("copy", "background: false", needsTeam, `{name: copy, match: {any: [{resources: {kinds: [ConfigMap], namespaces: [NS]}}]},
		generate: {apiVersion: v1, kind: Secret, namespace: NS, name: "for-{{request.name}}"}}`))
	lift := s.refuseConfigMaps()
	_, err := s.Create(t, s.text(configMap("refused", "", "")))
	harness.Must(t, harness.Refused(err, "exceeded quota"))
	if s.records("trigger") != "1" {
		t.Fatal("the gate did not allow the request")
	}
	lift()
	s.awaitResults(s.apply(configMap("stored", "", "")), "copy=fail*")
	s.awaitData(s.named("Secret", "NS", "for-stored"), "<nil>")
	s.hasData(s.named("Secret", "NS", "for-refused"), gone)
	if reports, err := s.Kubectl(t, "", "get", "polr", "-n", s.ns); err != nil || strings.Contains(reports, "refused") {
		t.Errorf("%v: %s", err, reports)
	}
}

func TestAnEvictionOrAScalingTriggersOnceItTakesEffect(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	pod, _ := s.apply(harness.Pod("NS", "web", "example.com/web:1")), s.apply(fmt.Sprintf(deployment, ""))
	harness.Must(t, s.Client.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`))))
	budget := s.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: NS, name: a}, spec: {selector: {}}}",
		"{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: NS, name: b}, spec: {selector: {}}}")
	rule := `{name: %[1]s, match: {any: [{resources: {kinds: [%[2]s/%[1]s], namespaces: [NS]}}]}, generate: {apiVersion: v1, kind: ConfigMap, namespace: NS, name: %[1]s}}`
	s.apply(clusterPolicy("notes", "background: false", fmt.Sprintf(rule, "eviction", "Pod"), fmt.Sprintf(rule, "scale", "Deployment")))
	evict := func() error {
		_, err := s.Kubectl(t, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}`, "create", "--raw", s.text("/api/v1/namespaces/NS/pods/web/eviction"), "-f", "-")
		return err
	}
	harness.Must(t, harness.Refused(evict(), "more than one PodDisruptionBudget"))
	_, err := s.Kubectl(t, "", "scale", "-n", s.ns, "deployment/web", "--replicas", "1")
	harness.Must(t, err)
	s.awaitData(s.configMap("scale"), "<nil>")
	s.hasData(s.configMap("eviction"), gone)
	s.delete(budget)
	harness.Must(t, s.Client.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`))))
	harness.Must(t, evict())
	s.awaitData(s.configMap("eviction"), "<nil>")
	s.awaitRecords("trigger", "0")
}

func TestMutateExistingLabelsTheTestNamespacesOnly(t *testing.T) {
	s := newScene(t)
	namespace := func(name string) object {
		return s.apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}")
	}
	level := func(o object) func() string {
		return func() string { return s.field(o, "metadata", "labels", "pod-security.kubernetes.io/enforce") }
	}
	old, oldOther := namespace("test-old"), namespace("prod-old")
	gate := s.StartGate(t)
	s.apply(clusterPolicy("levels", "mutateExistingOnPolicyUpdate: true", `{name: level, match: {any: [{resources: {kinds: [Namespace]}}]}, mutate: {targets: [{apiVersion: v1, kind: Namespace}],
		patchStrategicMerge: {metadata: {<(name): "test-*", labels: {pod-security.kubernetes.io/enforce: baseline}}}}}`))
	s.becomes("baseline", level(old))
	freshOther, fresh := namespace("prod-new"), namespace("test-new")
	s.becomes("baseline", level(fresh))
	s.awaitRecords("trigger", "0")
	if level(oldOther)() != "<nil>" || level(freshOther)() != "<nil>" {
		t.Error("another namespace was labelled")
	}
	if writes := metric(t, gate, `attestgate_background_writes_total{what="mutated"}`); writes > 3 {
		t.Errorf("%v writes for two namespaces", writes)
	}
}

func TestMutateExistingRetriesConflictsAndNeverLoops(t *testing.T) {
	s := newScene(t)
	s.apply(crd("Tally"))
	s.StartGate(t)
	tally := s.apply("{apiVersion: example.com/v1, kind: Tally, metadata: {namespace: NS, name: t}, spec: {marks: x, big: 9007199254740993}}")
	spared := s.apply("{apiVersion: example.com/v1, kind: Tally, metadata: {namespace: NS, name: spared}, spec: {marks: x}}")
	rule := `{name: mark, %s match: {any: [{resources: {kinds: [ServiceAccount, Tally], namespaces: [NS]}}]}, mutate: {targets: [{apiVersion: example.com/v1, kind: Tally, namespace: NS,
		context: [{name: marks, variable: {jmesPath: target.spec.marks}}], preconditions: {all: [{key: "{{target.metadata.name}}", operator: Equals, value: t}]}}],
		patchStrategicMerge: {spec: {marks: "{{marks}}x"}}}}`
	s.apply(clusterPolicy("tally", "", fmt.Sprintf(rule, "")))
	for i := range 12 {
		s.apply(account(fmt.Sprint("a", i), ""))
	}
	s.awaitRecords("trigger", "0")
	if got := s.field(tally, "spec") + s.field(spared, "spec"); got != "map[big:9007199254740993 marks:"+strings.Repeat("x", 13)+"]map[marks:x]" {
		t.Errorf("after 12 triggers: %s", got)
	}
	s.apply(clusterPolicy("tally", "", fmt.Sprintf(rule, "skipBackgroundRequests: false,")))
	s.apply(account("echo", ""))
	s.awaitRecords("trigger", "0")
	if got := len(s.field(tally, "spec", "marks")); got < 15 || got > 24 {
		t.Errorf("a rule that triggers itself left %d marks", got)
	}
}
