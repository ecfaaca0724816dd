package policy

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/template"
)

// source is a tree that may hold variables.
type source interface {
	Static() bool
	Eval(template.Env) (any, error)
}

// late yields something built from a tree: once at load if the tree has no
// variables, and otherwise for each evaluation.
type late[T any] func(*scope) (T, error)

func buildLate[T any](c *compiler, from source, path *field.Path, build func(any) (T, error)) late[T] {
	evaluate := func(env template.Env) (built T, err error) {
		node, err := from.Eval(env)
		if err != nil {
			return built, fmt.Errorf("variable substitution failed: %w", err)
		}
		return build(node)
	}
	if !from.Static() {
		return func(s *scope) (T, error) { return evaluate(s) }
	}
	built, err := evaluate(nil)
	c.check(path, err)
	return func(*scope) (T, error) { return built, nil }
}

// lateTree is buildLate for a tree that has not been searched for variables yet.
func lateTree[T any](c *compiler, node any, syntax template.Syntax, path *field.Path, build func(any) (T, error)) late[T] {
	if value := c.quoted(node, syntax, path); value != nil {
		return buildLate(c, value, path, build)
	}
	return nil
}
