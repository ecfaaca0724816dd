package template

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// reference is an escaped $(, or $( ) around an optional operator and a path.
// Anything else, such as a container's $(HOME), is plain text.
var reference = regexp.MustCompile(`\\\$\(|\$\((>=|<=|[<>!])?((?:\.{1,2})?/(?:[^() ]|\([^() ]*\))*)\)`)

// ResolveReferences replaces each $( ) in a rule with the part of the rule it
// points at. A path starts at the string that holds it, or with a slash at the
// rule or at the pattern or patch that holds it.
func ResolveReferences(rule any) (any, error) {
	var failure error
	budget := maxBytes
	resolved := tree.MapStrings(rule, func(at []string, s string) string {
		return reference.ReplaceAllStringFunc(s, func(found string) string {
			if found[0] == '\\' {
				return found[1:]
			}
			groups := reference.FindStringSubmatch(found)
			value, ok := follow(rule, at, groups[2])
			if !ok {
				failure = fmt.Errorf("%s at %s points at no string, number or boolean", found, tree.Pointer(at...))
			}
			if budget -= len(value); budget < 0 {
				failure, value = ErrTooLarge, ""
			}
			return groups[1] + value
		})
	})
	return resolved, failure
}

func follow(rule any, at []string, target string) (string, bool) {
	bases := [][]string{at}
	if target[0] == '/' {
		bases = [][]string{at[:min(2, len(at))], nil}
	}
	for _, base := range bases {
		steps := append([]string(nil), base...)
		for step := range strings.SplitSeq(path.Clean("./"+target), "/") {
			if step == ".." && len(steps) > 0 {
				steps = steps[:len(steps)-1]
			} else if step != "." {
				steps = append(steps, step)
			}
		}
		node := rule
		for _, step := range steps {
			node = anchoredChild(node, step)
		}
		switch value := node.(type) {
		case string:
			return value, true
		case float64:
			return tree.Text(value), true
		case bool:
			return strconv.FormatBool(value), true
		}
	}
	return "", false
}

func anchoredChild(node any, key string) any {
	for _, spelling := range []string{"%s", "(%s)", "=(%s)", "^(%s)", "<(%s)", "+(%s)"} {
		if child, found := tree.Child(node, fmt.Sprintf(spelling, key)); found {
			return child
		}
	}
	return nil
}
