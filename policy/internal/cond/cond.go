// Package cond evaluates the key-operator-value conditions of preconditions,
// deny rules, attestations and exceptions. Start with [Compile].
package cond

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Conditions hold when all of their all list do, and one of their any list if they have one.
type Conditions struct{ any, all []condition }

type condition struct {
	key, value *template.Value
	message    *template.Text
	operator   operator
	// written is the key, the operator and the value as the policy has them.
	written [3]any
}

// Compile reads an object with any and all, or a list that must all hold. Nil always holds.
func Compile(node any) (*Conditions, error) {
	fields, isObject := node.(map[string]any)
	if !isObject {
		fields = map[string]any{"all": node}
	}
	c := &Conditions{}
	for name, list := range fields {
		compiled, err := compileList(name, list)
		switch {
		case name != "any" && name != "all":
			return nil, fmt.Errorf("unknown field %q: conditions go under any or all", name)
		case err != nil:
			return nil, err
		case name == "any":
			c.any = compiled
		default:
			c.all = compiled
		}
	}
	return c, nil
}

func compileList(name string, node any) ([]condition, error) {
	if node == nil {
		return nil, nil
	}
	items, ok := node.([]any)
	if !ok {
		return nil, fmt.Errorf("%s: must be a list of conditions", name)
	}
	list := make([]condition, len(items))
	for i, item := range items {
		if err := list[i].compile(item); err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", name, i, err)
		}
	}
	return list, nil
}

func (c *condition) compile(node any) error {
	fields, _ := node.(map[string]any)
	for name := range fields {
		if !slices.Contains([]string{"key", "operator", "value", "message"}, name) {
			return fmt.Errorf("unknown field %q: a condition has key, operator, value and message", name)
		}
	}
	name, _ := fields["operator"].(string)
	for known, op := range operators {
		if strings.EqualFold(known, name) {
			c.operator, name = op, known
		}
	}
	if c.operator == nil {
		return fmt.Errorf("operator: unknown operator %q: use one of %s", name, strings.Join(slices.Sorted(maps.Keys(operators)), ", "))
	}
	message, _ := fields["message"].(string)
	var errs [3]error
	c.key, errs[0] = template.Compile(fields["key"])
	c.value, errs[1] = template.Compile(fields["value"])
	c.message, errs[2] = template.Parse(message)
	c.written = [3]any{fields["key"], name, fields["value"]}
	if strict := allowLists[name]; strict != nil && errs[0] == nil && c.keyIsRequests() {
		c.operator = strict
	}
	return errors.Join(errs[:]...)
}

// quotedOrLiteral finds what a key's author wrote as text: between single quotes, or outside its variables.
var quotedOrLiteral = regexp.MustCompile(`'[^']*'|(?:^|\}\})[^{]*`)

// keyIsRequests reports whether any wildcard in the key can only have come from the request.
func (c *condition) keyIsRequests() (reads bool) {
	c.key.Visit(func(e *template.Expression) {
		reads = reads || slices.ContainsFunc(e.Paths(), func(path []string) bool {
			return len(path) > 0 && (path[0] == "request" || strings.HasPrefix(path[0], "element"))
		})
	})
	return reads && !slices.ContainsFunc(quotedOrLiteral.FindAllString(tree.Text(c.written[0]), -1), glob.Has)
}

// Outcome is whether conditions hold, and which of them decided that.
type Outcome struct {
	Holds    bool
	deciding [2][]condition
}

// Eval stops as soon as the outcome is known.
func (c *Conditions) Eval(env template.Env) (Outcome, error) {
	var held []condition
	for i := range c.any {
		holds, err := c.any[i].eval(env)
		if err != nil {
			return Outcome{}, err
		}
		if holds {
			held = c.any[i : i+1]
			break
		}
	}
	if c.any != nil && held == nil {
		return Outcome{deciding: [2][]condition{c.any}}, nil
	}
	for i := range c.all {
		if holds, err := c.all[i].eval(env); err != nil || !holds {
			return Outcome{deciding: [2][]condition{c.all[i : i+1]}}, err
		}
	}
	return Outcome{Holds: true, deciding: [2][]condition{held, c.all}}, nil
}

func (c *condition) eval(env template.Env) (bool, error) {
	key, err := c.key.Eval(env)
	if err != nil {
		return false, err
	}
	value, err := c.value.Eval(env)
	return err == nil && key != nil && c.operator(key, value), err
}

// Visit calls f for each expression in the conditions.
func (c *Conditions) Visit(f func(*template.Expression)) {
	for _, each := range slices.Concat(c.any, c.all) {
		each.key.Visit(f)
		each.value.Visit(f)
		each.message.Visit(f)
	}
}

// Message joins the messages of the deciding conditions.
func (o Outcome) Message(env template.Env) string {
	var messages []string
	for _, list := range o.deciding {
		for _, c := range list {
			if message := c.message.Lenient(env); message != "" {
				messages = append(messages, message)
			}
		}
	}
	return strings.Join(messages, "; ")
}

// Explain words the first deciding condition, with the value that its key had.
func (o Outcome) Explain(env template.Env) string {
	deciding := slices.Concat(o.deciding[:]...)
	if len(deciding) == 0 {
		return ""
	}
	c := deciding[0]
	key, _ := c.key.Eval(env) // both were evaluated without error before
	value, _ := c.value.Eval(env)
	return fmt.Sprintf("%s %s %s: found %s", tree.Brief(c.written[0]), c.written[1], tree.Brief(value), tree.Brief(key))
}

// Keys returns a digest of the values that the deciding conditions' keys had.
func (o Outcome) Keys(env template.Env) string {
	digest := sha256.New()
	for _, c := range slices.Concat(o.deciding[:]...) {
		key, _ := c.key.Eval(env)
		fmt.Fprintf(digest, "%q", tree.Text(key))
	}
	return string(digest.Sum(nil))
}

// Key returns the value of the first deciding condition's key, and the first field path that it reads.
func (o Outcome) Key(env template.Env) (value any, path []string) {
	for _, c := range slices.Concat(o.deciding[:]...) {
		c.key.Visit(func(e *template.Expression) {
			if paths := e.Paths(); path == nil && len(paths) > 0 {
				path = paths[0]
			}
		})
		if path != nil {
			value, _ = c.key.Eval(env)
			break
		}
	}
	return value, path
}
