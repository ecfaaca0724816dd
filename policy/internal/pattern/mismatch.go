package pattern

import (
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Mismatch says where a value departs from a pattern.
type Mismatch struct {
	// Skipped is set if it was the pattern's condition that did not hold, so that the pattern does not apply.
	Skipped bool
	Found   any
	// Places has one entry for each demand that the value misses, here and further on. Only [Survey] fills it.
	Places []Place
	// global is set if that condition was a global anchor.
	global bool
	// steps is the path, innermost first.
	steps []string
}

// Place is the hash of a path. A list item is known in it by its name, since its index changes when the list does.
type Place uint64

var placeSeed = maphash.MakeSeed()

// placeCost keeps a rule to half a million places.
const placeCost = 32 * meter.Item

// Named returns the place that a key or a name stands for.
func Named(step string) Place { return Place(maphash.String(placeSeed, step)) }

// OfItem returns the place of a list item. Those without a name share one.
func OfItem(item any) Place { return Named(tree.String(item, "name")) }

// Under returns p as seen from outside its parent.
func (p Place) Under(parent Place) Place {
	return Place(maphash.Comparable(placeSeed, [2]Place{parent, p}))
}

// Path is the place of the mismatch, as /spec/containers/0/image/.
func (m *Mismatch) Path() string {
	var b strings.Builder
	b.WriteByte('/')
	for _, step := range slices.Backward(m.steps) {
		b.WriteString(step)
		b.WriteByte('/')
	}
	return b.String()
}

func (w walk) mismatch(found any) *Mismatch {
	m := &Mismatch{Found: found, steps: make([]string, 0, 8)}
	if w.survey {
		w.Spend(placeCost)
		m.Places = []Place{0}
	}
	return m
}

// and adds the places of a later mismatch to the first. Either may be nil.
func (m *Mismatch) and(later *Mismatch) *Mismatch {
	if m == nil {
		return later
	}
	if later != nil && !later.Skipped {
		if len(later.Places) > len(m.Places) {
			m.Places, later.Places = later.Places, m.Places
		}
		m.Places = append(m.Places, later.Places...)
	}
	return m
}

func (m *Mismatch) under(key string) *Mismatch {
	if m != nil {
		if m.steps = append(m.steps, key); m.Places != nil {
			m.move(Named(key))
		}
	}
	return m
}

func (m *Mismatch) inItem(index int, item any) *Mismatch {
	if m.steps = append(m.steps, strconv.Itoa(index)); m.Places != nil {
		m.move(OfItem(item))
	}
	return m
}

func (m *Mismatch) move(parent Place) {
	for i, p := range m.Places {
		m.Places[i] = p.Under(parent)
	}
}
