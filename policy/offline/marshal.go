package offline

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// maxExactInteger is where float64 starts to skip whole numbers.
const maxExactInteger = 1 << 53

// Marshal writes an object that was made from the document as YAML. Whole
// numbers that a float64 cannot hold get back the digits they were read with.
func (d *Document) Marshal(object policy.Object) ([]byte, error) {
	var root *yaml.Node
	if hasWideNumber(object) {
		root = d.root()
	}
	if root == nil {
		return kubeyaml.Marshal(object)
	}
	anywhere := map[float64]json.Number{}
	walk(root, func(node *yaml.Node) {
		if rounded, digits := wideNumber(node); digits != "" {
			anywhere[rounded] = digits
		}
	})
	return kubeyaml.Marshal(restoreDigits(object, root, anywhere))
}

func hasWideNumber(value any) bool {
	number, _ := value.(float64)
	return math.Abs(number) >= maxExactInteger || anyChild(value, hasWideNumber)
}

func wideNumber(node *yaml.Node) (float64, json.Number) {
	var whole any
	if node == nil || node.ShortTag() != "!!int" || node.Decode(&whole) != nil {
		return 0, ""
	}
	digits := json.Number(fmt.Sprint(whole))
	rounded, _ := digits.Float64()
	return rounded, digits
}

// restoreDigits prefers the number written at the same place, as two may round alike.
func restoreDigits(value any, node *yaml.Node, anywhere map[float64]json.Number) any {
	switch v := value.(type) {
	case float64:
		if rounded, digits := wideNumber(node); digits != "" && rounded == v {
			return digits
		} else if digits, ok := anywhere[v]; ok {
			return digits
		}
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = restoreDigits(item, find(node, sameItem(node, item, i)), anywhere)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(v))
		for key, field := range v {
			fields[key] = restoreDigits(field, find(node, key), anywhere)
		}
		return fields
	}
	return value
}

// sameItem returns the index that a list item had in the text, since a patch may move a named one.
func sameItem(list *yaml.Node, item any, index int) string {
	if name := tree.String(item, "name"); name != "" && list != nil && hasWideNumber(item) {
		for i, written := range list.Content {
			if n := find(written, "name"); n != nil && n.Value == name {
				return strconv.Itoa(i)
			}
		}
	}
	return strconv.Itoa(index)
}
