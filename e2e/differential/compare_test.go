//go:build e2e && differential

package differential

import (
	"cmp"
	"maps"
	"path"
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

func compare(t *testing.T, total *tally, in input, ours, theirs answer) {
	if ours.Results == nil {
		t.Fatalf("%s\n%s", ours.Command, ours.Output)
	} else if theirs.Results == nil {
		total.add("cases for which Kyverno gave no report")
		t.Skipf("%.300s", theirs.Output)
	}
	// stopped and explained are by the name of a resource.
	stopped, explained := map[string]bool{}, map[string]string{}
	for _, r := range theirs.Results {
		stopped[r.Resources[0].Name] = stopped[r.Resources[0].Name] || r.Result == wgpolicy.Error
	}
	our, their := verdicts(ours.Results), verdicts(theirs.Results)
	keys := maps.Clone(our)
	maps.Copy(keys, their)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		total.add("results compared")
		a, b, name := our[key], their[key], path.Base(key)
		switch why := in.explainResult(name, a, b, stopped[name]); {
		case a == b:
			total.add("results alike in verdict and message")
		case a.result == b.result && a.result != "fail":
			total.add("results alike in verdict, in other words: " + a.result)
		case why != "":
			explained[name] = why
			total.add("results with a listed difference: " + why)
		case a.result != b.result:
			total.add("verdicts that differ")
			t.Errorf("VERDICT %s\n  ours: %q\n  Kyverno: %q", key, a, b)
		default:
			total.add("failure messages that differ")
			t.Errorf("MESSAGE %s\n  ours: %q\n  Kyverno: %q", key, a, b)
		}
	}
	made := byName(ours.Objects)
	for key, object := range byName(theirs.Objects) {
		total.add("objects compared")
		switch why := cmp.Or(explained[path.Base(key)], in.explainObject(path.Base(key))); {
		case reflect.DeepEqual(made[key], object):
			total.add("objects alike")
		case why != "":
			total.add("objects with a listed difference: " + why)
		default:
			total.add("objects that differ")
			t.Errorf("OBJECT %s", key)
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
		if len(object) > 0 { // Kyverno writes {} after an error
			named[offline.Describe(object)] = object
		}
	}
	return named
}
