package patch

import (
	"slices"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// listMerge orders a list as kustomize does: the patch's own items, then the
// items that its anchors picked, then the rest. A list with no merge key keeps its order.
type listMerge struct {
	work   *meter.Meter
	key    string
	schema schema
	// items are the list's own, patched in place; a deleted one is nil.
	items []any
	// front holds the indexes of the items that go first.
	front   []int
	changed bool
}

func (o *overlay) mergeList(work *meter.Meter, value any, s schema) (any, outcome) {
	original, _ := value.([]any)
	m := listMerge{work: work, key: s.mergeKey(), schema: s}
	patches := slices.DeleteFunc(slices.Clone(o.items), func(item *overlay) bool {
		return item.directive == "replace" && len(item.fields) == 0
	})
	replacing := len(patches) < len(o.items) ||
		!s.merges() && slices.ContainsFunc(patches, func(item *overlay) bool { return !item.anchored })
	if !replacing {
		m.items = slices.Clone(original)
	}
	var picking []*overlay
	for _, item := range patches {
		if item.selective || item.anchored && !m.names(item) {
			picking = append(picking, item)
		} else {
			m.upsert(item)
		}
	}
	if replacing && len(picking) > 0 {
		m.items = append(m.items, original...)
	}
	from, to := 0, len(original)
	if replacing {
		from, to = len(m.items)-len(original), len(m.items)
	}
	for _, item := range picking {
		if met := m.pick(item, from, to); item.global && !met {
			return nil, globalUnmet
		}
	}
	if !m.changed && !replacing {
		return value, idle
	}
	return m.result(value), written
}

// names reports whether the patch item says which one item it is for.
func (m *listMerge) names(item *overlay) bool {
	name := tree.Get(item.value, m.key)
	return m.key != "" && name != nil && !glob.Has(tree.Text(name))
}

// upsert merges a patch item into the item with its key, or adds it.
func (m *listMerge) upsert(item *overlay) {
	m.work.Spend(meter.Item * len(m.items))
	name := tree.Get(item.value, m.key)
	if text, isText := name.(string); isText {
		name = glob.Unquote(text)
	}
	i := slices.IndexFunc(m.items, func(existing any) bool { return m.same(item, name, existing) })
	added := i < 0
	if added {
		i, m.items = len(m.items), append(m.items, nil)
	}
	if merged, state := item.merge(m.work, m.items[i], m.schema); state == written {
		if m.items[i], m.changed = merged, true; added || !item.anchored {
			m.front = append(m.front, i)
		}
	}
}

// same also compares the second key that ports and spread constraints have.
func (m *listMerge) same(item *overlay, name, existing any) bool {
	if !item.isObject {
		return m.schema.merges() && tree.Equal(item.value, existing)
	}
	if m.key == "" || name == nil || !tree.Equal(name, tree.Get(existing, m.key)) {
		return false
	}
	for _, second := range []string{"protocol", "whenUnsatisfiable"} {
		if a, b := tree.Get(item.value, second), tree.Get(existing, second); a != nil && b != nil && !tree.Equal(a, b) {
			return false
		}
	}
	return true
}

// pick merges an anchored patch item into every item that meets its conditions,
// and reports whether there was one. Its name, if plain, is one more condition.
func (m *listMerge) pick(item *overlay, from, to int) (met bool) {
	nameKey := m.key
	if nameKey == "" {
		nameKey = "name"
	}
	body := *item
	body.fields = slices.DeleteFunc(slices.Clone(item.fields), func(f overlayField) bool { return f.key == nameKey && !f.ifAbsent })
	name := tree.Get(item.value, nameKey)
	m.work.Spend(meter.Item * (to - from))
	for i := from; i < to; i++ {
		if m.items[i] == nil || name != nil && !glob.Metered(m.work, tree.Text(name), tree.Text(tree.Get(m.items[i], nameKey))) {
			continue
		}
		merged, state := body.merge(m.work, m.items[i], m.schema)
		met = met || state <= written
		// A global condition only decides whether the rest of the patch applies.
		if state == written && !slices.ContainsFunc(item.conditions, func(c condition) bool { return c.global }) {
			m.items[i], m.changed = merged, true
			// Defaults go to only some of the items, which moving would shuffle.
			if m.key != "" && body.overwrites() {
				m.front = append(m.front, i)
			}
		}
	}
	return met
}

func (m *listMerge) result(original any) any {
	result := make([]any, 0, len(m.items))
	take := func(i int) {
		if m.items[i] != nil {
			result, m.items[i] = append(result, m.items[i]), nil
		}
	}
	for _, i := range m.front {
		take(i)
	}
	for i := range m.items {
		take(i)
	}
	if tree.Equal(result, original) {
		return original
	}
	return result
}
