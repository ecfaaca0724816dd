package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/template"
)

// Each kind of tree has marks with a meaning. In text from the request they are quoted, and stand for themselves.

const (
	patternMarks  = glob.Wildcards + "|&!<>=-("
	patchKeyMarks = glob.Wildcards + "($"
	regexpMarks   = glob.Wildcards + `|()[]{}^$.+\`
)

var patternSyntax = template.Everywhere(patternMarks)

// patchSyntax has patterns under a condition, and wildcards in the name of a list item. Any other value is written as it is.
func patchSyntax(path []string, isKey bool) string {
	if isKey {
		return patchKeyMarks
	}
	for _, key := range slices.Backward(path) {
		if anchor, _ := pattern.SplitKey(key); anchor == pattern.Conditional || anchor == pattern.Global {
			return patternMarks
		} else if anchor == pattern.AddIfAbsent {
			break
		}
	}
	if n := len(path); n > 1 && path[n-1] == "name" && strings.Trim(path[n-2], "0123456789") == "" {
		return glob.Wildcards
	}
	return ""
}

func trustSyntax(path []string, isKey bool) string {
	switch at := slices.Index(path, "keyless") + 1; {
	case isKey || at == 0 || at == len(path):
		return ""
	case path[at] == "subjectRegExp" || path[at] == "issuerRegExp":
		return regexpMarks
	}
	return glob.Wildcards
}

func querySyntax(path []string, _ bool) string {
	if slices.Contains(path, "matchExpressions") {
		return ""
	}
	return glob.Wildcards
}

func generateSyntax(path []string, isKey bool) string {
	if len(path) > 0 && path[0] == "cloneList" {
		return querySyntax(path, isKey)
	}
	return ""
}

// unquoteRegexp writes each quoted mark in hexadecimal, which no backslash before it can undo.
func unquoteRegexp(source string) string {
	var b strings.Builder
	escaped, verbatim := false, false
	for _, r := range source {
		switch mark := glob.MarkOf(r); {
		case mark == r:
			b.WriteRune(r)
		case verbatim:
			fmt.Fprintf(&b, `\E\x%x\Q`, mark)
		default:
			fmt.Fprintf(&b, `\x%x`, mark)
		}
		if escaped && (r == 'Q' || r == 'E') {
			verbatim = r == 'Q'
		}
		escaped = r == '\\' && (verbatim || !escaped)
	}
	return b.String()
}
