//go:build e2e && differential

package differential

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
)

// verdict is what a program said of one rule and one resource. Both fields are empty if it said nothing.
type verdict struct{ result, message string }

func verdicts(results []wgpolicy.Result) map[string]verdict {
	all := map[string]verdict{}
	for _, r := range results {
		ref := r.Resources[0]
		all[r.Policy+"/"+r.Rule+" "+ref.Namespace+"/"+ref.Kind+"/"+ref.Name] = verdict{string(r.Result), r.Message}
	}
	return all
}

func compare(t *testing.T, total *tally, ours, theirs answer) {
	if ours.Results == nil {
		t.Fatalf("%s\n%s", ours.Command, ours.Output)
	} else if theirs.Results == nil {
		total.add("cases for which Kyverno gave no report")
		t.Skipf("%.300s", theirs.Output)
	}
	our, their := verdicts(ours.Results), verdicts(theirs.Results)
	keys := maps.Clone(our)
	maps.Copy(keys, their)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		total.add("results compared")
		switch a, b := our[key], their[key]; {
		case a == b:
			total.add("results alike in verdict and message")
		case a.result != b.result:
			total.add("verdicts that differ")
			t.Errorf("VERDICT %s\n  ours: %q\n  Kyverno: %q", key, a, b)
		default:
			total.add("messages that differ: " + a.result)
			t.Errorf("MESSAGE %s\n  ours: %q\n  Kyverno: %q", key, a, b)
		}
	}
	made := byName(ours.Objects)
	for name, object := range byName(theirs.Objects) {
		if total.add("objects compared"); !reflect.DeepEqual(made[name], object) {
			total.add("objects that differ")
			t.Errorf("OBJECT %s", name)
		}
	}
	if t.Failed() {
		t.Log(ours.Command)
	}
}

// byName keeps the last version of each object, without the labels that track a generated one.
func byName(objects []map[string]any) map[string]map[string]any {
	named := map[string]map[string]any{}
	for _, object := range objects {
		metadata, _ := object["metadata"].(map[string]any)
		labels, _ := metadata["labels"].(map[string]any)
		if labels["generate.kyverno.io/rule-name"] != nil {
			maps.DeleteFunc(labels, func(key string, value any) bool {
				return strings.HasPrefix(key, "generate.kyverno.io/") || key == "app.kubernetes.io/managed-by" && value == "kyverno"
			})
			if len(labels) == 0 {
				delete(metadata, "labels")
			}
		}
		named[offline.Describe(object)] = object
	}
	return named
}
