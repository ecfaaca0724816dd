package template

import (
	"errors"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Syntax returns the marks that have a meaning at a place in a tree. In text from the request they are quoted there.
type Syntax func(path []string, isKey bool) (marks string)

// Everywhere returns the Syntax in which some marks have a meaning at every place.
func Everywhere(marks string) Syntax { return func([]string, bool) string { return marks } }

// quoting returns the scope in which t is evaluated where marks have a meaning.
func (t *Text) quoting(env Env, marks string) Env {
	if _, static := t.Static(); static || marks == "" {
		return env
	}
	return env.Quoting(marks)
}

// evalQuoted yields the same value as without quoting, but for which of its marks are quoted.
func (e *Expression) evalQuoted(compiled *expr.Expr, env Env) (any, error) {
	plain, marks := env.Quoting(""), env.Marks()
	value, err := compiled.Eval(plain)
	if err != nil || e.yields&FromRequest == 0 {
		return value, err
	}
	sent := e.yields.Sent() || e.sentAlone(value, compiled, plain)
	if sent {
		if !tree.Fits(value, maxBytes) {
			return nil, ErrTooLarge
		}
		value = mapTexts(value, glob.Disarm)
	}
	if e.reads.Mixes(marks) {
		value, err = QuotedForm(value, func() (any, error) { return compiled.Eval(env) })
	}
	if !sent || err != nil {
		return value, err
	}
	return mapTexts(value, func(s string) string { return e.quote(s, marks) }), nil
}

// QuotedForm returns what quote gives if that is plain with some marks quoted, and otherwise plain: a function that
// looks for a mark, or draws at random, gives something else on quoted text. Size, which the sender chooses, is no way out.
func QuotedForm(plain any, quote func() (any, error)) (any, error) {
	switch quoted, err := quote(); {
	case errors.Is(err, ErrTooLarge) || !tree.Fits(quoted, maxBytes) || !tree.Fits(plain, maxBytes):
		return nil, ErrTooLarge
	case err == nil && tree.Equal(Unquote(quoted), mapTexts(plain, glob.Disarm)):
		return quoted, nil
	}
	return plain, nil
}

// sentAlone reports whether e yields value also without its trusted variables, as request.name || config.name may.
func (e *Expression) sentAlone(value any, compiled *expr.Expr, env Env) bool {
	if e.reads&FromRequest == 0 || e.trusted == nil {
		return false
	}
	alone, err := compiled.Eval(without{env, e.trusted})
	return err == nil && tree.Fits(alone, maxBytes) && tree.Equal(alone, value)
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

// quote leaves the marks that the policy wrote into e.
func (e *Expression) quote(s, marks string) string {
	return glob.Quote(s, func(mark rune) bool { return strings.ContainsRune(marks, mark) && !e.yields.has(mark) })
}

func mapTexts(node any, f func(string) string) any {
	return tree.MapStrings(node, func(_ []string, s string) string { return f(s) })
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
func Unquote(value any) any { return mapTexts(value, glob.Unquote) }
