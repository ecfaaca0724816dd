package cluster

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/attestgate/attestgate/policy"
)

// ToObject makes an engine's object, without managedFields, out of a client's, which it takes over.
func ToObject(object *unstructured.Unstructured) policy.Object {
	object.SetManagedFields(nil)
	return toFloats(object.Object).(policy.Object)
}

func toFloats(node any) any {
	switch node := node.(type) {
	case int64:
		return float64(node)
	case map[string]any:
		for key, value := range node {
			node[key] = toFloats(value)
		}
	case []any:
		for i, value := range node {
			node[i] = toFloats(value)
		}
	}
	return node
}
