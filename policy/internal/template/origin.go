package template

import (
	"regexp"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Origin is the set of places that a value's text can come from, and of the marks that
// the policy itself writes into it. It tells a pattern from data that looks like one.
type Origin uint32

// The places.
const (
	FromRequest Origin = 1 << iota // whoever sends the request chooses it
	FromCluster                    // a reply, an attestation, or an object that exists
	FromAuthor                     // a ConfigMap, or anything else that may hold patterns
	firstMark

	trusted = FromCluster | FromAuthor
)

func marksIn(written string) (origin Origin) {
	for _, r := range written {
		if i := strings.IndexRune(glob.Marks, r); i >= 0 {
			origin |= firstMark << i
		}
	}
	return origin
}

// Sent reports whether the request is the only place.
func (o Origin) Sent() bool { return o&(firstMark-1) == FromRequest }

// Wild reports whether the policy writes a wildcard.
func (o Origin) Wild() bool { return o.has('*') || o.has('?') }

// Mixes reports whether a value joins text from the request with text in which some of the marks have to stay.
func (o Origin) Mixes(marks string) bool {
	return o&FromRequest != 0 && o&(trusted|marksIn(marks)) != 0
}

func (o Origin) has(mark rune) bool { return o&marksIn(string(mark)) != 0 }

// Origins holds the origin of each variable by name. One that is missing, such as a field of an attestation, is FromCluster.
type Origins map[string]Origin

// Visitor is anything compiled that holds expressions.
type Visitor interface {
	Visit(func(*Expression))
}

// Of returns the origin of a value as it is written. A part that does not parse has none.
func (o Origins) Of(written any) (origin Origin) {
	tree.MapStrings(written, func(_ []string, s string) string {
		if text, err := Parse(s); err == nil {
			for _, p := range text.parts {
				if origin |= marksIn(p.literal); p.variable != nil {
					origin |= o.Trace(p.variable)
				}
			}
		}
		return s
	})
	return origin
}

// OfFilter returns what an expression adds to the data that it filters. Only its inner variables are the scope's.
func (o Origins) OfFilter(source string) (origin Origin) {
	if e, err := ParseExpression(source); err == nil {
		origin = marksIn(e.outline().Yields())
		e.Visit(func(inner *Expression) {
			if inner != e {
				origin |= o.Trace(inner)
			}
		})
	}
	return origin
}

// Trace returns the origin of what e yields. It also tells e, which must not be in use yet.
func (o Origins) Trace(e *Expression) Origin {
	return trace(e, func(name string) Origin {
		if origin, known := o[name]; known {
			return origin
		}
		return FromCluster
	})
}

func trace(e *Expression, originOf func(name string) Origin) Origin {
	outline := e.outline()
	e.trusted = nil
	for _, path := range outline.Paths() {
		if path[0] == blank {
			continue
		}
		origin := originOf(path[0])
		if e.reads |= origin; origin&trusted != 0 {
			e.trusted = append(e.trusted, path[0])
		}
	}
	if e.yields = e.reads | marksIn(outline.Yields()); e.nested == nil {
		return e.yields
	}
	before := ""
	for _, p := range e.nested.parts {
		if p.variable == nil {
			before = p.literal
			continue
		}
		inner := trace(p.variable, originOf)
		if strings.HasSuffix(strings.TrimSuffix(before, `"`), ".") {
			inner &= FromRequest // it only names a field
		}
		if e.yields |= inner; inner&trusted != 0 {
			e.trusted = nil // its text becomes part of e, and cannot be left out
		}
	}
	return e.yields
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
