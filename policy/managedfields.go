package policy

import (
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/template"
)

const managedFields = "managedFields"

// ReadsManagedFields reports whether a rule or an exception may look at metadata.managedFields,
// by name or by reading something that holds them. If not, a caller can leave that half of an
// object undecoded: no result changes, and [Diff] does not remove what it never saw.
func (s *Set) ReadsManagedFields() bool { return s.managedFields }

// reachesManagedFields takes a path in an object.
func reachesManagedFields(path []string) bool {
	return len(path) == 0 || path[0] == "metadata" && (len(path) == 1 || path[1] == managedFields)
}

func expressionReadsManagedFields(e *template.Expression) bool {
	// Inner variables can make any path.
	return strings.Contains(e.String(), "{{") || slices.ContainsFunc(e.Paths(), func(path []string) bool {
		if len(path) == 0 || path[0] == "@" {
			return true
		}
		return path[0] == "request" && (len(path) == 1 || (path[1] == "object" || path[1] == "oldObject") && reachesManagedFields(path[2:]))
	})
}
