package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
)

// severities are those that the report's schema allows.
var severities = []string{"critical", "high", "medium", "low", "info"}

// Outcome is the status, except that a policy that is not scored warns instead of failing.
func (r Result) Outcome() wgpolicy.Outcome {
	if r.Status == Fail && !r.Rule.Policy.scored() {
		return wgpolicy.Warn
	}
	return wgpolicy.Outcome(r.Status)
}

func (p *Policy) scored() bool { return p.Annotations["policies.kyverno.io/scored"] != "false" }

// Entry returns the result as a report holds it. Source is that of its request.
func (r Result) Entry(source Source, now time.Time) wgpolicy.Result {
	p := r.Rule.Policy
	entry := wgpolicy.Result{
		Source:     "kyverno", // dashboards filter on it
		Policy:     p.Key(),
		Rule:       r.Rule.Name,
		Category:   p.Annotations["policies.kyverno.io/category"],
		Timestamp:  metav1.Timestamp{Seconds: now.Unix()},
		Result:     r.Outcome(),
		Scored:     p.scored(),
		Message:    r.Text(),
		Properties: map[string]string{"process": "admission review"},
	}
	if r.Rule.Spec == nil {
		entry.Source = p.Kind
	}
	if severity := strings.ToLower(p.Annotations["policies.kyverno.io/severity"]); slices.Contains(severities, severity) {
		entry.Severity = severity
	}
	if source == Scan || source == Offline && p.Background {
		entry.Properties["process"] = "background scan"
	}
	if r.Details != nil {
		maps.Copy(entry.Properties, r.Details.Properties)
		var names []string
		for _, key := range r.Details.Exceptions {
			names = append(names, key[strings.IndexByte(key, '/')+1:])
		}
		if names != nil {
			entry.Properties["exceptions"] = strings.Join(names, ",")
		}
	}
	return entry
}
