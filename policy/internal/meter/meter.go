// Package meter bounds the work that pairs two inputs, such as each key with each pattern, and so
// can take far longer than reading both. Start with [Meter.Spend].
package meter

import (
	"context"
	"errors"
	"time"
)

const (
	// limit is what one rule may spend, about a second. A unit is one byte compared.
	limit = 512 << 20
	// Item is the cost of looking at one more item of a list.
	Item = 32
	// grace is how long work goes on after the deadline. A rule that waited for a
	// stalled server must not turn the quick verdicts of the others into errors.
	grace = 50 * time.Millisecond
	// lookEvery is the work between two looks at the deadline.
	lookEvery = 64 << 10
)

// Stop is the panic of [Meter.Spend].
type Stop struct{ error }

var (
	errCostly = errors.New("the rule is too costly: it compares too many pairs of values")
	errLate   = errors.New("the rules did not finish in time")
)

// Meter counts the work of one evaluation. A nil Meter has no limit.
type Meter struct {
	Context        context.Context
	rule, unlooked int
	// overdue is when the deadline was first seen to have passed.
	overdue time.Time
}

// NextRule gives the next rule a full allowance.
func (m *Meter) NextRule() { m.rule = 0 }

// Spend panics with a [Stop] when the rule is over its limit or the deadline has passed.
func (m *Meter) Spend(units int) {
	if m == nil {
		return
	}
	if m.rule += units; m.rule > limit {
		panic(Stop{errCostly})
	}
	if err := m.Note(units); err != nil {
		panic(Stop{err})
	}
}

// Note counts work that has a limit of its own, and returns an error when the deadline has passed.
func (m *Meter) Note(units int) error {
	if m.unlooked += units; m.unlooked < lookEvery {
		return nil
	}
	if m.overdue.IsZero() && m.Context.Err() != nil {
		m.overdue = time.Now()
	}
	if !m.overdue.IsZero() && time.Since(m.overdue) > grace {
		return errLate // and so at every later call
	}
	m.unlooked = 0
	return nil
}
