//go:build e2e

package background

import (
	"fmt"
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
)

func TestABindingTriggersOnceItTakesEffect(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	bind := func(pod string) error {
		_, err := s.Kubectl(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": %q}, "target": {"name": "node"}}`, pod),
			"create", "--raw", s.text("/api/v1/namespaces/NS/pods/"+pod+"/binding"), "-f", "-")
		return err
	}
	s.apply(harness.Pod("NS", "bound", "example.com/web:1"), harness.Pod("NS", "free", "example.com/web:1"))
	harness.Must(t, bind("bound"))
	s.apply(clusterPolicy("bindings", "background: false", `{name: note, match: {any: [{resources: {kinds: [Pod/binding], namespaces: [NS]}}]},
		generate: {apiVersion: v1, kind: ConfigMap, namespace: NS, name: "{{request.name}}"}}`))
	harness.Must(t, harness.Refused(bind("bound"), "already assigned"))
	harness.Must(t, bind("free"))
	s.awaitData(s.configMap("free"), "<nil>")
	s.awaitRecords("trigger", "1")
	s.hasData(s.configMap("bound"), gone)
}

func TestMatchConditionsSeeTheOldObjectWhenATriggerIsServed(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	trigger := s.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: NS, name: a, labels: {stage: test}}}")
	s.apply(clusterPolicy("promoted", `background: false, webhookConfiguration: {matchConditions: [{name: was-test, expression: "oldObject.metadata.labels.stage == 'test'"}]}`,
		`{name: note, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS], operations: [UPDATE]}}]},
		generate: {apiVersion: v1, kind: ConfigMap, namespace: NS, name: promoted}}`))
	s.patch(trigger, `{"metadata": {"labels": {"stage": "live"}}}`)
	s.awaitData(s.configMap("promoted"), "<nil>")
}

func TestATargetAndItsSubresourceAreEachPatched(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	pod := s.apply(harness.Pod("NS", "web", "example.com/web:1"))
	s.apply(clusterPolicy("both", "", `{name: both, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS]}}]},
		mutate: {targets: [{apiVersion: v1, kind: Pod, namespace: NS, name: web}, {apiVersion: v1, kind: Pod/status, namespace: NS, name: web}],
		patchStrategicMerge: {spec: {activeDeadlineSeconds: 60}, status: {message: noted}}}}`))
	s.apply(account("a", ""))
	s.awaitRecords("trigger", "0")
	if got := s.field(pod, "spec", "activeDeadlineSeconds") + " " + s.field(pod, "status", "message"); got != "60 noted" {
		t.Errorf("the Pod has %s", got)
	}
}
