//go:build e2e && differential

package differential

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// editor makes small random changes that keep each field's type, so that the
// results stay objects that people could write.
type editor struct {
	random *rand.Rand
	// seen holds the values that each key has in the case's resources and policies.
	seen map[string][]any
}

// field is a member of an object somewhere in a tree.
type field struct {
	parent map[string]any
	key    string
}

func fieldsOf(value any) (fields []field) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			fields = append(fields, fieldsOf(item)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			fields = append(append(fields, field{v, key}), fieldsOf(v[key])...)
		}
	}
	return fields
}

func (e *editor) learn(object map[string]any, scalarsOnly bool) {
	for _, f := range fieldsOf(object) {
		text, isText := f.parent[f.key].(string)
		if !scalarsOnly || isText && !strings.Contains(text, "{{") && !strings.Contains(text, "$(") {
			key := strings.Trim(f.key, "=X^+<()")
			e.seen[key] = append(e.seen[key], f.parent[f.key])
		}
	}
}

func pick[T any](e *editor, from ...T) T { return from[e.random.IntN(len(from))] }

// edited returns a copy of an object with some changes, under another name.
func (e *editor) edited(object map[string]any, name string, changes int) map[string]any {
	changed := runtime.DeepCopyJSON(object)
	for range changes {
		if fields := fieldsOf(changed); len(fields) > 0 {
			e.change(pick(e, fields...))
		}
	}
	metadata, _ := changed["metadata"].(map[string]any)
	if metadata == nil {
		metadata = map[string]any{}
	}
	original, _ := object["metadata"].(map[string]any)
	changed["apiVersion"], changed["kind"], changed["metadata"], metadata["name"] = object["apiVersion"], object["kind"], metadata, name
	if delete(metadata, "namespace"); original["namespace"] != nil {
		metadata["namespace"] = original["namespace"]
	}
	return changed
}

func (e *editor) change(f field) {
	value, others := f.parent[f.key], e.seen[f.key]
	// The API server refuses an object without these before any webhook sees it.
	required := slices.Contains([]string{"name", "image", "mountPath", "containerPort", "port", "spec", "template", "jobTemplate"}, f.key)
	switch roll := e.random.IntN(10); {
	case roll < 3 && !required:
		delete(f.parent, f.key)
	case roll < 6 && len(others) > 0 && !required:
		if other := pick(e, others...); reflect.TypeOf(other) == reflect.TypeOf(value) {
			f.parent[f.key] = runtime.DeepCopyJSONValue(other)
		}
	default:
		f.parent[f.key] = e.varied(value, required)
	}
}

func (e *editor) varied(value any, required bool) any {
	switch v := value.(type) {
	case bool:
		return !v
	case float64:
		return pick(e, 0, 1, v+1, v-1, v*10, 65535)
	case string:
		if required {
			return pick(e, v+"x", "x"+v)
		}
		return pick(e, v+"x", "x"+v, strings.ToUpper(v), v[:len(v)/2], "", "1", "true", "100Mi", "1h")
	case []any:
		if len(v) == 0 {
			return v
		}
		added := runtime.DeepCopyJSONValue(pick(e, v...))
		if item, ok := added.(map[string]any); ok && len(item) > 0 {
			name, named := item["name"].(string)
			if e.change(pick(e, fieldsOf(item)...)); named {
				item["name"] = name + "-" + string(rune('a'+len(v)%26))
			}
		}
		return pick(e, v[1:], v[:len(v)-1], append(slices.Clone(v), added), append([]any{added}, v...))
	case map[string]any:
		if !required {
			return map[string]any{}
		}
	}
	return value
}
