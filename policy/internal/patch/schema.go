package patch

import (
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeschema "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// schema tells how a list merges, from the tags on Kubernetes' own Go types.
// The zero value knows nothing, so its lists are replaced.
type schema struct {
	// item is the struct at this place, or in the list at this place.
	item reflect.Type
	tag  reflect.StructTag
}

var (
	fieldsByType sync.Map // reflect.Type to map[string]schema
	builtInKinds = sync.OnceValue(scheme.Scheme.AllKnownTypes)
)

func schemaOf(object map[string]any) schema {
	kind := runtimeschema.FromAPIVersionAndKind(tree.String(object, "apiVersion"), tree.String(object, "kind"))
	if known, ok := builtInKinds()[kind]; ok {
		return schema{item: known}
	}
	return schema{item: reflect.TypeFor[metav1.PartialObjectMetadata]()}
}

func (s schema) mergeKey() string { return s.tag.Get("patchMergeKey") }

func (s schema) merges() bool { return strings.Contains(s.tag.Get("patchStrategy"), "merge") }

func (s schema) field(name string) schema {
	if s.item == nil {
		return schema{}
	}
	fields, known := fieldsByType.Load(s.item)
	if !known {
		fields = structFields(s.item)
		fieldsByType.Store(s.item, fields)
	}
	return fields.(map[string]schema)[name]
}

func structFields(t reflect.Type) map[string]schema {
	fields := map[string]schema{}
	for _, f := range reflect.VisibleFields(t) {
		// VisibleFields also lifts the fields of an embedded ObjectMeta, which JSON keeps under metadata.
		if len(f.Index) > 1 && !strings.HasPrefix(t.Field(f.Index[0]).Tag.Get("json")+",", ",") {
			continue
		}
		item := f.Type
		for item.Kind() == reflect.Pointer || item.Kind() == reflect.Slice {
			item = item.Elem()
		}
		if item.Kind() != reflect.Struct {
			item = nil
		}
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		fields[name] = schema{item, f.Tag}
	}
	return fields
}
