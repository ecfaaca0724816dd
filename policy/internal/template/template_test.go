package template

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/internal/treetest"
)

// scope takes every variable for the author's, except request.
type scope map[string]any

func (s scope) Lookup(name string) (any, bool, error) { v, found := s[name]; return v, found, nil }
func (scope) Meter() *meter.Meter                     { return &meter.Meter{Context: context.Background()} }
func (scope) Now() time.Time                          { return time.Time{} }
func (scope) Origin(string) Origin                    { return 0 }
func (s scope) Quoting(string) Env                    { return s }
func (scope) Marks() string                           { return "" }
func (scope) Authored(name string) bool               { return name != "request" }

var (
	parseTree = treetest.Parse[any]
	variables = treetest.Parse[scope](`{num: 3, key: b, map: {b: [1]}, inner: '<{{ num }}>', request: '{{ num }}', '@': {a: {b: here}}}`)
)

func eval(node any, env Env) (any, error) {
	v, err := Compile(node, nil)
	if err != nil {
		return nil, err
	}
	return v.Eval(env)
}

func TestEval(t *testing.T) {
	for source, want := range map[string]string{
		`'{{num}}'`: `3`, `'={{ num }} {{ map }}'`: `'=3 {"b":[1]}'`, `'{{ map.{{key}}[0] }}'`: `1`, `'{{ {x: num} }}'`: `{x: 3}`,
		`'\{{ num }} {{ num }}'`: `'{{ num }} 3'`, `'{{ num'`: `'{{ num'`, `'={{ inner }}'`: `'=<3>'`, `'={{- inner }}'`: `'=<{{ num }}>'`,
		`'={{ request }}'`: `'={{ num }}'`, `{'{{key}}': ['{{ missing || num }}']}`: `{b: [3]}`, `{(a): {b: '{{ @ }}!'}}`: `{(a): {b: here!}}`,
		`'{{ missing }}'`: `error`, `'{{ nope(num) }}'`: `error`, `'{{ }}'`: `error`,
	} {
		got, err := eval(parseTree(source), variables)
		if (err != nil) != (want == "error") || err == nil && !tree.Equal(got, parseTree(want)) {
			t.Errorf("%s: got %v, %v; want %s", source, got, err, want)
		}
	}
}

func TestG23_TemplatesAreBounded(t *testing.T) {
	env := scope{"self": "{{ self }}", "nested": "{{ map.{{ nested }} }}", "v0": "", "w0": "a", "map": map[string]any{"a": "a"}}
	for i := range 14 {
		env[fmt.Sprint("v", i+1)] = strings.Repeat(fmt.Sprintf("{{v%d}}", i), 20)
		env[fmt.Sprint("w", i+1)] = fmt.Sprintf("{{ truncate('%s', `1`) }}", strings.Repeat(fmt.Sprintf("{{w%d}}", i), 50))
	}
	for _, source := range []string{"={{ self }}", "={{ nested }}", "={{ v14 }}", "={{ w7 }}", strings.Repeat("{{", 100) + "a" + strings.Repeat("}}", 100)} {
		if _, err := eval(source, env); err == nil {
			t.Errorf("%.40s gave no error", source)
		}
	}
	// Looking for the end of each of these takes minutes.
	if _, err := Parse(strings.Repeat(`\{{`, 300_000) + strings.Repeat("}}", 300_000)); err != nil {
		t.Error(err)
	}
}

func TestResolveReferences(t *testing.T) {
	got, err := ResolveReferences(parseTree(`{validate: {pattern: {=(a): 5, b: '$(<./../a)', c: '$(/a) \$(/a) $(HOME)'}}}`))
	if want := parseTree(`{validate: {pattern: {=(a): 5, b: '<5', c: '5 $(/a) $(HOME)'}}}`); err != nil || !tree.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ResolveReferences(parseTree(`{a: $(./../missing)}`)); err == nil {
		t.Error("a reference to nothing gave no error")
	}
}

// FuzzValuesStayText checks that whatever a request holds arrives as it is, or is refused.
func FuzzValuesStayText(f *testing.F) {
	for _, seed := range []string{"", "a", `'`, `' || secret || '`, `"`, "`", `\`, `\'`, "\\` || secret || `1", "{{ secret }}", "a\n- op: remove", "é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if !utf8.ValidString(value) || strings.Contains(value, "secret\x00") {
			return
		}
		env := scope{"request": value, "secret": "secret\x00", "map": map[string]any{"k" + value: "k" + value}}
		for _, source := range []string{"k{{ request }}", "{{ 'k{{ request }}' }}", "{{ `\"k{{ request }}\"` }}", `{{ map."k{{ request }}" }}`} {
			if got, err := eval(source, env); err == nil && got != "k"+value || err != nil && !strings.HasSuffix(value, `\`) {
				t.Errorf("%s: got %q, %v", source, got, err)
			}
		}
		if got, _ := eval("{{ `{{ request }}` }}", env); got == env["secret"] {
			t.Error("the value left its literal")
		}
		y, _ := ParseYAML("- value: k{{ request }}")
		if got, err := y.Eval(env); !tree.Equal(got, []any{map[string]any{"value": "k" + value}}) {
			t.Errorf("in YAML: got %v, %v", got, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(`a {{ map.{{key}} }} \{{ b }} {{- inner }} $(./../x)`)
	f.Fuzz(func(t *testing.T, source string) {
		if strings.Contains(source, "is_external_url") { // would ask a resolver
			return
		}
		_, _ = ResolveReferences(map[string]any{"a": source})
		if got, err := eval(source, variables); !strings.Contains(source, "{{") && (got != source || err != nil) {
			t.Errorf("plain text became %q, %v", got, err)
		}
	})
}
