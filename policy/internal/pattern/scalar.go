package pattern

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/measure"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// scalar tests one value, or each item of a list.
type scalar func(work *meter.Meter, value any) bool

func (s scalar) match(w walk, value any) (first *Mismatch) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		if !s(w.Meter, item) {
			first = first.and(w.mismatch(value))
		}
	}
	return first
}

func compileScalar(node any) scalar {
	switch want := node.(type) {
	case nil:
		return func(_ *meter.Meter, value any) bool {
			return value == nil || value == false || value == 0.0 || value == ""
		}
	case float64:
		return func(_ *meter.Meter, value any) bool {
			if s, isString := value.(string); isString {
				number, err := strconv.ParseFloat(s, 64)
				return err == nil && number == want
			}
			return value == node
		}
	case string:
		return compileString(want)
	}
	return func(_ *meter.Meter, value any) bool { return value == node }
}

// compileString reads alternatives joined by |, each made of terms joined by &.
func compileString(source string) scalar {
	var alternatives [][]scalar
	for alternative := range strings.SplitSeq(source, "|") {
		var terms []scalar
		for term := range strings.SplitSeq(alternative, "&") {
			terms = append(terms, compileTerm(strings.TrimSpace(term)))
		}
		alternatives = append(alternatives, terms)
	}
	source = glob.Unquote(source)
	return func(work *meter.Meter, value any) bool {
		if s, isString := value.(string); isString && s == source {
			return true
		}
		return slices.ContainsFunc(alternatives, func(terms []scalar) bool {
			return !slices.ContainsFunc(terms, func(term scalar) bool { return !term(work, value) })
		})
	}
}

var (
	// bound may have a quoted minus for its sign, but a quoted one makes no range.
	bound    = `([-+` + glob.Quote("-", func(rune) bool { return true }) + `]?\d+(?:\.\d+)?[A-Za-z]*)`
	interval = regexp.MustCompile(`^` + bound + `(!?)-` + bound + `$`)
)

// Range returns the test for a closed range such as 1-10 or 1Gi-2Gi, or for its
// outside, written 1!-10. It returns nil if s is neither.
func Range(s string) func(*meter.Meter, any) bool {
	if !strings.Contains(s, "-") {
		return nil
	}
	bounds := interval.FindStringSubmatch(s)
	if bounds == nil {
		return nil
	}
	if bounds[2] == "!" {
		below, above := compileTerm("<"+bounds[1]), compileTerm(">"+bounds[3])
		return func(work *meter.Meter, value any) bool { return below(work, value) || above(work, value) }
	}
	from, to := compileTerm(">="+bounds[1]), compileTerm("<="+bounds[3])
	return func(work *meter.Meter, value any) bool { return from(work, value) && to(work, value) }
}

// operators are in the order in which they are tried; the last is equality.
var operators = []struct {
	mark  string
	holds func(order int) bool
}{
	{">=", func(order int) bool { return order >= 0 }},
	{"<=", func(order int) bool { return order <= 0 }},
	{">", func(order int) bool { return order > 0 }},
	{"<", func(order int) bool { return order < 0 }},
	{"!", func(order int) bool { return order != 0 }},
	{"", func(order int) bool { return order == 0 }},
}

func compileTerm(term string) scalar {
	if inRange := Range(term); inRange != nil {
		return inRange
	}
	op := operators[len(operators)-1]
	for _, candidate := range operators {
		if len(term) > 1 && strings.HasPrefix(term, candidate.mark) {
			op = candidate
			break
		}
	}
	operand := strings.TrimSpace(term[len(op.mark):])
	ordered := op.mark != "" && op.mark != "!"
	measured := measure.Parse(glob.Unquote(operand))
	return func(work *meter.Meter, value any) bool {
		work.Spend(meter.Item)
		switch value.(type) {
		case map[string]any, []any:
			return false
		}
		if measured.Valid() {
			work.Spend(4 * meter.Item)
			written := "0"
			if value != nil {
				written = tree.Text(value)
			}
			if order, comparable := measure.Parse(written).Compare(measured, ordered); comparable {
				return op.holds(order)
			}
		}
		return !ordered && value != nil && glob.Metered(work, operand, tree.Text(value)) == (op.mark == "")
	}
}
