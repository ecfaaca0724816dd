package offline

import (
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Finding is a place in a resource that a result objects to.
type Finding struct {
	// Line is that of the field, of its nearest parent in the file, or of the resource.
	Line int
	// Field is empty if the result is about the whole resource.
	Field string
	// Value is the field's, as short JSON, or empty if the field is not set.
	Value string
}

// Findings returns, for each of some results of the outcome, one place or more.
func (o Outcome) Findings(results []policy.Result) [][]Finding {
	const longestValue = 120
	findings := make([][]Finding, len(results))
	var written [][]string
	for i, result := range results {
		for _, path := range o.paths(result) {
			finding := Finding{Field: FieldName(path)}
			if value := valueAt(o.Patched, path); value != nil && len(path) > 0 {
				if finding.Value = tree.Text(value); tree.String(value) == finding.Value {
					finding.Value = strconv.Quote(finding.Value)
				}
				if len(finding.Value) > longestValue {
					finding.Value = strings.ToValidUTF8(finding.Value[:longestValue], "") + "..."
				}
			}
			findings[i], written = append(findings[i], finding), append(written, o.asWritten(path))
		}
	}
	if len(written) == 0 {
		return findings
	}
	lines := o.Document.Lines(written...)
	for _, places := range findings {
		for j := range places {
			places[j].Line, lines = lines[0], lines[1:]
		}
	}
	return findings
}

func (o Outcome) paths(result policy.Result) (paths [][]string) {
	if result.Details == nil {
		return [][]string{nil}
	}
	for _, image := range result.Details.Images {
		if image.Reason != "" {
			paths = append(paths, image.Path)
		}
	}
	if paths == nil {
		paths = append(paths, splitPath(o.Patched, result.Details.Path))
	}
	return paths
}

// splitPath reads /spec/containers/0/ against an object, since a key may hold a slash too.
func splitPath(value any, text string) (path []string) {
	for rest := strings.Trim(text, "/"); rest != ""; {
		step, _, _ := strings.Cut(rest, "/")
		if len(path) > 0 && slices.Contains([]string{"labels", "annotations"}, path[len(path)-1]) {
			step = rest
		}
		for key := range tree.Map(value) {
			if len(key) > len(step) && strings.HasPrefix(rest+"/", key+"/") {
				step = key
			}
		}
		path, value = append(path, step), valueAt(value, []string{step})
		rest = strings.TrimPrefix(rest[len(step):], "/")
	}
	return path
}

// asWritten turns a path in the patched object into one in the file, where a named list item may be elsewhere.
func (o Outcome) asWritten(path []string) []string {
	written := slices.Clone(path)
	for i := range path {
		name, items := tree.String(valueAt(o.Patched, path[:i+1]), "name"), tree.List(valueAt(o.Object, written[:i]))
		if name != "" && items != nil && !tree.Shared(items, valueAt(o.Patched, path[:i])) {
			written[i] = strconv.Itoa(slices.IndexFunc(items, func(item any) bool { return tree.String(item, "name") == name }))
		}
	}
	return written
}
