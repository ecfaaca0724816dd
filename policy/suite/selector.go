package suite

import (
	"fmt"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
)

// Selector picks checks by wildcard. An empty field picks any.
type Selector struct{ Policy, Rule, Resource string }

// ParseSelector reads "policy=P, rule=R, resource=N", of which any part may be left out.
func ParseSelector(text string) (Selector, error) {
	var s Selector
	fields := map[string]*string{"policy": &s.Policy, "rule": &s.Rule, "resource": &s.Resource}
	for part := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(part, "=")
		field := fields[strings.TrimSpace(key)]
		if value = strings.TrimSpace(value); text != "" && (!ok || field == nil) {
			return s, fmt.Errorf("selector %q is not policy=, rule= or resource= with a name", part)
		} else if ok && value != "*" {
			*field = value
		}
	}
	return s, nil
}

func picks(pattern string, names ...string) bool {
	for _, name := range names {
		if pattern == "" || glob.Match(pattern, name) {
			return true
		}
	}
	return false
}
