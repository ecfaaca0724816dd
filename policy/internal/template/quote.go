package template

import (
	"fmt"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
)

// Quote keeps text from the request from being read as syntax. It leaves the marks that the policy wrote into that text.
type Quote func(text string, origin Origin) string

// Syntax returns the Quote for a place in a tree, or nil where text has no meaning.
type Syntax func(path []string, isKey bool) Quote

// Everywhere is the Syntax that has q at every place.
func (q Quote) Everywhere([]string, bool) Quote { return q }

// QuoteMarks returns the Quote for some of the marks of package glob.
func QuoteMarks(marks string) Quote {
	return func(text string, origin Origin) string {
		return glob.Quote(text, func(mark rune) bool { return strings.ContainsRune(marks, mark) && !origin.has(mark) })
	}
}

// QuoteWildcards is for text in which only * and ? have a meaning.
var QuoteWildcards = QuoteMarks(glob.Wildcards)

// QuoteRegexp writes a mark in hexadecimal, which no backslash before it can undo.
func QuoteRegexp(text string, origin Origin) string {
	var b strings.Builder
	for _, r := range text {
		if strings.ContainsRune(regexpMarks, r) && !origin.has(r) {
			fmt.Fprintf(&b, `\x%x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func (s Syntax) at(path []string, isKey bool) Quote {
	if s == nil {
		return nil
	}
	return s(path, isKey)
}

// text quotes what a variable yields, if only the request can have supplied it.
func (q Quote) text(s string, origin Origin) string {
	if q == nil || !origin.Sent() {
		return s
	}
	return q(s, origin)
}

// quoted quotes s, which e yielded. A variable that joins the policy's text with the request's
// is put together again, as only then can the marks of the two be told apart.
func (e *Expression) quoted(s string, env Env, quote Quote, depth int, budget *int) (string, error) {
	if quote == nil || s == "" || e.yields&FromRequest == 0 {
		return s, nil
	}
	if text, scope := env.Definition(e.source); text != nil && depth < maxDepth {
		return text.render(scope, nil, quote, depth+1, budget)
	}
	return quote.text(s, e.yields), nil
}

// tree quotes the keys and the strings of a value that stands at path.
func (s Syntax) tree(node any, path []string, origin Origin) any {
	switch node := node.(type) {
	case string:
		return s(path, false).text(node, origin)
	case []any:
		items := make([]any, len(node))
		for i, item := range node {
			items[i] = s.tree(item, path, origin)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(node))
		for key, value := range node {
			fields[s(path, true).text(key, origin)] = s.tree(value, path, origin)
		}
		return fields
	}
	return node
}
