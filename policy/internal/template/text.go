// Package template substitutes {{ }} variables in strings and in JSON trees.
// Start with [Parse] for a string and [Compile] for a tree.
package template

import (
	"fmt"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

const (
	// maxBytes bounds what one template yields. It is several times the largest object etcd stores.
	maxBytes = 8 << 20
	// maxDepth bounds variables inside variables, as written or found in values.
	maxDepth = 16
)

var (
	// ErrTooLarge is about a value made from variables.
	ErrTooLarge = fmt.Errorf("a value is larger than %d MiB", maxBytes>>20)
	errTooDeep  = fmt.Errorf("variables refer to each other more than %d deep", maxDepth)
)

// Env is the scope of a substitution.
type Env interface {
	expr.Env
	// Authored reports whether a variable holds text that a policy's author
	// controls. Only such text is searched for further variables.
	Authored(name string) bool
	// Origin returns where a variable's text can come from.
	Origin(name string) Origin
	// Quoting returns the scope in which some marks are quoted in text from the request, and Marks those of this one.
	Quoting(marks string) Env
	Marks() string
}

// Text is a parsed string.
type Text struct{ parts []part }

// part is literal text or, if variable is set, one {{ }}.
type part struct {
	literal  string
	variable *Expression
	shallow  bool
}

// Parse finds the variables in s. A backslash before {{ makes it literal.
func Parse(s string) (*Text, error) { return parse(s, 0) }

func parse(s string, depth int) (*Text, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	t := &Text{}
	var literal strings.Builder
	flush := func() {
		if literal.Len() > 0 {
			t.parts = append(t.parts, part{literal: literal.String()})
			literal.Reset()
		}
	}
	afterLastClose := len(s) - strings.LastIndex(s, "}}")
	for {
		start := strings.Index(s, "{{")
		if start > 0 && s[start-1] == '\\' && len(s)-start > afterLastClose {
			literal.WriteString(s[:start-1] + "{{")
			s = s[start+2:]
			continue
		}
		end := closing(s, start)
		if end < 0 {
			break
		}
		literal.WriteString(s[:start])
		flush()
		source, shallow := strings.CutPrefix(s[start+2:end-2], "-")
		variable, err := parseExpression(source, depth+1)
		if err != nil {
			return nil, err
		}
		t.parts = append(t.parts, part{variable: variable, shallow: shallow})
		s = s[end:]
	}
	literal.WriteString(s)
	flush()
	return t, nil
}

// closing returns the end of the {{ }} that opens at start, or -1.
func closing(s string, start int) int {
	if start < 0 {
		return -1
	}
	open := 0
	for i := start + 2; i < len(s); i++ {
		switch {
		case s[i] == '{':
			open++
		case s[i] == '}' && open > 0:
			open--
		case strings.HasPrefix(s[i:], "}}"):
			return i + 2
		}
	}
	return -1
}

// Static returns the text, and true, if it has no variables.
func (t *Text) Static() (string, bool) {
	if len(t.parts) == 0 {
		return "", true
	}
	return t.parts[0].literal, len(t.parts) == 1 && t.parts[0].variable == nil
}

// Eval returns the variable's own value if the text is one variable, and otherwise a string.
func (t *Text) Eval(env Env) (any, error) {
	if only := t.only(); only != nil {
		return only.Eval(env)
	}
	return t.Render(env, nil)
}

// only returns the variable that is all of the text, or nil.
func (t *Text) only() *Expression {
	if len(t.parts) != 1 {
		return nil
	}
	return t.parts[0].variable
}

// Escape makes a value safe to follow the text before it.
type Escape func(before, value string, origin Origin) (string, error)

// Render returns the text with each value written out, through escape if it is set.
func (t *Text) Render(env Env, escape Escape) (string, error) {
	if s, static := t.Static(); static {
		return s, nil
	}
	budget := maxBytes
	return t.render(env, escape, 0, &budget)
}

func (t *Text) render(env Env, escape Escape, depth int, budget *int) (string, error) {
	var b strings.Builder
	for _, p := range t.parts {
		s, err := p.render(env, depth, budget)
		if err == nil && escape != nil && p.variable != nil {
			s, err = escape(b.String(), s, p.variable.reads)
		}
		if err != nil {
			return "", err
		}
		b.WriteString(s)
	}
	return b.String(), nil
}

func (p part) render(env Env, depth int, budget *int) (string, error) {
	if p.variable == nil {
		return p.literal, nil
	}
	value, err := p.variable.eval(env, depth, budget)
	if err != nil {
		return "", err
	}
	if !tree.Fits(value, *budget) {
		return "", ErrTooLarge
	}
	s := tree.Text(value)
	*budget -= len(s)
	if _, isString := value.(string); !isString || p.shallow || !strings.Contains(s, "{{") || !p.variable.Authored(env) {
		return s, nil
	}
	inner, err := parse(s, depth+1)
	if err != nil {
		return "", err
	}
	inner.Visit(func(e *Expression) { trace(e, env.Origin) })
	return inner.render(env, nil, depth+1, budget)
}

// Visit calls f for each expression of the text, inner ones included.
func (t *Text) Visit(f func(*Expression)) {
	for _, p := range t.parts {
		if p.variable != nil {
			p.variable.Visit(f)
		}
	}
}

// Lenient renders a message. A variable that fails is left as written, since
// a message must not change a verdict.
func (t *Text) Lenient(env Env) string {
	if s, static := t.Static(); static {
		return s
	}
	var b strings.Builder
	budget := maxBytes
	for _, p := range t.parts {
		s, err := p.render(env, 0, &budget)
		if err != nil {
			s = "{{ " + p.variable.source + " }}"
		}
		b.WriteString(s)
	}
	return b.String()
}
