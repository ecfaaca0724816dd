package offline

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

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
		return fieldName(p.Path) + " is not set"
	}
	value := tree.Text(p.Value)
	if p.Value == any(value) {
		value = strconv.Quote(value)
	}
	return fieldName(p.Path) + " is " + tree.Clip(value, longestValue)
}

// Redacted returns an object without the values of a Secret, for output that ends up in CI logs.
func Redacted(object policy.Object) policy.Object {
	const hidden = "(hidden)"
	if tree.String(object, "kind") != "Secret" {
		return object
	}
	redacted, copied := maps.Clone(object), []string{"metadata", "annotations", corev1.LastAppliedConfigAnnotation}
	for _, field := range []string{"data", "stringData"} {
		if values := maps.Clone(tree.Map(object, field)); values != nil {
			for key := range values {
				values[key] = hidden
			}
			redacted[field] = values
		}
	}
	if tree.Get(object, copied...) != nil {
		return tree.Map(tree.With(redacted, copied, hidden))
	}
	return redacted
}

// FindAll locates, for each outcome, the results that are no pass or skip.
func FindAll(outcomes []Outcome) [][]Finding {
	all, _ := parallel.Map(outcomes, func(o Outcome) ([]Finding, error) { return o.findings(), nil })
	return all
}

func (o Outcome) findings() (findings []Finding) {
	lineOf, shown := o.Document.Lines(), Redacted(o.Patched)
	for _, result := range o.Results {
		if result.Status == policy.Pass || result.Status == policy.Skip {
			continue
		}
		finding := Finding{Result: result}
		for _, path := range o.paths(cmp.Or(result.Details, &policy.Details{})) {
			finding.Places = append(finding.Places, Place{lineOf(o.asWritten(path)...), path, tree.Walk(shown, path)})
		}
		findings = append(findings, finding)
	}
	return findings
}

func (o Outcome) paths(details *policy.Details) (paths [][]string) {
	for _, image := range details.Images {
		if image.Reason != "" {
			paths = append(paths, image.Path)
		}
	}
	if paths == nil {
		paths = append(paths, splitPath(o.Patched, details.Path))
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
