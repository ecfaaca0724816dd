package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/template"
)

const managedFields = "managedFields"

var (
	// celObjectRead finds a use of an object, the fields selected from it, and the bracket that makes the last one a method.
	celObjectRead = regexp.MustCompile(`\b(?:object|oldObject)\b((?:\s*\.\??\s*\w+)*)(\s*\()?`)
	celField      = regexp.MustCompile(`\w+`)
)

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

func celReadsManagedFields(source string) bool {
	return slices.ContainsFunc(celObjectRead.FindAllStringSubmatch(source, -1), func(read []string) bool {
		path := celField.FindAllString(read[1], -1)
		if read[2] != "" && len(path) > 0 {
			path = path[:len(path)-1]
		}
		return reachesManagedFields(path)
	})
}
