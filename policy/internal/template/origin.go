package template

import (
	"regexp"
	"slices"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Origin is the set of places that a value's text can come from. It tells a pattern from data that looks like one.
type Origin int

// The places.
const (
	FromRequest Origin = 1 << iota // whoever sends the request chooses it
	FromCluster                    // a reply, or an object that exists
	FromAuthor                     // a ConfigMap, or anything else that may hold patterns
	Wildcard                       // the policy itself writes a wildcard into it
)

// Origins holds the origin of each variable by name. One that is missing is FromAuthor.
type Origins map[string]Origin

// Visitor is anything compiled that holds expressions.
type Visitor interface {
	Visit(func(*Expression))
}

var (
	leadingName = regexp.MustCompile(`^\w*`)
	// literal finds what an author wrote as text: between quotes or backticks, or outside variables.
	literal = regexp.MustCompile("'[^']*'|`[^`]*`|(?:^|\\}\\})[^{]*")
)

// Of returns the origin of a value, given as compiled and as written.
func (o Origins) Of(compiled Visitor, written any) (origin Origin) {
	compiled.Visit(func(e *Expression) { origin |= o.Trace(e) })
	if slices.ContainsFunc(literal.FindAllString(tree.Text(written), -1), glob.Has) {
		origin |= Wildcard
	}
	return origin
}

// Trace returns the origin of the variables that e reads. It also tells e, which must not be in use yet.
func (o Origins) Trace(e *Expression) Origin {
	paths := e.Paths()
	if e.nested != nil { // only its start is certain
		paths = [][]string{{leadingName.FindString(e.source)}}
	}
	for _, path := range paths {
		origin, known := o[path[0]]
		if !known {
			origin = FromAuthor
		}
		e.origin |= origin
	}
	return e.origin
}
