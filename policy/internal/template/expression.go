package template

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Expressions of ordinary length stay compiled, since those with inner variables are put together per request.
const cachedExpressions, cachedExpressionBytes = 2048, 1024

var expressions, _ = lru.New[string, *expr.Expr](cachedExpressions)

// Expression is JMESPath whose source may itself hold {{ }}.
type Expression struct {
	source   string
	compiled *expr.Expr
	nested   *Text
	// reads is the origin of its own variables. yields adds those of the inner ones, and the marks in its literals.
	reads, yields Origin
	// trusted names those of its own variables that come from elsewhere than the request.
	trusted []string
}

// ParseExpression parses JMESPath that is written without braces around it.
func ParseExpression(source string) (*Expression, error) { return parseExpression(source, 0) }

func parseExpression(source string, depth int) (*Expression, error) {
	e := &Expression{source: strings.TrimSpace(source)}
	text, err := parse(e.source, depth)
	if err != nil {
		return nil, err
	}
	plain, static := text.Static()
	if !static {
		e.nested = text
		return e, nil
	}
	if e.compiled, err = compileCached(plain); err != nil {
		return nil, fmt.Errorf("expression %q: %w", tree.Brief(e.source), err)
	}
	return e, nil
}

func compileCached(source string) (*expr.Expr, error) {
	if compiled, ok := expressions.Get(source); ok {
		return compiled, nil
	}
	compiled, err := expr.Compile(source)
	if err == nil && len(source) <= cachedExpressionBytes {
		expressions.Add(source, compiled)
	}
	return compiled, err
}

// Visit calls f for e and for the expressions inside it.
func (e *Expression) Visit(f func(*Expression)) {
	f(e)
	if e.nested != nil {
		e.nested.Visit(f)
	}
}

// String returns the source.
func (e *Expression) String() string { return e.source }

// Paths returns the field paths that e reads, or nil if they depend on inner variables.
func (e *Expression) Paths() [][]string {
	if e.compiled == nil {
		return nil
	}
	return e.compiled.Paths()
}

// Authored reports whether e reads nothing but authored variables.
func (e *Expression) Authored(env Env) bool {
	for _, path := range e.Paths() {
		if len(path) == 0 || !env.Authored(path[0]) {
			return false
		}
	}
	return e.compiled != nil
}

// Eval evaluates e over the scope.
func (e *Expression) Eval(env Env) (any, error) { return e.eval(env, 0, new(maxBytes)) }

// eval takes the depth and budget of the text around it, or a variable could refer to itself through an inner one.
func (e *Expression) eval(env Env, depth int, budget *int) (any, error) {
	compiled, err := e.resolve(env, depth, budget)
	if err != nil {
		return nil, err
	}
	if env.Marks() != "" {
		return e.named(e.evalQuoted(compiled, env))
	}
	return e.named(compiled.Eval(env))
}

// Search evaluates e over data. Inner variables still come from the scope.
func (e *Expression) Search(data any, env Env) (any, error) {
	compiled, err := e.resolve(env, 0, new(maxBytes))
	if err != nil {
		return nil, err
	}
	return e.named(compiled.Search(data, env.Quoting("")))
}

func (e *Expression) named(value any, err error) (any, error) {
	if err != nil {
		return nil, fmt.Errorf("failed to resolve %s: %w", tree.Brief(e.source), err)
	}
	return value, nil
}

func (e *Expression) resolve(env Env, depth int, budget *int) (*expr.Expr, error) {
	if e.compiled != nil {
		return e.compiled, nil
	}
	source, err := e.nested.render(env.Quoting(""), escapeInExpression, depth, budget)
	if err != nil {
		return nil, err
	}
	compiled, err := compileCached(source)
	if err != nil {
		return nil, fmt.Errorf("expression %q: %w", e.source, err)
	}
	return compiled, nil
}

// operatorMarks are what would make text more than a name or a path.
const operatorMarks = "|&!=<>@*?,()[]{}'\"`"

// escapeInExpression keeps a value between quotes from closing them, and a sender's value outside quotes from computing anything.
func escapeInExpression(before, value string, origin Origin) (string, error) {
	var quote byte
	inJSONString := false
	for i := 0; i < len(before); i++ {
		switch c := before[i]; {
		case c == '\\' && (quote != '\'' || strings.HasPrefix(before[i:], `\'`)):
			i++
		case quote == 0 && (c == '\'' || c == '"' || c == '`'):
			quote = c
		case c == quote:
			quote = 0
		case c == '"' && quote == '`':
			inJSONString = !inJSONString
		}
	}
	if quote == '"' || inJSONString {
		quoted, _ := json.Marshal(value) // a string always encodes
		value = string(quoted[1 : len(quoted)-1])
	}
	switch quote {
	case '`':
		if !inJSONString && strings.ContainsAny(value, "`\\") && !json.Valid([]byte(value)) {
			return "", errors.New("a value between backticks must be JSON")
		}
		return strings.ReplaceAll(value, "`", "\\`"), nil
	case '\'':
		if strings.HasSuffix(value, `\`) {
			return "", errors.New("a value that ends in a backslash cannot stand between single quotes")
		}
		return strings.ReplaceAll(value, `'`, `\'`), nil
	case 0:
		if origin.Sent() && !origin.Wild() && strings.ContainsAny(value, operatorMarks) && !json.Valid([]byte(value)) {
			return "", fmt.Errorf("%q comes from the request and is no name: put its variable between quotes", tree.Brief(value))
		}
	}
	return value, nil
}
