package expr

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// scope is an Env, and a Lazy, whose fields fail when they hold an error.
type scope map[string]any

func (s scope) Lookup(name string) (any, bool, error) {
	v, found := s[name]
	err, _ := v.(error)
	return v, found, err
}
func (s scope) Field(name string) (any, bool, error) { return s.Lookup(name) }
func (s scope) Whole() (any, error)                  { return map[string]any{"whole": true}, nil }
func (scope) Meter() *meter.Meter                    { return &meter.Meter{Context: context.Background()} }
func (scope) Now() time.Time                         { return time.Date(2030, 1, 2, 3, 4, 5, 0, time.FixedZone("", 3600)) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parse(s string) any { return must(tree.Decode([]byte(s))) }

func TestFunctions(t *testing.T) {
	for line := range strings.Lines(string(must(os.ReadFile("testdata/functions.tsv")))) {
		source, want, ok := strings.Cut(strings.TrimSpace(line), "\t")
		if !ok {
			continue
		}
		got, err := must(Compile(source)).Eval(scope{})
		if (want == "error") != (err != nil) || err == nil && !reflect.DeepEqual(got, parse(want)) {
			t.Errorf("%s = %#v, %v; want %s", source, got, err, want)
		}
		if err != nil && strings.Contains(err.Error(), "expression failed") {
			t.Errorf("%s panicked: %v", source, err)
		}
	}
}

func TestX509Decode(t *testing.T) {
	key, subject := must(rsa.GenerateKey(rand.Reader, 1024)), pkix.Name{CommonName: "gate"}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: subject}
	for kind, der := range map[string][]byte{
		"CERTIFICATE":         must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)),
		"CERTIFICATE REQUEST": must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)),
	} {
		env := scope{"pem": string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))}
		got, err := must(Compile("x509_decode(pem).[Subject.CommonName, PublicKey.N, PublicKey.E]")).Eval(env)
		if !reflect.DeepEqual(got, []any{"gate", key.N.String(), 65537.0}) {
			t.Errorf("%s: got %v, %v", kind, got, err)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	for source, want := range map[string]string{
		"nope(a)": "unknown function: nope", "a[?length(a, b)]": "length takes 1, not 2", "merge()": "merge takes 1",
		"a.": "SyntaxError", "[1": "SyntaxError", "": "SyntaxError", "&a": "expression reference", "map(a, b)": "expression reference",
		strings.Repeat("!", 2000) + "a": "nested", strings.Repeat("a.", 100_000) + "a": "nested",
		strings.Repeat("(", maxSource-1): "nested", strings.Repeat("a", maxSource+1): "longer",
	} {
		if _, err := Compile(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %.200v, want %s", source, err, want)
		}
	}
}

func TestOnlyWhatIsNeededIsRead(t *testing.T) {
	unread := errors.New("must not be read")
	env := scope{"a": "set", "b": unread, "@": "here", "request": scope{"object": parse(`{"x":1}`), "oldObject": unread}}
	for source, want := range map[string]string{
		"a || b": `"set"`, "missing && b": `null`, "request.object.x": `1`, "request | object | x": `1`, "@": `"here"`,
		"request.[object.x, missing]": `[1,null]`, "request": `{"whole":true}`, "keys(request)": `["whole"]`,
		"[request][0]": `{"whole":true}`, "request | @": `{"whole":true}`, "length(@)": `4`,
	} {
		if got, err := must(Compile(source)).Eval(env); err != nil || !reflect.DeepEqual(got, parse(want)) {
			t.Errorf("%s = %v, %v; want %s", source, got, err, want)
		}
	}
}

func TestG20_LookupErrorIsNeverSwallowed(t *testing.T) {
	_, notFound := must(Compile("missing")).Eval(scope{})
	if !IsNotFound(notFound) || !IsNotFound(fmt.Errorf("wrapped: %w", notFound)) || IsNotFound(nil) {
		t.Fatalf("IsNotFound is wrong about %v", notFound)
	}
	for _, cause := range []error{errors.New("outage"), notFound} {
		for _, form := range []string{"X", "X || 'a'", "X[]", "X[?a]", "X.*", "X[*]", "!(X)", "X == `1`", "[X]", "{a: X}", "not_null(X, 'a')", "X | a", "(to_array(X))[]"} {
			for _, name := range []string{"broken", "lazy.broken"} {
				source := strings.ReplaceAll(form, "X", name)
				_, err := must(Compile(source)).Eval(scope{"broken": cause, "lazy": scope{"broken": cause}})
				if !errors.Is(err, cause) || IsNotFound(err) {
					t.Errorf("%s: got %v", source, err)
				}
			}
		}
	}
}

func TestG23_ExpressionsAreBounded(t *testing.T) {
	env := scope{"s": strings.Repeat("a", 100_000), "list": parse("[" + strings.Repeat("1,", 9999) + "1]")}
	for _, source := range []string{
		"s" + strings.Repeat(" | [@, @]", 60), "s" + strings.Repeat(" | {a: @, b: @}", 60),
		"list" + strings.Repeat(" | [@, @][]", 60), "s" + strings.Repeat(" | join('', [@, @])", 60),
		"s" + strings.Repeat(" | merge({a: @}, {b: @})", 60), "s" + strings.Repeat(" | base64_encode(@)", 200),
		"(s" + strings.Repeat(" | [@, @]", 60) + ")[] || 'swallowed'",
		"replace_all(s, 'a', s)", "regex_replace_all('a', s, s)", "regex_replace_all_literal('', s, s)",
		"regex_replace_all('.+', s, replace_all(s, 'a', '$0'))", "join(s, split(s, ''))", "items(list, s, 'v')",
		"regex_match(s, s)", "regex_match('a{1000}a{1000}a{1000}b', s)", "pattern_match(s, s)", "random('((((((a+)+)+)+)+)+)+')",
		"parse_yaml(join('', ['[&x ', s, replace_all(s, 'a', ',*x'), ']']))",
		"map(&'" + strings.Repeat("a", 100_000) + "', list)", "list[].['" + strings.Repeat("a", 100_000) + "']",
		"'1e99'" + strings.Repeat(" | multiply(@, `1e300`)", 5), "add('1e999999999', '1')", "multiply(`1e308`, `10`)",
		"divide(`1`, `0`)", "modulo('1Gi', '0')", "divide('1h', `0`)", "add(list, s)", "multiply('2000000h', `9`)",
	} {
		if _, err := must(Compile(source)).Eval(env); err == nil || len(err.Error()) > 200 {
			t.Errorf("%.60s: got %.200v", source, err)
		}
	}
}

func TestG23_DoublingAcrossVariablesIsBounded(t *testing.T) {
	env, double := scope{"a": "x", "b": "x"}, must(Compile("[a, b]"))
	for range 40 {
		v, err := double.Eval(env)
		if errors.Is(err, errBudget) {
			return
		}
		env["a"], env["b"] = v, v
	}
	t.Fatal("built a tree of 2^40 leaves")
}

func TestPaths(t *testing.T) {
	for source, want := range map[string]string{
		"request.userInfo.username || element": "[[request userInfo username] [element]]",
		"a.[b, c.d][].e":                       "[[a b] [a c d]]", "a[?b == c].d": "[[a]]", "sort_by(a.b, &c)[0].d": "[[a b]]",
		"a | b.c": "[[a b c]]", "a[0].b": "[[a]]", "a | 'x'": "[[a]]", "length(@)": "[[@]]", "'x'": "[]", "{x: a, y: a}": "[[a]]",
	} {
		if got := fmt.Sprint(must(Compile(source)).Paths()); got != want {
			t.Errorf("%s reads %s, want %s", source, got, want)
		}
	}
}

var podScope = scope{
	"element": parse(`{"securityContext":{"capabilities":{"drop":["ALL"]}}}`),
	"request": scope{"operation": "CREATE", "object": parse(`{"spec":{"initContainers":[{"name":"i"}],
		"containers":[{"name":"a","securityContext":{"capabilities":{"add":["CHOWN"]}}},{"name":"b"}]}}`)},
}

func TestPlainPathsDoNotAllocate(t *testing.T) {
	for _, source := range []string{"request.object.spec.containers", "request.object.missing"} {
		e := must(Compile(source))
		if n := testing.AllocsPerRun(10, func() { _, err := e.Eval(podScope); IsNotFound(err) }); n > 0 {
			t.Errorf("%s allocates %v times", source, n)
		}
	}
}

func BenchmarkEval(b *testing.B) {
	for _, c := range [][2]string{
		{"path", "request.object.spec.containers"},
		{"or", "request.operation || 'BACKGROUND'"},
		{"flatten", "element.securityContext.capabilities.drop[] || `[]`"},
		{"select", "request.object.spec.[ephemeralContainers, initContainers, containers][].securityContext.capabilities.add[]"},
		{"filter", "length(request.object.spec.containers[?name == 'b'])"},
	} {
		e := must(Compile(c[1]))
		b.Run(c[0], func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(e.Eval(podScope))
			}
		})
	}
}
