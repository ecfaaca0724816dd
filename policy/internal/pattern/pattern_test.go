package pattern

import (
	"math/rand/v2"
	"testing"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/internal/treetest"
)

func verdict(pattern, value any) string {
	p, err := Compile(pattern)
	if err != nil {
		return "invalid"
	}
	switch m := Match(nil, p, value); {
	case m == nil:
		return "pass"
	case m.Skipped:
		return "skip"
	default:
		return m.Path()
	}
}

func TestMatch(t *testing.T) {
	for _, c := range [][3]string{
		{"{a: '?*'}", "{a: x, b: 1}", "pass"}, {"{a: '?*'}", "{a: ''}", "/a/"}, {"{a: '*'}", "{}", "/a/"},
		{"{a: '!x & !z'}", "{a: z}", "/a/"}, {"{a: 'x | z*'}", "{a: zz}", "pass"}, {"{a: 'false'}", "{a: false}", "pass"},
		{"{a: '<=1Gi'}", "{a: 1024Mi}", "pass"}, {"{a: '>1h'}", "{a: 30s}", "/a/"}, {"{a: '>1'}", "{a: word}", "/a/"},
		{"{a: 1-10}", "{a: 10}", "pass"}, {"{a: 1!-10}", "{a: 10}", "/a/"}, {"{a: 1!-10}", "{a: 11}", "pass"},
		{"{a: [{b: 1}]}", "{a: [{b: 1}, {b: 2}]}", "/a/1/b/"}, {"{a: {b: 1}}", "{a: [1]}", "/a/"},
		{"{=(a): 1}", "{}", "pass"}, {"{=(a): 1}", "{a: 2}", "/a/"}, {"{X(a): 'null'}", "{a: 1}", "/a/"}, {"{X(a): 'null'}", "{}", "pass"},
		{"{(a): 1, b: 1}", "{a: 2}", "skip"}, {"{(a): 1, b: 1}", "{a: 1, b: 2}", "/b/"},
		{"{l: [{(a): 1, b: 1}]}", "{l: [{a: 2}, {a: 1, b: 1}]}", "pass"}, {"{l: [{(a): 1, b: 1}]}", "{l: [{a: 2}, {a: 1}]}", "/l/1/b/"},
		{"{^(l): [{a: 1}]}", "{l: [{a: 2}, {a: 1}]}", "pass"}, {"{^(l): [{a: 1}]}", "{l: [{a: 2}]}", "/l/"},
		{"{l: [{<(a): 1}], b: 1}", "{l: [{a: 2}]}", "skip"}, {"{l: [{<(a): 1}], b: 1}", "{l: [{a: 1}]}", "/b/"},
		{"{labels: {'a/*': x}}", "{labels: {a/b: x}}", "pass"}, {"{labels: {'a/*': x}}", "{labels: {a/b: x, a/c: z}}", "/labels/a/c/"},
		{"{+(a): 1}", "{}", "invalid"}, {"{^(a): 1}", "{}", "invalid"},
	} {
		if got := verdict(treetest.Parse[any](c[0]), treetest.Parse[any](c[1])); got != c[2] {
			t.Errorf("%s on %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestVerdictsAreStableAndWriteNothing(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	for range 10_000 {
		value := treetest.Object(random, 3)
		pattern := tree.MapStrings(treetest.Object(random, 3), func(path []string, s string) string {
			if s != path[len(path)-1] {
				return treetest.Pick(random, s, "*", "!"+s, ">1")
			}
			return treetest.Pick(random, s, s, "("+s+")", "=("+s+")", "<("+s+")", "X("+s+")")
		})
		before, first := tree.Text([]any{pattern, value}), verdict(pattern, value)
		if p, err := Compile(pattern); err == nil {
			m := Survey(nil, p, value)
			if (m == nil) != (first == "pass") || m != nil && !m.Skipped && (m.Path() != first || len(m.Places) == 0) {
				t.Fatalf("%s: a survey gives %+v, and not %s", before, m, first)
			}
		}
		if seen[first] = true; verdict(pattern, value) != first || tree.Text([]any{pattern, value}) != before {
			t.Fatalf("%s: the verdict or a tree changed", before)
		}
	}
	if !seen["pass"] || !seen["skip"] || !seen["/a/"] {
		t.Errorf("the cases gave only %v", seen)
	}
}

func FuzzScalar(f *testing.F) {
	f.Add(">=1Gi & <2Gi | 1!-5", "3")
	f.Add("!", "")
	f.Add("0&\xb1", "")
	f.Fuzz(func(t *testing.T, pattern, value string) {
		if verdict(pattern, glob.Unquote(pattern)) != "pass" || verdict(glob.Disarm(pattern), glob.Disarm(pattern)) != "pass" {
			t.Error("a pattern does not match its own text")
		}
		if verdict(pattern, value) == "pass" && verdict(pattern+"|other", value) != "pass" && glob.Unquote(pattern) != value {
			t.Error("one more alternative took a match away")
		}
	})
}
