package policy

import (
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/template"
)

// Each function here says which marks have a meaning at the places of one kind of tree.
// In text from the request they stand for themselves.

var (
	quoteTerm       = template.QuoteMarks(glob.Wildcards + "|&!<>=")
	quoteRange      = template.QuoteMarks("!-")
	quotePatternKey = template.QuoteMarks(glob.Wildcards + "(")
	quotePatchKey   = template.QuoteMarks(glob.Wildcards + "($")
)

// quoteScalar leaves any other minus alone, so that a negative number can be one end of the policy's own range.
func quoteScalar(text string, origin template.Origin) string {
	if pattern.Range(strings.TrimSpace(text)) != nil {
		return quoteRange(text, origin)
	}
	return quoteTerm(text, origin)
}

func patternSyntax(_ []string, isKey bool) template.Quote {
	if isKey {
		return quotePatternKey
	}
	return quoteScalar
}

// patchSyntax has patterns only under a condition. Any other value is written as it is.
func patchSyntax(path []string, isKey bool) template.Quote {
	if isKey {
		return quotePatchKey
	}
	for _, key := range slices.Backward(path) {
		switch anchor, _ := pattern.SplitKey(key); anchor {
		case pattern.AddIfAbsent:
			return nil
		case pattern.Conditional, pattern.Global:
			return quoteScalar
		default:
		}
	}
	return nil
}

func trustSyntax(path []string, isKey bool) template.Quote {
	switch at := slices.Index(path, "keyless") + 1; {
	case isKey || at == 0 || at == len(path):
		return nil
	case path[at] == "subjectRegExp" || path[at] == "issuerRegExp":
		return template.QuoteRegexp
	}
	return template.QuoteWildcards
}

func generateSyntax(path []string, _ bool) template.Quote {
	if len(path) > 0 && path[0] == "cloneList" {
		return template.QuoteWildcards
	}
	return nil
}
