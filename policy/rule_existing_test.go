package policy_test

import (
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func TestAnObjectThatTwoTargetsSelectGetsBothPatches(t *testing.T) {
	cluster, pod := &fakeCluster{}, podOf(t, "a")
	cluster.put(pod)
	set := ruleSet(t, `mutate: {patchStrategicMerge: {metadata: {labels: {'{{ label }}': x}}}, targets: [
		{apiVersion: v1, kind: Pod, context: [{name: label, variable: {value: first}}]},
		{apiVersion: v1, kind: Pod, namespace: shop, name: web, context: [{name: label, variable: {value: second}}]}]}`)
	targets := (&policy.Engine{Cluster: cluster}).Intents(t.Context(), set, policy.NewRequest(pod))[0].Details.Targets
	if len(targets) != 1 || !tree.Equal(targets[0].Original, pod) || asJSON(tree.Get(targets[0].Patched, "metadata", "labels")) != `{"first":"x","second":"x"}` {
		t.Errorf("got %s", asJSON(targets))
	}
}
