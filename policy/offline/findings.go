package offline

import (
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Finding is a result with the places in its resource that it objects to, of which there is one at least.
type Finding struct {
	policy.Result
	Places []Place
}

// Place is a field of a resource.
type Place struct {
	// Line is that of the field, of its nearest parent in the file, or of the resource.
	Line int
	// Path is empty for the whole resource, and Value is nil if the field is not set.
	Path  []string
	Value any
}

// String names the field and what was found there.
func (p Place) String() string {
	const longestValue = 120
	if len(p.Path) == 0 {
		return ""
	} else if p.Value == nil {
		return FieldName(p.Path) + " is not set"
	}
	value := tree.Text(p.Value)
	if p.Value == any(value) {
		value = strconv.Quote(value)
	}
	if len(value) > longestValue {
		value = strings.ToValidUTF8(value[:longestValue], "") + "..."
	}
	return FieldName(p.Path) + " is " + value
}

// FindAll locates, for each outcome, the results that pick returns.
func FindAll(outcomes []Outcome, pick func(Outcome) []policy.Result) [][]Finding {
	all, _ := parallel.Map(outcomes, func(o Outcome) ([]Finding, error) { return o.find(pick(o)), nil })
	return all
}

func (o Outcome) find(results []policy.Result) []Finding {
	if len(results) == 0 {
		return nil
	}
	findings, root := make([]Finding, len(results)), o.Document.Node()
	for i, result := range results {
		findings[i].Result = result
		for _, path := range o.paths(result) {
			place := Place{Line: lineOf(root, o.asWritten(path)), Path: path, Value: tree.Walk(o.Patched, path)}
			// Results end up in CI logs.
			if place.Value != nil && kindOf(o.Object).Kind == "Secret" && len(path) > 0 && (path[0] == "data" || path[0] == "stringData") {
				place.Value = "(hidden)"
			}
			findings[i].Places = append(findings[i].Places, place)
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
		path, value = append(path, step), tree.Walk(value, []string{step})
		rest = strings.TrimPrefix(rest[len(step):], "/")
	}
	return path
}

// asWritten turns a path in the patched object into one in the file, where a named list item may be elsewhere.
func (o Outcome) asWritten(path []string) []string {
	written := slices.Clone(path)
	for i := range path {
		name, items := tree.String(tree.Walk(o.Patched, path[:i+1]), "name"), tree.List(tree.Walk(o.Object, written[:i]))
		if name != "" && items != nil && !tree.Shared(items, tree.Walk(o.Patched, path[:i])) {
			written[i] = strconv.Itoa(slices.IndexFunc(items, func(item any) bool { return tree.String(item, "name") == name }))
		}
	}
	return written
}
