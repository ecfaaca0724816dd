package cond

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Outcome is whether conditions hold, and which of them decided that.
type Outcome struct {
	Holds    bool
	deciding [2][]condition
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
	return glob.Unquote(fmt.Sprintf("%s %s %s: found %s", tree.Brief(c.written[0]), c.written[1], tree.Brief(value), tree.Brief(key)))
}

// Operands returns a digest of what the deciding conditions compared.
func (o Outcome) Operands(env template.Env) string {
	digest := sha256.New()
	for _, c := range slices.Concat(o.deciding[:]...) {
		key, _ := c.key.Eval(env)
		value, _ := c.value.Eval(env)
		fmt.Fprintf(digest, "%q%q", tree.Text(key), tree.Text(value))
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
	return template.Unquote(value), path
}
