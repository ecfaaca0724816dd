package pattern

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/measure"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// scalar tests one value, or each item of a list.
type scalar func(value any) bool

func (s scalar) Match(value any) *Mismatch {
	if items, isList := value.([]any); isList {
		if slices.ContainsFunc(items, func(item any) bool { return !s(item) }) {
			return mismatch(value)
		}
	} else if !s(value) {
		return mismatch(value)
	}
	return nil
}

func compileScalar(node any) scalar {
	switch want := node.(type) {
	case nil:
		return func(value any) bool { return value == nil || value == false || value == 0.0 || value == "" }
	case float64:
		return func(value any) bool {
			if s, isString := value.(string); isString {
				number, err := strconv.ParseFloat(s, 64)
				return err == nil && number == want
			}
			return value == node
		}
	case string:
		return compileString(want)
	}
	return func(value any) bool { return value == node }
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
	return func(value any) bool {
		if s, isString := value.(string); isString && s == source {
			return true
		}
		return slices.ContainsFunc(alternatives, func(terms []scalar) bool {
			return !slices.ContainsFunc(terms, func(term scalar) bool { return !term(value) })
		})
	}
}

var interval = regexp.MustCompile(`^([-+]?\d+(?:\.\d+)?[A-Za-z]*)(!?)-([-+]?\d+(?:\.\d+)?[A-Za-z]*)$`)

// Range returns the test for a closed range such as 1-10 or 1Gi-2Gi, or for its
// outside, written 1!-10. It returns nil if s is neither.
func Range(s string) func(value any) bool {
	if !strings.Contains(s, "-") {
		return nil
	}
	bounds := interval.FindStringSubmatch(s)
	if bounds == nil {
		return nil
	}
	if bounds[2] == "!" {
		below, above := compileTerm("<"+bounds[1]), compileTerm(">"+bounds[3])
		return func(value any) bool { return below(value) || above(value) }
	}
	from, to := compileTerm(">="+bounds[1]), compileTerm("<="+bounds[3])
	return func(value any) bool { return from(value) && to(value) }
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
	bound := measure.Parse(operand)
	return func(value any) bool {
		switch value.(type) {
		case map[string]any, []any:
			return false
		}
		if bound.Valid() {
			written := "0"
			if value != nil {
				written = tree.Text(value)
			}
			if order, comparable := measure.Parse(written).Compare(bound, ordered); comparable {
				return op.holds(order)
			}
		}
		return !ordered && value != nil && glob.Match(operand, tree.Text(value)) == (op.mark == "")
	}
}
