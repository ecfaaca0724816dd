package template

import (
	"regexp"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Origin is the set of places that a value's text can come from. It tells a pattern from data that looks like one.
type Origin int

// The places.
const (
	FromRequest Origin = 1 << iota // whoever sends the request chooses it
	FromCluster                    // a reply, an attestation, or an object that exists
	FromAuthor                     // a ConfigMap, or anything else that may hold patterns
	Wildcard                       // the policy itself writes a wildcard into it
)

// Origins holds the origin of each variable by name. One that is missing, such as a field of an attestation, is FromCluster.
type Origins map[string]Origin

// Visitor is anything compiled that holds expressions.
type Visitor interface {
	Visit(func(*Expression))
}

// Of returns the origin of a value as it is written. A part that does not parse has none.
func (o Origins) Of(written any) (origin Origin) {
	tree.MapStrings(written, func(_ []string, s string) string {
		text, err := Parse(s)
		if err != nil {
			return s
		}
		wild := slices.ContainsFunc(text.parts, func(p part) bool { return glob.Has(p.literal) })
		text.Visit(func(e *Expression) {
			origin |= o.Trace(e)
			wild = wild || glob.Has(e.outline().Yields())
		})
		if wild {
			origin |= Wildcard
		}
		return s
	})
	return origin
}

// Trace returns the origin of the variables that e reads. It also tells e, which must not be in use yet.
func (o Origins) Trace(e *Expression) Origin {
	for _, path := range e.outline().Paths() {
		if origin, known := o[path[0]]; known {
			e.origin |= origin
		} else if path[0] != blank {
			e.origin |= FromCluster
		}
	}
	return e.origin
}

// blank stands for an inner variable.
const blank = "_"

var leadingName = regexp.MustCompile(`^[A-Za-z]\w*`)

// outline returns e with its inner variables left blank or, if that does not parse, the name that it starts with.
func (e *Expression) outline() *expr.Expr {
	if e.compiled != nil {
		return e.compiled
	}
	var source []byte
	for _, p := range e.nested.parts {
		switch {
		case p.variable == nil:
			source = append(source, p.literal...)
		case len(source) > 0 && strings.ContainsRune("[:`", rune(source[len(source)-1])): // an index, or JSON
			source = append(source, '0')
		default:
			source = append(source, blank...)
		}
	}
	outline, err := expr.Compile(string(source))
	if err != nil {
		outline, _ = expr.Compile(`"` + leadingName.FindString(e.source) + `"`)
	}
	return outline
}
