// Package offline runs policies without a cluster. [Read] loads manifests with
// their file and line, [Compile] turns them into policies, [NewCluster] makes a
// cluster of them, and a [Run] evaluates each resource as the gate would.
package offline

import (
	"cmp"
	"path/filepath"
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

	// node parses the text again: nodes take more memory than the tree, and few are asked for.
	node func() *yaml.Node
	// lookup marks an object that is there only for rules to read.
	lookup bool
}

// Beside resolves paths that the document names against its own folder, and leaves out empty ones.
func (d *Document) Beside(paths ...string) (resolved []string) {
	for _, path := range paths {
		if filepath.IsAbs(path) || IsURL(path) {
			resolved = append(resolved, path)
		} else if path != "" {
			resolved = append(resolved, filepath.Join(filepath.Dir(d.File), path))
		}
	}
	return resolved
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
