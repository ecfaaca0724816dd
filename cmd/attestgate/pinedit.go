package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/attestgate/attestgate/policy/offline"
)

// pin is a digest to append to the image at a path of a document.
type pin struct {
	document      *offline.Document
	path          []string
	image, digest string
	// line, and the whole of the value as written, are set by insertDigests.
	line    int
	written string
}

var (
	// lineBreak is what YAML's line numbers count.
	lineBreak = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`) })
	// scalar reads from where a node starts to the end of its value, which has no space or quote
	// in it: past any anchor, tag, block header and comment, and short of a closing quote.
	scalar = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:(?:[&!|>]\S*|#[^\r\n]*)\s+)*(?:"[^"]*|'[^']*|[^\s,\]}]+)`)
	})
)

// insertDigests returns a file with the digests in it and every other byte as it was.
func insertDigests(name string, data []byte, pins []pin) ([]byte, error) {
	if len(pins) == 0 {
		return data, nil
	}
	mark, charset := encodingOf(data)
	text, err := charset.NewDecoder().Bytes(data[len(mark):])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	lineStarts := []int{0}
	for _, match := range lineBreak().FindAllIndex(text, -1) {
		lineStarts = append(lineStarts, match[1])
	}
	// Aliases of one anchor lead to one place.
	insertions, roots := map[int]string{}, map[*offline.Document]*yaml.Node{}
	for i, p := range pins {
		if roots[p.document] == nil {
			roots[p.document] = p.document.Node()
		}
		node := offline.Find(roots[p.document], p.path...)
		if node == nil || node.Kind != yaml.ScalarNode || !strings.HasSuffix(node.Value, p.image) || node.Line > len(lineStarts) {
			return nil, p.document.Errorf(p.path, "the text of the image %s could not be located in the file, so it cannot be pinned", p.image)
		}
		at := lineStarts[node.Line-1]
		for range node.Column - 1 {
			_, size := utf8.DecodeRune(text[at:])
			at += size
		}
		insertions[at+len(scalar().Find(text[at:]))] = "@" + p.digest
		pins[i].line, pins[i].written = node.Line, node.Value
	}
	var edited []byte
	copied := 0
	for _, at := range slices.Sorted(maps.Keys(insertions)) {
		edited, copied = append(append(edited, text[copied:at]...), insertions[at]...), at
	}
	if edited, err = charset.NewEncoder().Bytes(append(edited, text[copied:]...)); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	edited = slices.Concat(mark, edited)
	return edited, checkEdit(name, data, edited, pins)
}

// encodingOf returns a file's byte order mark, and the encoding of what follows it.
func encodingOf(data []byte) ([]byte, encoding.Encoding) {
	for mark, charset := range map[string]encoding.Encoding{
		"\xef\xbb\xbf": encoding.Nop,
		"\xff\xfe":     unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"\xfe\xff":     unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	} {
		if bytes.HasPrefix(data, []byte(mark)) {
			return []byte(mark), charset
		}
	}
	return nil, encoding.Nop
}

// checkEdit reads the result back, since an image may share its anchor with a name or a label.
func checkEdit(name string, before, after []byte, pins []pin) error {
	old, oldErr := offline.Parse(name, before)
	edited, editedErr := offline.Parse(name, after)
	if err := cmp.Or(oldErr, editedErr); err != nil || len(old) != len(edited) {
		return errors.Join(fmt.Errorf("%s: the digests could not be written without breaking the file", name), err)
	}
	// Each image should have changed to one of these, and nothing else at all.
	wanted := map[[2]string]int{}
	for _, p := range pins {
		wanted[[2]string{p.written, p.written + "@" + p.digest}]++
	}
	changes := map[[2]string]int{}
	for i := range old {
		countChanges(old[i].Object, edited[i].Object, changes)
	}
	if !maps.Equal(changes, wanted) {
		return fmt.Errorf("%s: pinning would also change another field, such as one that shares a YAML anchor with an image; write the image on its own", name)
	}
	return nil
}

// countChanges counts the scalars that differ, by their text before and after.
func countChanges(before, after any, changes map[[2]string]int) {
	switch old := before.(type) {
	case map[string]any:
		edited, _ := after.(map[string]any)
		for key, value := range old {
			countChanges(value, edited[key], changes)
		}
	case []any:
		edited, _ := after.([]any)
		for i := range min(len(old), len(edited)) {
			countChanges(old[i], edited[i], changes)
		}
	default:
		if before != after {
			changes[[2]string{fmt.Sprint(before), fmt.Sprint(after)}]++
		}
	}
}
