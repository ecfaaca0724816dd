package cluster

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// replica is Policies whose lists and events come from the test.
type replica struct{ Policies }

func newReplica() *replica {
	r := &replica{}
	for range 3 {
		m := &Mirror[Stored]{tried: make(chan struct{}), changed: r.publish}
		m.keep = func(object metav1.Object, previous Stored) Stored {
			return keepStored(object.(*unstructured.Unstructured), previous)
		}
		r.mirrors = append(r.mirrors, m)
	}
	for i := range r.mirrors {
		_ = r.store(i).Replace(nil, "1")
	}
	return r
}

func (r *replica) store(i int) store[Stored] { return store[Stored]{r.mirrors[i]} }

func stored(kind, namespace, name string, generation int64, version string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetUID(types.UID(namespace + name))
	object.SetGeneration(generation)
	object.SetResourceVersion(version)
	return object
}

func TestClusterPoliciesRunBeforePolicies(t *testing.T) {
	r := newReplica()
	_ = r.store(1).Add(stored("Policy", "m", "a", 1, "2"))
	_ = r.store(0).Replace([]any{stored("ClusterPolicy", "", "z", 1, "3"), stored("ClusterPolicy", "", "a", 1, "4")}, "4")
	var got []string
	for _, p := range r.Current().Set.Policies() {
		got = append(got, p.Key())
	}
	if fmt.Sprint(got) != "[a z m/a]" {
		t.Errorf("the order is %v", got)
	}
}

func TestAStampIsCoveredByTheSameOrLaterPolicies(t *testing.T) {
	leader, follower := newReplica(), newReplica()
	step := func(name string, covered bool, _ error) {
		t.Helper()
		if got := follower.state.Load().covers(leader.Current().Stamp); got != covered {
			t.Errorf("%s: covered is %v", name, got)
		}
	}
	policy := func(generation int64, version string) any {
		return stored("ClusterPolicy", "", "p", generation, version)
	}
	step("a new policy", false, leader.store(0).Add(policy(1, "9")))
	step("the follower sees it", true, follower.store(0).Add(policy(1, "9")))
	step("a status is written", true, leader.store(0).Update(policy(1, "10")))
	step("the follower is ahead", true, follower.store(0).Update(policy(2, "11")))

	leader = newReplica()
	step("a new leader lists the same, later", true, leader.store(0).Replace([]any{policy(2, "11")}, "500"))
	annotated := stored("ClusterPolicy", "", "p", 2, "501")
	annotated.SetAnnotations(map[string]string{"a": "b"})
	step("an annotation changes", false, leader.store(0).Update(annotated))
	step("a deletion that the follower lists", true, follower.store(0).Replace(nil, "600"))

	step("a Policy comes", true, follower.store(1).Add(stored("Policy", "m", "p", 1, "601")))
	_ = leader.store(1).Add(stored("Policy", "m", "p", 1, "601"))
	step("it goes, back to what the follower once had", false, leader.store(1).Delete(stored("Policy", "m", "p", 1, "602")))

	if !follower.state.Load().covers("") || follower.state.Load().covers("junk") {
		t.Error("a call without a stamp must be judged, and one with an unreadable stamp must not")
	}
}
