package pattern

import (
	"slices"
	"strings"
)

// Mismatch says where a value departs from a pattern.
type Mismatch struct {
	// Skipped is set if it was the pattern's condition that did not hold, so that the pattern does not apply.
	Skipped bool
	Found   any
	// Count is how many of the pattern's demands the value misses, here and further on.
	Count int
	// global is set if that condition was a global anchor.
	global bool
	// steps is the path, innermost first.
	steps []string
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

func mismatch(found any) *Mismatch {
	return &Mismatch{Found: found, Count: 1, steps: make([]string, 0, 8)}
}

// and adds a later mismatch to the count of the first, which may be nil.
func (m *Mismatch) and(later *Mismatch) *Mismatch {
	if m == nil {
		return later
	}
	if !later.Skipped {
		m.Count += later.Count
	}
	return m
}

func (m *Mismatch) under(step string) *Mismatch {
	if m != nil {
		m.steps = append(m.steps, step)
	}
	return m
}
