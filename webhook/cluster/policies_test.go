package cluster

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
)

func TestClusterPoliciesRunBeforePolicies(t *testing.T) {
	want := []types.NamespacedName{{Name: "a"}, {Name: "z"}, {Namespace: "m", Name: "a"}}
	mirror := &Mirror[Stored]{values: map[types.NamespacedName]Stored{}}
	for _, name := range want {
		mirror.values[name] = Stored{Policy: &policy.Policy{Namespace: name.Namespace, Name: name.Name}}
	}
	var got []types.NamespacedName
	for _, stored := range (&Policies{policies: []*Mirror[Stored]{mirror}}).Stored() {
		got = append(got, types.NamespacedName{Namespace: stored.Policy.Namespace, Name: stored.Policy.Name})
	}
	if !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}
