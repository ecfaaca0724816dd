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

// comparison is what tells a case's listed differences from faults.
type comparison struct {
	callsAPI bool
	theirs   map[string]verdict
}

// explain names the row of docs/compatibility.md that a disagreement falls under, or returns "".
func (c comparison) explain(key string, ours, theirs verdict) string {
	_, resource, _ := strings.Cut(key, " ")
	theyStopped := false
	for other, v := range c.theirs {
		theyStopped = theyStopped || strings.HasSuffix(other, " "+resource) && v.result == "error"
	}
	switch {
	case c.callsAPI && ours.result != "error":
		return "values stand in for API calls, and namespaces can be read offline"
	case ours.result == "error" && strings.Contains(ours.message, "was not found"):
		return "a look-up that finds nothing is an error"
	case ours.result == "error" && theirs == verdict{result: "pass"}:
		return "a generate rule that cannot be evaluated is an error"
	case theirs.result == "" && theyStopped:
		return "an error in one rule does not stop the others"
	case strings.Contains(ours.message, "container ") && strings.Contains(ours.message, ": image "):
		return "image denials name the container and one reason"
	case strings.Contains(theirs.message, `Unknown key "serviceAccountName"`):
		return "serviceAccountName is empty for other requesters"
	case ours.result != "fail" && strings.Contains(theirs.message, "failed to evaluate list"):
		return "a mutate foreach over a list that is missing"
	case ours.result == "fail" && theirs.result == "error":
		return "a definite failure wins over an error"
	case ours.result == theirs.result && strings.Contains(ours.message, "{{"):
		return "a variable that a message cannot resolve is left as written"
	}
	return ""
}

func compare(t *testing.T, total *tally, callsAPI bool, ours, theirs answer) {
	if ours.Results == nil {
		t.Fatalf("%s\n%s", ours.Command, ours.Output)
	} else if theirs.Results == nil {
		total.add("cases for which Kyverno gave no report")
		t.Skipf("%.300s", theirs.Output)
	}
	our, their := verdicts(ours.Results), verdicts(theirs.Results)
	c := comparison{callsAPI, their}
	keys := maps.Clone(our)
	maps.Copy(keys, their)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		total.add("results compared")
		switch a, b := our[key], their[key]; {
		case a == b:
			total.add("results alike in verdict and message")
		case a.result == b.result && a.result != "fail":
			total.add("results alike in verdict, with another text for a " + a.result)
		case c.explain(key, a, b) != "":
			total.add("listed difference: " + c.explain(key, a, b))
		case a.result != b.result:
			total.add("verdicts that differ")
			t.Errorf("VERDICT %s\n  ours: %q\n  Kyverno: %q", key, a, b)
		default:
			total.add("failure messages that differ")
			t.Errorf("MESSAGE %s\n  ours: %q\n  Kyverno: %q", key, a, b)
		}
	}
	made := byName(ours.Objects)
	for name, object := range byName(theirs.Objects) {
		if name == "" { // Kyverno writes {} after an error
			continue
		}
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
