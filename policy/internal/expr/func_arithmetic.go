package expr

import (
	"errors"
	"math"
	"strconv"
	"time"

	"gopkg.in/inf.v0"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/attestgate/attestgate/policy/internal/measure"
)

var arithmeticFunctions = map[string]function{
	"add":      arithmetic('+'),
	"subtract": arithmetic('-'),
	"multiply": arithmetic('*'),
	"divide":   arithmetic('/'),
	"modulo":   arithmetic('%'),
	"sum": {"a", func(r *run, a []any) (total any, err error) {
		list := a[0].([]any)
		if len(list) == 0 {
			return nil, errors.New("at least one element in the array is required")
		}
		if total = list[0]; !allOfType(list, typeOf(total)) {
			return nil, errMismatch
		}
		for _, item := range list[1:] {
			if total, err = calculate(r, '+', total, item); err != nil {
				return nil, err
			}
		}
		return total, nil
	}},
	"round": {"n n", func(_ *run, a []any) (any, error) {
		places := a[1].(float64)
		if places < 0 || places != math.Trunc(places) {
			return nil, errors.New("the number of places must be a non-negative integer")
		}
		shift := math.Pow(10, places)
		return math.Round(a[0].(float64)*shift) / shift, nil
	}},
}

var (
	errZero     = errors.New("zero divisor passed")
	errMismatch = errors.New("types mismatch")
	errFraction = errors.New("non-integer argument(s) passed for modulo")
)

// ratioDigits are the decimal places of a quotient, before it becomes a float64.
const ratioDigits = 64

func arithmetic(op byte) function {
	return function{"ns ns", func(r *run, a []any) (any, error) { return calculate(r, op, a[0], a[1]) }}
}

// operand returns v as a float64, a *resource.Quantity or, failing that, a time.Duration. So 5m is not minutes.
func operand(r *run, v any) (any, error) {
	if _, ok := v.(float64); ok {
		return v, nil
	}
	r.spend(objectCost)
	s, _ := v.(string)
	if m := measure.Parse(s); m.IsQuantity {
		return &m.Quantity, nil
	} else if m.IsDuration {
		return m.Duration, nil
	}
	return nil, errors.New("invalid operand: expected a number, a quantity or a duration")
}

func calculate(r *run, op byte, left, right any) (any, error) {
	a, err := operand(r, left)
	if err != nil {
		return nil, err
	}
	b, err := operand(r, right)
	if err != nil {
		return nil, err
	}
	_, plainA := a.(float64)
	_, plainB := b.(float64)
	if plainA && plainB {
		return calculateNumbers(op, a.(float64), b.(float64))
	}
	if op == '*' && !plainA && !plainB || op == '/' && plainA || op == '%' && plainA != plainB {
		return nil, errMismatch
	}
	x, unitX := decimal(a)
	y, unitY := decimal(b)
	if unitX == "" {
		unitX = unitY
	} else if unitY != "" && (unitX == seconds) != (unitY == seconds) {
		return nil, errMismatch
	}
	if (op == '/' || op == '%') && y.Sign() == 0 {
		return nil, errZero
	}
	z := new(inf.Dec)
	switch {
	case op == '+':
		z.Add(x, y)
	case op == '-':
		z.Sub(x, y)
	case op == '*':
		z.Mul(x, y)
	case op == '%':
		if unitX != seconds && (new(inf.Dec).Round(x, 0, inf.RoundExact) == nil || new(inf.Dec).Round(y, 0, inf.RoundExact) == nil) {
			return nil, errFraction
		}
		z.Sub(x, z.Mul(y, z.QuoRound(x, y, 0, inf.RoundDown)))
	case plainB:
		z.QuoRound(x, y, max(x.Scale(), y.Scale()), inf.RoundDown)
	default: // the units cancel
		return strconv.ParseFloat(z.QuoRound(x, y, ratioDigits, inf.RoundDown).String(), 64)
	}
	if unitX != seconds {
		return resource.NewDecimalQuantity(*z, unitX).String(), nil
	}
	nanoseconds := z.Round(z, 9, inf.RoundDown).UnscaledBig()
	if !nanoseconds.IsInt64() {
		return nil, errors.New("the duration is out of range")
	}
	return time.Duration(nanoseconds.Int64()).String(), nil
}

// seconds is the unit of a duration, beside the formats of a quantity.
const seconds resource.Format = "seconds"

// decimal returns an operand's exact value, and its unit if it has one.
func decimal(v any) (*inf.Dec, resource.Format) {
	switch v := v.(type) {
	case *resource.Quantity:
		return v.AsDec(), v.Format
	case time.Duration:
		return inf.NewDec(int64(v), 9), seconds
	}
	d, _ := new(inf.Dec).SetString(strconv.FormatFloat(v.(float64), 'f', -1, 64))
	return d, ""
}

func calculateNumbers(op byte, x, y float64) (any, error) {
	switch {
	case op == '+':
		return x + y, nil
	case op == '-':
		return x - y, nil
	case op == '*':
		return x * y, nil
	case y == 0:
		return nil, errZero
	case op == '/':
		return x / y, nil
	case x != math.Trunc(x) || y != math.Trunc(y):
		return nil, errFraction
	}
	return math.Mod(x, y), nil
}
