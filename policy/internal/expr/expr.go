// Package expr evaluates JMESPath in Kyverno's dialect over immutable JSON trees.
//
// [Compile] parses with kyverno/go-jmespath and turns the syntax tree into closures, which read variables
// lazily, never write to a value and work within a budget. [Expr.Eval] runs them over a scope and
// [Expr.Search] over a document.
package expr

import (
	"errors"
	"fmt"
	"strings"
	"time"

	jmespath "github.com/kyverno/go-jmespath"

	"github.com/attestgate/attestgate/policy/internal/meter"
)

// Env is the scope of an evaluation.
type Env interface {
	// Lookup returns a variable, which may be [Lazy].
	Lookup(name string) (value any, found bool, err error)
	Now() time.Time
	// Meter holds the deadline.
	Meter() *meter.Meter
}

// Lazy is an object whose fields are built only when read. A field may be Lazy too; Whole is a plain tree.
type Lazy interface {
	Field(name string) (value any, found bool, err error)
	Whole() (any, error)
}

// Expr is a compiled expression, safe for concurrent use.
type Expr struct {
	root  node
	plain []*field // set when the expression is a chain of fields, which needs no run
	paths [][]string
	// yields is the literals that may end up in the result.
	yields string
}

// Compile parses source. An unknown function or a wrong number of arguments is an error.
func Compile(source string) (e *Expr, err error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("expression is longer than %d bytes", maxSource)
	}
	operators := 0
	for _, c := range source {
		if strings.ContainsRune("([{!&*", c) {
			operators++
		}
	}
	if operators > maxOperators {
		return nil, fmt.Errorf("expression has more than %d brackets and operators, which may be nested", maxOperators)
	}
	defer func() {
		if recover() != nil { // the parser reads past the end of some truncated input
			e, err = nil, errors.New("SyntaxError: incomplete expression")
		}
	}()
	ast, err := jmespath.NewParser().Parse(source)
	if err != nil {
		return nil, err
	}
	var c compiler
	e = &Expr{root: c.compile(ast, false), plain: fieldChain(ast)}
	if c.err != nil {
		return nil, c.err
	}
	e.readWhole(ast, []string{})
	e.yields = yielded(ast)
	return e, nil
}

// Eval evaluates e with the scope as its root, looking up only the names it needs. A bare @ at the root is the
// variable "@". No operator swallows an error from env or from a [Lazy] value.
func (e *Expr) Eval(env Env) (any, error) {
	if e.plain != nil {
		v, err := e.plain[0].result(env.Lookup(e.plain[0].name))
		if err != nil {
			return nil, err
		}
		return follow(e.plain[1:], v, false)
	}
	r := &run{env: env, left: budget}
	return r.start(e.root, r)
}

// Search evaluates e with data as its root. env supplies only the clock and the deadline.
func (e *Expr) Search(data any, env Env) (any, error) {
	if e.plain != nil {
		return follow(e.plain, data, false)
	}
	return (&run{env: env, left: budget}).start(e.root, data)
}

// Paths returns the field paths that e may read from its root. Anything below a path may be read.
func (e *Expr) Paths() [][]string { return e.paths }

// Yields returns the text of the literals that e passes on to its result, and not of those that it only tests or searches with.
func (e *Expr) Yields() string { return e.yields }

// IsNotFound reports whether err means that the expression named a key that its object lacks.
// It is false for an error that came from the scope, whatever that error wraps.
func IsNotFound(err error) bool {
	if _, ok := err.(*field); ok || err == nil { //nolint:errorlint // the usual case, without reflection
		return ok
	}
	_, missing := errors.AsType[*field](err)
	_, failed := errors.AsType[fatal](err)
	return missing && !failed
}

// fatal marks an error that no operator may swallow.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// field is one step of a path. It is also the error for its own absence, so a miss allocates nothing.
type field struct{ name string }

func (f *field) Error() string { return `Unknown key "` + f.name + `" in path` }

func (f *field) result(v any, found bool, err error) (any, error) {
	if err != nil {
		return nil, fatal{err}
	}
	if !found {
		return nil, f
	}
	return v, nil
}

// follow reads a chain of fields from v. A field of anything but an object is null.
func follow(path []*field, v any, keepLazy bool) (_ any, err error) {
	for _, f := range path {
		switch object := v.(type) {
		case map[string]any:
			var found bool
			if v, found = object[f.name]; !found {
				return nil, f
			}
		case Lazy:
			if v, err = f.result(object.Field(f.name)); err != nil {
				return nil, err
			}
		default:
			return nil, nil
		}
	}
	if lazy, ok := v.(Lazy); ok && !keepLazy {
		if v, err = lazy.Whole(); err != nil {
			return nil, fatal{err}
		}
	}
	return v, nil
}
