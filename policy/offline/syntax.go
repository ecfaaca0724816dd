package offline

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// maxSearchedBytes bounds the documents in which a fault's line is searched for, which takes twenty parses.
const maxSearchedBytes = 1 << 20

var yamlProblem = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// usualCauses are what people leave in a file, for which the parser's own words are no help.
var usualCauses = []struct{ line, cause string }{
	{`^[ -]*\t\s*[^\s#]`, "a tab indents this line; YAML needs spaces"},
	{`^[ -]*([\w./-]+:)?\x{A0}`, "a no-break space, as copied from a web page, stands for a space"},
	{"^```", "a Markdown code fence; remove it"},
	{`^\s*\{\{`, "a template's {{; render the chart first"},
	{`^\s*//`, "a // comment, which neither JSON nor YAML has"},
	{`\x00|\x{FFFD}`, "the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8"},
}

// yamlError gives the parser's complaint its line. The parser names the start of the
// enclosing block, if anything, so the line is the first by which it makes that complaint.
func (s section) yamlError(err error) error {
	parts, lines := yamlProblem.FindStringSubmatch(err.Error()), slices.Collect(bytes.Lines(s.text))
	line, _ := strconv.Atoi(parts[1])
	if len(s.text) <= maxSearchedBytes {
		line = 1 + sort.Search(len(lines)-1, func(last int) bool {
			_, sooner := yamlRoots(slices.Concat(lines[:last+1]...))
			return sooner != nil && sooner.Error() == err.Error()
		})
	}
	line = min(max(line, 1), len(lines))
	// Some of these pass for a value, and trip the parser later.
	for _, at := range []int{line, max(line-1, 1), 1} {
		for _, usual := range usualCauses {
			if regexp.MustCompile(usual.line).Match(lines[at-1]) {
				return s.errorAt(at, errors.New(usual.cause))
			}
		}
	}
	return s.errorAt(line, errors.New(parts[2]))
}

// jsonError gives the decoder's complaint its line, or leaves to YAML what may be its flow style.
func (s section) jsonError(err error, afterJSON bool) error {
	problem, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return errNotJSON
	}
	_, at := s.cut(min(int(problem.ByteOffset), len(s.text)))
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return at.errorAt(1, fmt.Errorf("duplicate key %q; remove one", problem.JSONPointer.LastToken()))
	case afterJSON || strings.EqualFold(filepath.Ext(s.file), ".json") && !s.isYAML():
		return at.errorAt(1, problem.Err)
	}
	return errNotJSON
}

func (s section) isYAML() bool {
	if s.checkSize() != nil {
		return false
	}
	_, err := yamlRoots(s.text)
	return err == nil
}
