package template

import (
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Syntax returns the marks that have a meaning at a place in a tree. In text from the request they are quoted there.
type Syntax func(path []string, isKey bool) (marks string)

// Wildcards is the Syntax in which only * and ? have a meaning, at any place.
func Wildcards([]string, bool) string { return glob.Wildcards }

// quoting returns the scope in which t is evaluated where marks have a meaning.
func (t *Text) quoting(env Env, marks string) Env {
	if _, static := t.Static(); static || marks == "" {
		return env
	}
	return env.Quoting(marks)
}

// sentAlone reports whether e yields value also without its trusted variables, as request.name || config.name may.
func (e *Expression) sentAlone(value any, compiled *expr.Expr, env Env) bool {
	if e.reads&FromRequest == 0 || e.trusted == nil {
		return false
	}
	alone, err := compiled.Eval(without{env, e.trusted})
	return err == nil && tree.Equal(alone, value)
}

// without is a scope in which some variables are null.
type without struct {
	Env
	names []string
}

func (w without) Lookup(name string) (any, bool, error) {
	if slices.Contains(w.names, name) {
		return nil, true, nil
	}
	return w.Env.Lookup(name)
}

// quote is for a value of e that the request supplied. It leaves the marks that the policy wrote into it.
func (e *Expression) quote(value any, marks string, keysOnly bool) (any, error) {
	if !tree.Fits(value, maxBytes) {
		return nil, errTooLarge
	}
	quotedBefore := !keysOnly && (e.reads&^(FromCluster|FromAuthor)).Mixes(marks) != ""
	text := func(s string) string {
		if !quotedBefore {
			s = glob.Disarm(s)
		}
		return glob.Quote(s, func(mark rune) bool { return strings.ContainsRune(marks, mark) && !e.yields.has(mark) })
	}
	if keysOnly {
		return mapKeys(value, text), nil
	}
	return tree.MapStrings(value, func(_ []string, s string) string { return text(s) }), nil
}

func mapKeys(node any, f func(string) string) any {
	switch node := node.(type) {
	case []any:
		items := make([]any, len(node))
		for i, item := range node {
			items[i] = mapKeys(item, f)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(node))
		for key, value := range node {
			fields[f(key)] = mapKeys(value, f)
		}
		return fields
	}
	return node
}

// Unquote returns a value without the quoting that a Syntax gave it.
func Unquote(value any) any {
	return tree.MapStrings(value, func(_ []string, s string) string { return glob.Unquote(s) })
}
