// Package cond evaluates the key-operator-value conditions of preconditions,
// deny rules, attestations and exceptions. Start with [Compile].
package cond

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/template"
)

// Conditions hold when all of their all list do, and one of their any list if they have one.
type Conditions struct{ any, all []condition }

type condition struct {
	key, value *template.Value
	message    *template.Text
	operator   operator
	wildcards  wildcards
	// written is the key, the operator and the value as the policy has them.
	written [3]any
}

// Use is the setting of some conditions.
type Use struct {
	Origins template.Origins
	// Admits is set if holding is what lets a request through, as in an exception.
	Admits bool
}

// Compile reads an object with any and all, or a list that must all hold. Nil always holds.
func Compile(node any, use Use) (*Conditions, error) {
	fields, isObject := node.(map[string]any)
	if !isObject {
		fields = map[string]any{"all": node}
	}
	c := &Conditions{}
	for name, list := range fields {
		compiled, err := compileList(name, list, use)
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

func compileList(name string, node any, use Use) ([]condition, error) {
	if node == nil {
		return nil, nil
	}
	items, ok := node.([]any)
	if !ok {
		return nil, fmt.Errorf("%s: must be a list of conditions", name)
	}
	list := make([]condition, len(items))
	for i, item := range items {
		if err := list[i].compile(item, use); err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", name, i, err)
		}
	}
	return list, nil
}

func (c *condition) compile(node any, use Use) error {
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
	c.wildcards = wildcards{inKey: true, inValue: true}
	var keyMarks, valueMarks string
	if fittingAdmits := strings.Contains(name, "Not") != use.Admits; fittingAdmits {
		keyMarks, valueMarks = c.wildcards.distrustSender(use.Origins, fields["key"], fields["value"], strings.HasSuffix(name, "In"))
	}
	message, _ := fields["message"].(string)
	var errs [3]error
	c.key, errs[0] = template.Compile(fields["key"], template.Everywhere(keyMarks))
	c.value, errs[1] = template.Compile(fields["value"], template.Everywhere(valueMarks))
	c.message, errs[2] = template.Parse(message)
	c.written = [3]any{fields["key"], name, fields["value"]}
	return errors.Join(errs[:]...)
}

// distrustSender is for a condition in which fitting is what admits. Otherwise the verb "*" would be among the
// allowed [get, list], and dropping the capability "*" would pass for dropping ALL. It returns the marks to quote.
func (w *wildcards) distrustSender(origins template.Origins, key, value any, membership bool) (keyMarks, valueMarks string) {
	ofKey, ofValue := origins.Of(key), origins.Of(value)
	w.inKey = ofKey.Wild() || ofKey&(template.FromRequest|template.FromCluster) == 0
	w.inValue = ofValue.Wild() || !ofValue.Sent()
	if w.inKey && membership {
		keyMarks = glob.Wildcards
	}
	// A string may be a JSON list, in which an escape makes a wildcard and a quotation mark another item.
	if w.inValue {
		valueMarks = glob.Wildcards + `\`
	}
	if text, _ := value.(string); membership && strings.HasPrefix(strings.TrimSpace(text), "[") {
		valueMarks += `\"`
	}
	w.quotedKey, w.quotedValue = keyMarks != "" && ofKey&template.FromRequest != 0, valueMarks != "" && ofValue&template.FromRequest != 0
	return keyMarks, valueMarks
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
	w := c.wildcards
	w.meter = env.Meter()
	return err == nil && key != nil && c.operator(w, key, value), err
}

// Visit calls f for each expression in the conditions.
func (c *Conditions) Visit(f func(*template.Expression)) {
	for _, each := range slices.Concat(c.any, c.all) {
		each.key.Visit(f)
		each.value.Visit(f)
		each.message.Visit(f)
	}
}
