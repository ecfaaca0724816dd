package cond

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/measure"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// operator compares a key, which is never null, with a value.
type operator func(w wildcards, key, value any) bool

// wildcards says on which sides they count, where the operator knows them at all.
type wildcards struct {
	inKey, inValue bool
	// quotedKey and quotedValue are set if that side may hold a sender's marks, quoted.
	quotedKey, quotedValue bool
	meter                  *meter.Meter
}

// plain returns the value for a comparison that knows no wildcards.
func (w wildcards) plain(value any) any {
	if w.quotedValue {
		return template.Unquote(value)
	}
	return value
}

var operators = map[string]operator{
	"Equals":    equals,
	"Equal":     equals,
	"NotEquals": notEquals,
	"NotEqual":  notEquals,

	"AnyIn":    membership(anyIn),
	"AllIn":    membership(allIn),
	"AnyNotIn": membership(anyOut),
	"AllNotIn": membership(allOut),
	"In":       listsAsText(membership(allIn)),
	"NotIn":    listsAsText(membership(anyOut)),

	"GreaterThan":         ordering(compare, 1),
	"GreaterThanOrEquals": ordering(compare, 1, 0),
	"LessThan":            ordering(compare, -1),
	"LessThanOrEquals":    ordering(compare, -1, 0),

	"DurationGreaterThan":         ordering(compareDurations, 1),
	"DurationGreaterThanOrEquals": ordering(compareDurations, 1, 0),
	"DurationLessThan":            ordering(compareDurations, -1),
	"DurationLessThanOrEquals":    ordering(compareDurations, -1, 0),
}

// fits compares two strings.
func (w wildcards) fits(key, value string) bool {
	w.meter.Spend(meter.Item / 4)
	return key == value || w.inValue && glob.Metered(w.meter, value, key) || w.inKey && glob.Metered(w.meter, key, value)
}

func notEquals(w wildcards, key, value any) bool { return !equals(w, key, value) }

func equals(w wildcards, key, value any) bool {
	switch k := key.(type) {
	case float64:
		number, ok := toNumber(value)
		return ok && number == k
	case string:
		m := measure.Parse(k)
		if m.IsDuration && k != "0" {
			if order, ok := compareDurations(key, value); ok {
				return order == 0
			}
		}
		v, isString := value.(string)
		if isString && m.IsQuantity {
			if order, ok := m.Compare(measure.Parse(v), false); ok {
				return order == 0
			}
		}
		w.inKey = false
		return isString && w.fits(k, v)
	}
	return tree.Equal(key, w.plain(value))
}

func toNumber(value any) (float64, bool) {
	if s, isString := value.(string); isString {
		number, err := strconv.ParseFloat(s, 64)
		return number, err == nil
	}
	number, ok := value.(float64)
	return number, ok
}

func ordering(compare func(key, value any) (int, bool), wanted ...int) operator {
	return func(_ wildcards, key, value any) bool {
		order, ok := compare(key, value)
		return ok && slices.Contains(wanted, order)
	}
}

// compare tries durations, with a number as seconds, and then quantities and versions.
func compare(key, value any) (int, bool) {
	k, keyIsNumber := key.(float64)
	v, valueIsNumber := value.(float64)
	if keyIsNumber && valueIsNumber {
		return cmp.Compare(k, v), true
	}
	if order, ok := compareDurations(key, value); ok && key != "0" && value != "0" {
		return order, true
	}
	return measure.Parse(scalarText(key)).Compare(measure.Parse(scalarText(value)), true)
}

func scalarText(value any) string {
	switch value.(type) {
	case string, float64:
		return tree.Text(value)
	}
	return ""
}

func compareDurations(key, value any) (int, bool) {
	k, keyOK := toSeconds(key)
	v, valueOK := toSeconds(value)
	return cmp.Compare(k, v), keyOK && valueOK
}

func toSeconds(value any) (float64, bool) {
	if s, isString := value.(string); isString {
		m := measure.Parse(s)
		return float64(m.Duration) / float64(time.Second), m.IsDuration
	}
	seconds, ok := value.(float64)
	return seconds, ok
}
