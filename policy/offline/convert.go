package offline

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

var errTooDeep = fmt.Errorf("nested more than %d levels deep", maxDepth)

// converter turns YAML nodes into a tree by the rules of YAML 1.1, which kubectl follows.
type converter struct {
	section
	aliasBudget *atomic.Int64
	// alias is the outermost alias being expanded, if any.
	alias *yaml.Node
}

func (c *converter) convert(node *yaml.Node, depth int) (any, error) {
	const nodeBytes = 32
	if depth > maxDepth {
		return nil, c.errorAt(node.Line, errTooDeep)
	}
	if c.alias != nil && c.aliasBudget.Add(-int64(nodeBytes+len(node.Value))) < 0 {
		return nil, c.errorAt(c.alias.Line, fmt.Errorf("aliases expand to more than %d MiB", maxAliasBytes>>20))
	}
	switch node.Kind {
	case yaml.AliasNode:
		if c.alias == nil {
			c.alias = node
			defer func() { c.alias = nil }()
		}
		return c.convert(node.Alias, depth)
	case yaml.MappingNode:
		return c.mapping(node, depth)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = c.convert(item, depth+1); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	value, err := scalar(node)
	if err != nil {
		return nil, c.errorAt(node.Line, err)
	}
	return value, nil
}

func (c *converter) mapping(node *yaml.Node, depth int) (any, error) {
	fields := make(map[string]any, len(node.Content)/2)
	// inherited holds the keys that only a merge has set, which may be set again.
	inherited := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		keyNode, valueNode := node.Content[i], node.Content[i+1]
		if keyNode.Tag == "!!merge" {
			if err := c.merge(fields, inherited, valueNode, depth); err != nil {
				return nil, err
			}
			continue
		}
		key, err := c.key(keyNode, depth)
		if err != nil {
			return nil, err
		}
		if _, taken := fields[key]; taken && !inherited[key] {
			return nil, c.errorAt(keyNode.Line, fmt.Errorf("duplicate key %q; remove one, or put --- between two objects", key))
		}
		delete(inherited, key)
		if fields[key], err = c.convert(valueNode, depth+1); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// merge applies a << key. As in kubectl, it replaces keys that are written above it.
func (c *converter) merge(fields map[string]any, inherited map[string]bool, node *yaml.Node, depth int) error {
	for _, source := range slices.Backward(mergeSources(node)) {
		value, err := c.convert(source, depth+1)
		if err != nil {
			return err
		}
		merged, ok := value.(map[string]any)
		if !ok {
			return c.errorAt(source.Line, errors.New("<< needs an object or a list of objects"))
		}
		for key, field := range merged {
			if _, taken := fields[key]; !taken {
				inherited[key] = true
			}
			fields[key] = field
		}
	}
	return nil
}

func mergeSources(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func (c *converter) key(node *yaml.Node, depth int) (string, error) {
	if dealias(node).Kind != yaml.ScalarNode {
		return "", c.errorAt(node.Line, errors.New("a key must be text; put quotes around a value that starts with {{"))
	}
	value, err := c.convert(node, depth)
	if err == nil && value == nil {
		err = c.errorAt(node.Line, errors.New("a key must not be null; put quotes around it"))
	}
	return tree.Text(value), err
}

func scalar(node *yaml.Node) (any, error) {
	// kubectl makes "" of a pattern such as !*:latest, which nobody means.
	if node.Style == yaml.TaggedStyle && node.Value == "" && !strings.HasPrefix(node.Tag, "!!") {
		return nil, fmt.Errorf("%q is read as a YAML tag with no value; put quotes around it", node.Tag)
	}
	if node.Style == 0 || node.Tag == "!!bool" {
		switch node.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE":
			return true, nil
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE":
			return false, nil
		}
	}
	switch node.Tag {
	case "!!null":
		return nil, nil
	case "!!int", "!!float", "!!bool":
		if whole, err := strconv.ParseInt(node.Value, 0, 64); err == nil && node.Tag == "!!int" {
			return float64(whole), nil
		}
		var number float64
		if node.Decode(&number) != nil || math.IsInf(number, 0) || math.IsNaN(number) {
			return nil, fmt.Errorf("%q is not a value that JSON can hold; put quotes around it", node.Value)
		}
		return number, nil
	case "!!binary":
		var text string
		err := node.Decode(&text)
		return text, err
	}
	return node.Value, nil
}
