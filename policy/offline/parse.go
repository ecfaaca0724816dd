package offline

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

const (
	// maxFileBytes holds `kubectl get -o json` of 10,000 workloads.
	maxFileBytes = 256 << 20
	// maxYAMLBytes and maxYAMLMarks bound one YAML document. Each line and
	// punctuation mark may bring a node of 200 bytes; a List of 10,000 workloads has three million.
	maxYAMLBytes = 64 << 20
	maxYAMLMarks = 5_000_000
	// maxDepth is four times that of the deepest CRD schemas.
	maxDepth = 256
	// maxAliasBytes is what aliases may add to a file, beyond four times its size.
	maxAliasBytes = 16 << 20
)

// section is the text of a document and the number of lines before it.
type section struct {
	text   []byte
	offset int
}

// Parse reads the objects of a YAML or JSON file as kubectl does. Empty
// documents are left out, and a List gives its items.
func Parse(file string, data []byte) ([]*Document, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if documents, isJSON, err := parseJSON(file, data); isJSON {
		return documents, err
	}
	var aliasBudget atomic.Int64
	aliasBudget.Store(maxAliasBytes + 4*int64(len(data)))
	groups, err := parallel.Map(split(data), func(s section) ([]*Document, error) {
		return s.parseYAML(file, &aliasBudget)
	})
	return slices.Concat(groups...), err
}

// parseJSON reads a stream of JSON values. Anything else, broken JSON included, is left to YAML.
func parseJSON(file string, data []byte) (documents []*Document, isJSON bool, err error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data))
	for start, lines := 0, 0; ; {
		var value any
		if kind := decoder.PeekKind(); kind != '{' && kind != '[' {
			_, err := decoder.ReadToken()
			return documents, errors.Is(err, io.EOF), nil
		} else if jsonv2.UnmarshalDecode(decoder, &value) != nil {
			return nil, false, nil
		}
		s := section{data[start:decoder.InputOffset()], lines}
		if deeperThan(value, maxDepth) {
			return nil, true, fmt.Errorf("%s:%d: %w", file, lines+1, errTooDeep)
		}
		found, err := flatten(file, value, func() *yaml.Node { return s.node(0) })
		if err != nil {
			return nil, true, err
		}
		documents = append(documents, found...)
		start, lines = start+len(s.text), lines+bytes.Count(s.text, []byte("\n"))
	}
}

func deeperThan(value any, depth int) bool {
	return depth < 0 || anyChild(value, func(below any) bool { return deeperThan(below, depth-1) })
}

var separator = regexp.MustCompile(`^---(\s+#.*)?\s*$`)

// split cuts a file at its separator lines, so that the parts can be parsed side by side.
func split(data []byte) []section {
	var sections []section
	start, offset, position, lines := 0, 0, 0, 0
	for line := range bytes.Lines(data) {
		lines++
		if bytes.HasPrefix(line, []byte("---")) && separator.Match(line) && data[start] != '%' {
			sections = append(sections, section{data[start:position], offset})
			start, offset = position+len(line), lines
		}
		position += len(line)
	}
	return append(sections, section{data[start:], offset})
}

func (s section) parseYAML(file string, aliasBudget *atomic.Int64) ([]*Document, error) {
	roots, err := s.roots()
	if err != nil {
		return nil, s.syntaxError(file, err)
	}
	var documents []*Document
	for i, root := range roots {
		value, err := (&converter{file: file, aliasBudget: aliasBudget}).convert(root, 0)
		if err != nil {
			return nil, err
		}
		found, err := flatten(file, value, func() *yaml.Node { return s.node(i) })
		if err != nil {
			return nil, err
		}
		documents = append(documents, found...)
	}
	return documents, nil
}

func (s section) roots() ([]*yaml.Node, error) {
	if len(s.text) > maxYAMLBytes {
		return nil, fmt.Errorf("the document is larger than %d MiB; split it, or give it as JSON", maxYAMLBytes>>20)
	}
	marks := 0
	for _, mark := range []string{"\n", "\r", ":", ",", "[", "{", "- ", "? "} {
		marks += bytes.Count(s.text, []byte(mark))
	}
	if marks-bytes.Count(s.text, []byte("\r\n")) > maxYAMLMarks {
		return nil, fmt.Errorf("the document has more than %d lines and punctuation marks; split it, or give it as JSON", maxYAMLMarks)
	}
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(s.text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		walk(&document, func(node *yaml.Node) { node.Line += s.offset })
		roots = append(roots, document.Content...)
	}
}

func (s section) node(index int) *yaml.Node {
	if roots, _ := s.roots(); index < len(roots) {
		return roots[index]
	}
	return nil
}

var yamlProblem = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// usualCauses are what people leave in a file, for which the parser's own words are no help.
var usualCauses = []struct {
	line  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`^[ -]*\t\s*[^\s#]`), "a tab indents this line; YAML needs spaces"},
	{regexp.MustCompile(`^[ -]*([\w./-]+:)?\x{A0}`), "a no-break space, as copied from a web page, stands for a space"},
	{regexp.MustCompile("^```"), "a Markdown code fence; remove it"},
	{regexp.MustCompile(`^\s*\{\{`), "a template's {{; render the chart first"},
}

// syntaxError restates the parser's complaint with the file's own line. The parser
// points near the fault, or for a tab at the start of its block.
func (s section) syntaxError(file string, err error) error {
	parts := yamlProblem.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	line, at := max(line, 1), 0
	for text := range bytes.Lines(s.text) {
		if at++; at < line-1 {
			continue
		} else if at > line+1 && !strings.Contains(parts[2], "tab character") {
			break
		}
		for _, usual := range usualCauses {
			if usual.line.Match(text) {
				return fmt.Errorf("%s:%d: %s", file, s.offset+at, usual.cause)
			}
		}
	}
	return fmt.Errorf("%s:%d: %s", file, s.offset+line, parts[2])
}

// flatten returns the objects that a document holds: itself, or the items of a List or an array.
func flatten(file string, value any, node func() *yaml.Node) ([]*Document, error) {
	object, isObject := value.(policy.Object)
	document := &Document{File: file, Object: object, node: node}
	items, isList := value.([]any)
	var path []string
	itemKind, namedList := strings.CutSuffix(tree.String(object, "kind"), "List")
	if field, ok := object["items"]; ok && namedList {
		items, isList = field.([]any)
		isList, path = isList || field == nil, []string{"items"}
	}
	switch {
	case value == nil:
		return nil, nil
	case isList:
	case isObject:
		return []*Document{document}, nil
	default:
		return nil, document.Errorf(nil, "expected an object with keys, found %s", describeValue(value))
	}
	var documents []*Document
	list := sync.OnceValue(func() *yaml.Node { return Find(node(), path...) })
	for i, item := range items {
		// The API server leaves the kind out of the items of a PodList.
		if itemKind != "" && tree.Map(item) != nil && tree.Get(item, "kind") == nil {
			item = tree.With(tree.With(item, []string{"kind"}, itemKind), []string{"apiVersion"}, object["apiVersion"])
		}
		found, err := flatten(file, item, func() *yaml.Node { return Find(list(), strconv.Itoa(i)) })
		if err != nil {
			return nil, err
		}
		documents = append(documents, found...)
	}
	return documents, nil
}
