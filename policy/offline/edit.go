package offline

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Edit appends to the text at a path of a document. Neither may hold a space or a quote.
type Edit struct {
	Document *Document
	Path     []string
	// After is what the text must end in, and Suffix is added to that.
	After, Suffix string
	// Line is set by [File.Apply].
	Line int
}

// scalarText reads from where a node starts to the end of its value: past any
// anchor, tag, block header and comment, and short of a closing quote.
var scalarText = regexp.MustCompile(`^(?:(?:[&!|>]\S*|#[^\r\n]*)\s+)*(?:"[^"]*|'[^']*|[^\s,\]}]+)`)

// Apply returns the file with some edits made, and every other byte as it was.
func (f *File) Apply(edits []Edit) ([]byte, error) {
	if len(edits) == 0 {
		return f.Data, nil
	}
	text, charset := decode(f.Data)
	// Aliases of one anchor lead to one place.
	insertions, wanted := map[int]string{}, map[*Document]any{}
	var root *yaml.Node
	for i, e := range edits {
		if i == 0 || e.Document != edits[i-1].Document {
			root = e.Document.root()
		}
		node := find(root, e.Path...)
		if node == nil || node.Kind != yaml.ScalarNode || !strings.HasSuffix(node.Value, e.After) {
			return nil, e.Document.Errorf(e.Path, "the text of %s could not be located in the file", e.After)
		}
		insertions[node.Column+len(scalarText.Find(text[node.Column:]))], edits[i].Line = e.Suffix, node.Line
		wanted[e.Document] = tree.With(cmp.Or[any](wanted[e.Document], e.Document.Object), e.Path, node.Value+e.Suffix)
	}
	var edited []byte
	copied := 0
	for _, at := range slices.Sorted(maps.Keys(insertions)) {
		edited, copied = append(append(edited, text[copied:at]...), insertions[at]...), at
	}
	edited, encodeErr := charset.NewEncoder().Bytes(append(edited, text[copied:]...))

	// The result is read back, since a value may share its anchor with another field.
	documents, err := Parse(f.Name, edited)
	if err := cmp.Or(encodeErr, err); err != nil {
		return nil, fmt.Errorf("%s: the edit would break the file: %w", f.Name, err)
	}
	asWanted := func(before, after *Document) bool {
		return tree.Equal(cmp.Or[any](wanted[before], before.Object), after.Object)
	}
	if !slices.EqualFunc(f.Documents, documents, asWanted) {
		return nil, fmt.Errorf("%s: another field would change too, such as one that shares a YAML anchor; write the value on its own", f.Name)
	}
	return edited, nil
}
