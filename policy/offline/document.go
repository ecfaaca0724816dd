// Package offline runs policies without a cluster. [Read] loads manifests with
// their file and line, [Compile] turns them into policies, [NewCluster] makes a
// cluster of them, and a [Run] evaluates each resource as the gate would.
package offline

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Document is one object of a file. Each item of a List is a Document of its own.
type Document struct {
	// File is the path or URL that was read, or "<stdin>". It is empty for an object from elsewhere.
	File   string
	Object policy.Object

	// node parses the text again: nodes take ten times the memory of the tree, and few are asked for.
	node func() *yaml.Node
	// inFolder marks a file that nobody named, which may be no manifest at all.
	inFolder bool
	// lookup marks an object that is there only for rules to read.
	lookup bool
}

// Node returns the YAML node at a path of keys and list indexes, or nil. It
// follows aliases and merge keys. Its line and column count from the start of
// the file, in characters. Each call may parse the document, so to visit many
// fields ask for the root and use [Find].
func (d *Document) Node(path ...string) *yaml.Node {
	if d.node == nil {
		return nil
	}
	return Find(d.node(), path...)
}

// Find returns the node at a path below another, or nil.
func Find(node *yaml.Node, path ...string) *yaml.Node {
	for _, step := range path {
		_, node = child(node, step)
	}
	return dealias(node)
}

// Line returns the line of a field, or else of its nearest parent that is
// written. It is 0 if the document has no text.
func (d *Document) Line(path ...string) int { return lineOf(d.Node(), path) }

func lineOf(node *yaml.Node, path []string) int {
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

// Errorf returns an error that starts with the file and the line of a field.
func (d *Document) Errorf(path []string, format string, args ...any) error {
	return fmt.Errorf("%s: %w", Position(d.File, d.Line(path...)), fmt.Errorf(format, args...))
}

// Beside resolves paths that the document names against its own folder.
func (d *Document) Beside(paths ...string) []string {
	resolved := make([]string, 0, len(paths))
	for _, path := range paths {
		if path != "" && !filepath.IsAbs(path) && !IsURL(path) {
			path = filepath.Join(filepath.Dir(d.File), path)
		}
		resolved = append(resolved, path)
	}
	return resolved
}

// Position writes a file and line as editors read them.
func Position(file string, line int) string {
	if line == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(line)
}

// Reference names an object.
func Reference(object policy.Object) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: tree.String(object, "apiVersion"),
		Kind:       tree.String(object, "kind"),
		Namespace:  tree.String(object, "metadata", "namespace"),
		Name:       cmp.Or(tree.String(object, "metadata", "name"), tree.String(object, "metadata", "generateName")),
		UID:        types.UID(tree.String(object, "metadata", "uid")),
	}
}

// Describe names an object for people, as namespace/Kind/name.
func Describe(object policy.Object) string {
	ref := Reference(object)
	return strings.TrimPrefix(ref.Namespace+"/"+ref.Kind+"/"+ref.Name, "/")
}

func anyChild(value any, holds func(any) bool) bool {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			if holds(item) {
				return true
			}
		}
	case map[string]any:
		for _, field := range v {
			if holds(field) {
				return true
			}
		}
	}
	return false
}

func walk(node *yaml.Node, visit func(*yaml.Node)) {
	visit(node)
	for _, below := range node.Content {
		walk(below, visit)
	}
}
