package patch

import (
	"maps"
	"slices"
	"strconv"

	"gomodules.xyz/jsonpatch/v2"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Diff returns the operations that turn one tree into another, in a stable
// order. It does not look into what the two share.
func Diff(from, to any) []jsonpatch.Operation {
	var d differ
	d.compare("", from, to)
	return d
}

type differ []jsonpatch.Operation

func (d *differ) emit(op, pointer string, value any) {
	*d = append(*d, jsonpatch.NewOperation(op, pointer, value))
}

func (d *differ) compare(pointer string, from, to any) {
	if tree.Shared(from, to) {
		return
	}
	oldFields, wasObject := from.(map[string]any)
	newFields, isObject := to.(map[string]any)
	oldItems, wasList := from.([]any)
	newItems, isList := to.([]any)
	switch {
	case wasObject && isObject:
		d.compareObjects(pointer, oldFields, newFields)
	case wasList && isList:
		d.compareLists(pointer, oldItems, newItems)
	default:
		d.emit("replace", pointer, to)
	}
}

func (d *differ) compareObjects(pointer string, from, to map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(from)) {
		if value, kept := to[key]; !kept {
			d.emit("remove", pointer+tree.Pointer(key), nil)
		} else if !tree.Shared(from[key], value) {
			d.compare(pointer+tree.Pointer(key), from[key], value)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(to)) {
		if _, had := from[key]; !had {
			d.emit("add", pointer+tree.Pointer(key), to[key])
		}
	}
}

// compareLists lines up the two ends first, so that an insertion is one operation.
func (d *differ) compareLists(pointer string, from, to []any) {
	for len(from) != len(to) && len(from) > 0 && len(to) > 0 && tree.Equal(from[len(from)-1], to[len(to)-1]) {
		from, to = from[:len(from)-1], to[:len(to)-1]
	}
	common := min(len(from), len(to))
	for i := range common {
		if !tree.Shared(from[i], to[i]) {
			d.compare(pointer+"/"+strconv.Itoa(i), from[i], to[i])
		}
	}
	for i := len(from) - 1; i >= common; i-- {
		d.emit("remove", pointer+"/"+strconv.Itoa(i), nil)
	}
	for i := common; i < len(to); i++ {
		d.emit("add", pointer+"/"+strconv.Itoa(i), to[i])
	}
}
