package offline

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

const (
	// maxYAMLBytes and maxYAMLMarks bound one YAML document. Each line and
	// punctuation mark may bring a node of 200 bytes; a List of 10,000 workloads has three million.
	maxYAMLBytes = 64 << 20
	maxYAMLMarks = 5_000_000
	// maxDepth is four times that of the deepest CRD schemas.
	maxDepth = 256
	// maxAliasBytes is what aliases may add to a file, beyond four times its size.
	maxAliasBytes = 16 << 20

	byteOrderMark = "\ufeff"
)

// section is a part of a file's text, with the numbers of lines and bytes before it.
type section struct {
	file         string
	text         []byte
	lines, bytes int
}

// cut divides a section at an offset.
func (s section) cut(at int) (before, after section) {
	before, s.text = s, s.text[at:]
	before.text = before.text[:at]
	s.lines, s.bytes = s.lines+bytes.Count(before.text, []byte("\n")), s.bytes+at
	return before, s
}

func (s section) errorAt(line int, cause error) error {
	return fmt.Errorf("%s:%d: %w", s.file, s.lines+line, cause)
}

// Parse reads the objects of a YAML or JSON file as kubectl does. Empty
// documents are left out, and a List gives its items. They keep data, to find lines in it.
func Parse(file string, data []byte) ([]*Document, error) {
	text, _ := decode(data)
	var aliasBudget atomic.Int64
	aliasBudget.Store(maxAliasBytes + 4*int64(len(text)))
	groups, err := parallel.Map(section{file: file, text: text}.split(), func(s section) ([]*Document, error) {
		// A file may start with a mark, and so may each file that was joined to it.
		if bytes.HasPrefix(s.text, []byte(byteOrderMark)) {
			_, s = s.cut(len(byteOrderMark))
		}
		if documents, err := s.parseJSON(); !errors.Is(err, errNotJSON) {
			return documents, err
		}
		return s.parseYAML(&aliasBudget)
	})
	return slices.Concat(groups...), err
}

// decode returns a file's text with its byte order mark, and the encoding that writes it back.
func decode(data []byte) ([]byte, encoding.Encoding) {
	order, isUTF16 := map[string]unicode.Endianness{"\xff\xfe": unicode.LittleEndian, "\xfe\xff": unicode.BigEndian}[string(data[:min(len(data), 2)])]
	if !isUTF16 {
		return data, encoding.Nop
	}
	charset := unicode.UTF16(order, unicode.IgnoreBOM)
	text, _ := charset.NewDecoder().Bytes(data) // it replaces what is not valid
	return text, charset
}

// split cuts at the lines that kubectl takes for separators, so that the parts can be parsed side by side.
func (s section) split() (sections []section) {
	at := 0
	for line := range bytes.Lines(s.text) {
		rest, isSeparator := bytes.CutPrefix(bytes.TrimPrefix(line, []byte(byteOrderMark)), []byte("---"))
		if isSeparator {
			rest = bytes.TrimSpace(rest)
			// A %YAML directive belongs to the document after it.
			isSeparator = (len(rest) == 0 || rest[0] == '#' && !bytes.Contains(rest, []byte("\r"))) && !bytes.HasPrefix(bytes.TrimPrefix(s.text, []byte(byteOrderMark)), []byte("%"))
		}
		if !isSeparator {
			at += len(line)
			continue
		}
		before, after := s.cut(at)
		_, s = after.cut(len(line))
		sections, at = append(sections, before), 0
	}
	return append(sections, s)
}

var errNotJSON = errors.New("not JSON")

// parseJSON reads a stream of objects and arrays.
func (s section) parseJSON() (documents []*Document, err error) {
	whole, decoder := s, jsontext.NewDecoder(bytes.NewBuffer(s.text))
	for count := 0; ; count++ {
		var value any
		if start := bytes.TrimLeft(s.text, " \t\r\n"); len(start) == 0 {
			return documents, nil
		} else if start[0] != '{' && start[0] != '[' {
			return nil, errNotJSON
		} else if err := jsonv2.UnmarshalDecode(decoder, &value); err != nil {
			return nil, whole.jsonError(err, count > 0)
		} else if deeperThan(value, maxDepth) {
			return nil, s.errorAt(1, errTooDeep)
		}
		var own section
		own, s = s.cut(whole.bytes + int(decoder.InputOffset()) - s.bytes)
		found, err := flatten(s.file, value, own.jsonNode)
		if err != nil {
			return nil, err
		}
		documents = append(documents, found...)
	}
}

func deeperThan(value any, depth int) bool {
	return depth < 0 || anyChild(value, func(below any) bool { return deeperThan(below, depth-1) })
}

func anyChild(value any, holds func(any) bool) bool {
	for _, field := range tree.Map(value) {
		if holds(field) {
			return true
		}
	}
	return slices.ContainsFunc(tree.List(value), holds)
}

func (s section) parseYAML(aliasBudget *atomic.Int64) (documents []*Document, err error) {
	if err := s.checkSize(); err != nil {
		return nil, s.errorAt(1, err)
	}
	roots, err := yamlRoots(s.text)
	if err != nil {
		return nil, s.yamlError(err)
	}
	for i, root := range roots {
		value, err := (&converter{section: s, aliasBudget: aliasBudget}).convert(root, 0)
		if err != nil {
			return nil, err
		}
		found, err := flatten(s.file, value, func() *yaml.Node { return s.yamlNode(i) })
		if err != nil {
			return nil, err
		}
		documents = append(documents, found...)
	}
	return documents, nil
}

// checkSize refuses a text whose nodes would take too much memory.
func (s section) checkSize() error {
	if len(s.text) > maxYAMLBytes {
		return fmt.Errorf("the document is larger than %d MiB; split it, or give it as JSON", maxYAMLBytes>>20)
	}
	marks := -bytes.Count(s.text, []byte("\r\n"))
	for _, mark := range []string{"\n", "\r", ":", ",", "[", "{", "- ", "? "} {
		marks += bytes.Count(s.text, []byte(mark))
	}
	if marks > maxYAMLMarks {
		return fmt.Errorf("the document has more than %d lines and punctuation marks; split it, or give it as JSON", maxYAMLMarks)
	}
	return nil
}

func yamlRoots(text []byte) (roots []*yaml.Node, err error) {
	// kubectl ends the last line, which a block of text then keeps.
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(slices.Clip(text), '\n')
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// flatten returns the objects that a document holds: itself, or the items of a List or an array.
func flatten(file string, value any, node func() *yaml.Node) (documents []*Document, err error) {
	document := &Document{File: file, Object: tree.Map(value), node: node}
	items, isList := value.([]any)
	var path []string
	itemKind, namedList := strings.CutSuffix(tree.String(value, "kind"), "List")
	// kubectl applies the items of any kind, so they must not hide inside a harmless one.
	if field, ok := document.Object["items"]; ok && (namedList || itemKind != "" && anyChild(field, isObject)) {
		items, isList = field.([]any)
		isList, path = isList || field == nil, []string{"items"}
	}
	switch {
	case value == nil || isList:
	case isObject(value):
		return []*Document{document}, nil
	default:
		return nil, document.Errorf(nil, "expected an object with keys, found %s", describeValue(value))
	}
	list := sync.OnceValue(func() *yaml.Node { return find(node(), path...) })
	for i, item := range items {
		// The API server leaves the kind out of the items of a PodList.
		if itemKind != "" && isObject(item) && tree.String(item, "kind") == "" {
			item = tree.With(tree.With(item, []string{"kind"}, itemKind), []string{"apiVersion"}, document.Object["apiVersion"])
		}
		found, err := flatten(file, item, func() *yaml.Node { return find(list(), strconv.Itoa(i)) })
		if err != nil {
			return nil, err
		}
		documents = append(documents, found...)
	}
	return documents, nil
}

func isObject(value any) bool { return tree.Map(value) != nil }
