package offline

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	jsonv2 "github.com/go-json-experiment/json"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Into decodes the document into a Go type. An unknown field or a value of the
// wrong type is an error that gives the line.
func (d *Document) Into(target any) error {
	err := tree.Into(d.Object, target)
	problem, ok := errors.AsType[*jsonv2.SemanticError](err)
	if !ok {
		return d.locate(err)
	}
	path := slices.Collect(problem.JSONPointer.Tokens())
	switch {
	case errors.Is(err, jsonv2.ErrUnknownName):
		name, parent := path[len(path)-1], cmp.Or(fieldName(path[:len(path)-1]), "the document")
		return d.Errorf(path, "unknown field %q in %s%s", name, parent, Suggest(name, fieldNames(problem.GoType)...))
	case problem.Err != nil || problem.GoType == nil:
		return d.Errorf(path, "%s: %w", fieldName(path), cmp.Or(problem.Err, err))
	}
	found, want, advice := tree.Walk(d.Object, path), describeType(problem.GoType), ""
	if want == "text" && tree.Map(found) == nil && tree.List(found) == nil {
		advice = "; put quotes around it"
	}
	return d.Errorf(path, "%s must be %s, found %s%s", fieldName(path), want, describeValue(found), advice)
}

// locate gives each of a compiler's errors the line of its field.
func (d *Document) locate(err error) error {
	if err == nil {
		return nil
	}
	if several, ok := errors.AsType[utilerrors.Aggregate](err); ok {
		var located []error
		for _, each := range several.Errors() {
			located = append(located, d.locate(each))
		}
		return errors.Join(located...)
	}
	var path []string
	if invalid, ok := errors.AsType[*field.Error](err); ok {
		path = strings.FieldsFunc(invalid.Field, func(r rune) bool { return r == '.' || r == '[' || r == ']' })
	}
	return d.Errorf(path, "%s %s: %w", Reference(d.Object).Kind, Reference(d.Object).Name, err)
}

// fieldName writes a path as spec.containers[0].image.
func fieldName(path []string) string {
	var name strings.Builder
	for _, step := range path {
		if _, err := strconv.Atoi(step); err == nil {
			name.WriteString("[" + step + "]")
		} else {
			name.WriteString("." + step)
		}
	}
	return strings.TrimPrefix(name.String(), ".")
}

// Suggest returns "; did you mean ...?" with the candidate nearest to a word, or "" if none is near.
func Suggest(word string, candidates ...string) string {
	const longestName = 253
	if len(word) > longestName {
		return ""
	}
	suggestion, nearest := "", min(len(word)/4+1, 3)+1
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); distance < nearest {
			suggestion, nearest = fmt.Sprintf("; did you mean %q?", candidate), distance
		}
	}
	return suggestion
}

func fieldNames(t reflect.Type) (names []string) {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	for f := range t.Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		} else if f.Anonymous {
			names = append(names, fieldNames(f.Type)...)
		}
	}
	return names
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	}
	return "a number"
}

func describeValue(value any) string {
	switch value.(type) {
	case string:
		return fmt.Sprintf("%.60q", value)
	case []any, map[string]any:
		return describeType(reflect.TypeOf(value))
	}
	return tree.Text(value)
}
