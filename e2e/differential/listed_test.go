//go:build e2e && differential

package differential

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// input is what tells a case's listed differences from faults. Each
// explanation below names a row of docs/compatibility.md.
type input struct {
	arguments []string
	// policies is their JSON, and resources are by name.
	policies  string
	resources map[string]map[string]any
}

var anchorInListItem = regexp.MustCompile(`\[\{"[^\]]*"\+\(`)

// explainResult returns "" for a disagreement that is not listed. stopped tells of an error that Kyverno gave the resource.
func (in input) explainResult(name string, ours, theirs verdict, stopped bool) string {
	resource := in.resources[name]
	switch {
	case strings.Contains(in.policies, `"urlPath"`) && ours.result != "error":
		return "values stand in for API calls, and namespaces can be read offline"
	case ours.result == "error" && strings.Contains(ours.message, "was not found"):
		return "a look-up that finds nothing is an error"
	case ours.result == "error" && theirs == verdict{result: "pass"}:
		return "a generate rule that cannot be evaluated is an error"
	case ours.result == "error" && theirs.result == "" && strings.Contains(in.policies, `"matchConditions"`):
		return "a match condition that cannot be evaluated is an error"
	case theirs.result == "" && stopped:
		return "an error in one rule does not stop the others"
	case theirs.result == "" && resource["apiVersion"] == "batch/v1beta1":
		return "a Pod rule applies to a batch/v1beta1 CronJob"
	case strings.HasPrefix(ours.message, "container ") && strings.Contains(ours.message, ": image "):
		return "an image denial names the container and one reason"
	case strings.Contains(theirs.message, `Unknown key "serviceAccountName"`):
		return "serviceAccountName is empty for other requesters"
	case ours.result != "fail" && strings.Contains(theirs.message, "failed to evaluate list"):
		return "a mutate foreach passes over a list that is missing"
	case ours.result == "fail" && theirs.result == "error":
		return "a failure wins over an error"
	case ours.result == "skip" && theirs.result == "pass" && strings.Contains(in.policies, `"\u003c(`) && strings.Contains(fmt.Sprint(resource), ":[]"):
		return "a global anchor over an empty list skips"
	case ours.result == "skip" && theirs.result == "pass" && hasAmbiguousItems(resource):
		return "list items with an empty or repeated key are kept"
	case ours.result != theirs.result:
		return ""
	case strings.Contains(ours.message, "{{"):
		return "a variable that a message cannot resolve is left as written"
	case strings.Contains(ours.message, "It violates PodSecurity"):
		return "a podSecurity failure names containers"
	case strings.Contains(in.policies, `:"*"`) && differsByLastSteps(ours.message, theirs.message):
		return `a missing field whose pattern is "*" has its own path`
	}
	return ""
}

// differsByLastSteps reports whether two messages are alike, but for paths that go one step further in ours.
func differsByLastSteps(ours, theirs string) bool {
	return slices.EqualFunc(strings.Fields(ours), strings.Fields(theirs), func(our, their string) bool {
		return our == their || path.Dir(path.Clean(our))+"/" == their
	})
}

func (in input) explainObject(name string) string {
	switch {
	case hasAmbiguousItems(in.resources[name]):
		return "list items with an empty or repeated key are kept"
	case anchorInListItem.MatchString(in.policies):
		return "+() is decided for each list item"
	}
	return ""
}

func hasAmbiguousItems(object map[string]any) bool {
	for _, f := range fieldsOf(object) {
		items, _ := f.parent[f.key].([]any)
		seen := map[string]bool{"name": true}
		for _, item := range items {
			fields, _ := item.(map[string]any)
			for _, key := range []string{"mountPath", "containerPort", "port", "name"} {
				if value, ok := fields[key]; ok {
					if seen[fmt.Sprint(key, value)] {
						return true
					}
					seen[fmt.Sprint(key, value)] = true
					break
				}
			}
		}
	}
	return false
}
