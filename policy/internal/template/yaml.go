package template

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// placeholder stands in for a variable while YAML is parsed.
var placeholder = regexp.MustCompile(`zqVariable(\d+)qz`)

// YAML is YAML text with variables. Its structure is fixed before any value is
// known, so no value can add a key or an item.
type YAML struct {
	shape     any
	variables []part
	// bare marks the variables that stand alone and unquoted, whose values keep their type.
	bare map[string]bool
}

// ParseYAML parses YAML text whose variables need not be quoted.
func ParseYAML(source string) (*YAML, error) {
	text, err := Parse(source)
	if err != nil {
		return nil, err
	}
	y := &YAML{bare: map[string]bool{}}
	var b strings.Builder
	for _, p := range text.parts {
		b.WriteString(p.literal)
		if p.variable != nil {
			fmt.Fprintf(&b, "zqVariable%dqz", len(y.variables))
			y.variables = append(y.variables, p)
		}
	}
	if y.shape, err = DecodeYAML(b.String()); err != nil {
		return nil, err
	}
	var root yamlnode.Node
	if err := yamlnode.Unmarshal([]byte(b.String()), &root); err != nil {
		return nil, err
	}
	y.markBare(&root)
	return y, nil
}

// DecodeYAML reads YAML as kubectl does.
func DecodeYAML(source string) (any, error) {
	encoded, err := yaml.YAMLToJSON([]byte(source))
	if err != nil {
		return nil, err
	}
	return tree.Decode(encoded)
}

func (y *YAML) markBare(node *yamlnode.Node) {
	if node.Kind == yamlnode.ScalarNode && node.Style == 0 && node.Value != "" && placeholder.FindString(node.Value) == node.Value {
		y.bare[node.Value] = true
	}
	for _, child := range node.Content {
		y.markBare(child)
	}
}

// Static reports whether the text has no variables, so that Eval needs no Env.
func (y *YAML) Static() bool { return len(y.variables) == 0 }

// Visit calls f for each expression in the text.
func (y *YAML) Visit(f func(*Expression)) { (&Text{parts: y.variables}).Visit(f) }

// Eval returns the tree with its variables substituted.
func (y *YAML) Eval(env Env) (any, error) {
	if y.Static() {
		return y.shape, nil
	}
	values, budget := make([]string, len(y.variables)), maxBytes
	for i, variable := range y.variables {
		var err error
		if values[i], err = variable.render(env, 0, &budget); err != nil {
			return nil, err
		}
	}
	return y.fill(y.shape, values), nil
}

func (y *YAML) fill(node any, values []string) any {
	switch node := node.(type) {
	case string:
		text := fillText(node, values)
		if y.bare[node] && json.Valid([]byte(text)) {
			if typed, err := tree.Decode([]byte(text)); err == nil {
				return typed
			}
		}
		return text
	case []any:
		items := make([]any, len(node))
		for i, item := range node {
			items[i] = y.fill(item, values)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(node))
		for key, value := range node {
			fields[fillText(key, values)] = y.fill(value, values)
		}
		return fields
	}
	return node
}

func fillText(s string, values []string) string {
	return placeholder.ReplaceAllStringFunc(s, func(found string) string {
		if i, err := strconv.Atoi(placeholder.FindStringSubmatch(found)[1]); err == nil && i < len(values) {
			return values[i]
		}
		return found
	})
}
