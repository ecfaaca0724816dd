package offline

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// yamlNode parses one document of a section again. In these nodes and those of
// jsonNode, Line counts from the start of the file, and Column is the offset in its text.
func (s section) yamlNode(index int) *yaml.Node {
	roots, _ := yamlRoots(s.text) // it has parsed before
	at, line, column := 0, 1, 1
	walk(roots[index], func(node *yaml.Node) {
		for at < len(s.text) && (line < node.Line || line == node.Line && column < node.Column) {
			char, size := utf8.DecodeRune(s.text[at:])
			column++
			if (char < ' ' || size > 1) && strings.ContainsRune("\r\n\u0085\u2028\u2029", char) && !bytes.HasPrefix(s.text[at:], []byte("\r\n")) {
				line, column = line+1, 1
			}
			at += size
		}
		node.Line, node.Column = s.lines+node.Line, s.bytes+at
	})
	return roots[index]
}

// jsonNode returns the nodes of a section that is one JSON value, or nil if they would be too many.
// The YAML parser will not do, as it lacks some of JSON's escapes.
func (s section) jsonNode() *yaml.Node {
	if s.checkSize() != nil {
		return nil
	}
	first, decoder := s.bytes, jsontext.NewDecoder(bytes.NewBuffer(s.text))
	open := []*yaml.Node{{}}
	for {
		_, s = s.cut(first + int(decoder.InputOffset()) - s.bytes)
		_, s = s.cut(len(s.text) - len(bytes.TrimLeft(s.text, " \t\r\n,:")))
		token, err := decoder.ReadToken()
		if err != nil {
			return open[0].Content[0]
		}
		parent, node := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: s.lines + 1, Column: s.bytes}
		switch token.Kind() {
		case '}', ']':
			open = open[:len(open)-1]
			continue
		case '{':
			node.Kind, open = yaml.MappingNode, append(open, node)
		case '[':
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case '"':
			node.Tag = "!!str"
		}
		parent.Content = append(parent.Content, node)
	}
}

func walk(node *yaml.Node, visit func(*yaml.Node)) {
	visit(node)
	for _, below := range node.Content {
		walk(below, visit)
	}
}

// root parses the document's text again, and is nil if it has none.
func (d *Document) root() *yaml.Node {
	if d.node == nil {
		return nil
	}
	return d.node()
}

// find returns the node at a path of keys and list indexes, or nil. It follows aliases and merge keys.
func find(node *yaml.Node, path ...string) *yaml.Node {
	for _, step := range path {
		_, node = child(node, step)
	}
	return dealias(node)
}

// child returns the node under one step and the node that introduces it.
func child(node *yaml.Node, step string) (key, value *yaml.Node) {
	if node = dealias(node); node == nil {
		return nil, nil
	}
	if node.Kind == yaml.SequenceNode {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(node.Content) {
			return node.Content[i], node.Content[i]
		}
		return nil, nil
	}
	for i := len(node.Content) - 2; i >= 0; i -= 2 {
		key, value = node.Content[i], node.Content[i+1]
		if key.Tag == "!!merge" {
			for _, merged := range mergeSources(value) {
				if key, value := child(merged, step); value != nil {
					return key, value
				}
			}
		} else if dealias(key).Value == step {
			return key, value
		}
	}
	return nil, nil
}

func dealias(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// Lines returns a function that gives the line of a field, or else of its nearest
// parent that is written. That is 0 if the document has no text.
func (d *Document) Lines() func(path ...string) int {
	root := sync.OnceValue(d.root)
	return func(path ...string) int {
		node := root()
		if node == nil {
			return 0
		}
		line := node.Line
		for _, step := range path {
			var key *yaml.Node
			if key, node = child(node, step); node != nil {
				line = key.Line
			}
		}
		return line
	}
}

// Errorf returns an error that starts with the file and the line of a field.
func (d *Document) Errorf(path []string, format string, args ...any) error {
	return fmt.Errorf("%s: %w", Position(d.File, d.Lines()(path...)), fmt.Errorf(format, args...))
}

// Position writes a file and line as editors read them.
func Position(file string, line int) string {
	if line == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(line)
}
