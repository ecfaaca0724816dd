package cond

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/treetest"
)

type noVariables struct{}

func (noVariables) Lookup(string) (any, bool, error) { return nil, false, nil }
func (noVariables) Meter() *meter.Meter              { return &meter.Meter{Context: context.Background()} }
func (noVariables) Now() time.Time                   { return time.Time{} }
func (noVariables) Origin(string) template.Origin    { return 0 }
func (n noVariables) Quoting(string) template.Env    { return n }
func (noVariables) Marks() string                    { return "" }
func (noVariables) Authored(string) bool             { return false }

func evaluate(text string) string {
	c, err := Compile(treetest.Parse[any](text), Use{})
	if err != nil {
		return "invalid"
	}
	out, err := c.Eval(noVariables{})
	if err != nil {
		return "error"
	}
	return strings.TrimSpace(strconv.FormatBool(out.Holds) + " " + out.Message(noVariables{}))
}

func TestOperators(t *testing.T) {
	for want, cases := range map[string][]string{
		"true": {
			"abc;Equals;a*", "1Gi;Equals;1024Mi", "1h;equals;3600", "2;Equals;'2'", "[a];Equals;[a]", "a;NotEquals;b",
			"[a, b];AnyIn;[b]", "[ab, ac];AllIn;[a*]", "[];AllIn;[a]", "[a, b];AnyNotIn;[a]", "[a];AllNotIn;[]", `a;In;'["a"]'`, "5;AnyIn;1-10",
			"2;GreaterThan;1", "1Gi;GreaterThan;1G", "2h;GreaterThanOrEquals;7200", "1.9.0;LessThan;1.10.0", "30;DurationLessThan;1m",
		},
		"false": {
			"a*;Equals;abc", "true;Equals;'true'", "[];AnyIn;[a]", "[a, b];AllIn;[a]", "[a];AnyNotIn;[a]", "[a, b];AllNotIn;[a]", "11;AnyIn;1-10",
			"1;GreaterThan;1", "a;GreaterThan;1", "a;LessThanOrEquals;1",
		},
		"error":   {"'{{ missing }}';Equals;a", "a;NotEquals;'{{ missing }}'"},
		"invalid": {"a;Resembles;a"},
	} {
		for _, c := range cases {
			parts := strings.Split(c, ";")
			if got := evaluate("[{key: " + parts[0] + ", operator: " + parts[1] + ", value: " + parts[2] + "}]"); got != want {
				t.Errorf("%s: got %s, want %s", c, got, want)
			}
		}
	}
}

func TestAnyAndAll(t *testing.T) {
	expand := strings.NewReplacer("T", "{key: 1, operator: Equals, value: 1, message: t}", "F", "{key: 1, operator: Equals, value: 2, message: f}",
		"X", "{key: '{{ missing }}', operator: Equals, value: 1}")
	for text, want := range map[string]string{
		"{}": "true", "[T, T]": "true t; t", "[T, F, X]": "false f", "{any: [F, T, X]}": "true t", "{any: [F, F]}": "false f; f",
		"{any: [T], all: [F]}": "false f", "{any: [X, T]}": "error", "{none: [T]}": "invalid", "{any: T}": "invalid",
	} {
		if got := evaluate(expand.Replace(text)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

// Long lists are indexed and short ones scanned, with one meaning.
func TestMembershipIsTheSameAtAnySize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	list := func() []any {
		items := make([]any, 1+random.IntN(3))
		for i := range items {
			items[i] = treetest.Pick[any](random, "a", "ab", "b", "a*", "?", 1.0, "1", true)
		}
		return items
	}
	both := wildcards{inKey: true, inValue: true}
	for range 300 {
		keys, values := list(), list()
		var many []any
		for range indexFrom {
			many = append(many, values...)
		}
		for _, name := range []string{"AnyIn", "AllIn", "AnyNotIn", "AllNotIn", "In", "NotIn"} {
			if operators[name](both, keys, values) != operators[name](both, keys, many) {
				t.Fatalf("%v %s %v depends on the length of the list", keys, name, values)
			}
		}
		if operators["AnyIn"](both, keys, values) == operators["AllNotIn"](both, keys, values) || operators["AllIn"](both, keys, values) == operators["AnyNotIn"](both, keys, values) {
			t.Fatalf("%v and %v: an operator agrees with its opposite", keys, values)
		}
	}
}
