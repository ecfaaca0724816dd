package glob

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func agreeWithRegexp(t *testing.T, pattern, s string) {
	source := strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
	if want := regexp.MustCompile(`(?s)^` + source + `$`).MatchString(s); Match(pattern, s) != want {
		t.Fatalf("Match(%q, %q) is not %v", pattern, s, want)
	}
}

func TestMatchAgreesWithRegexp(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune("aabé*?")
	word := func() (s string) {
		for range random.IntN(6) {
			s += string(letters[random.IntN(len(letters))])
		}
		return s
	}
	for range 20_000 {
		agreeWithRegexp(t, word(), word())
	}
}

func FuzzMatch(f *testing.F) {
	f.Add(`*.example.com/?\*`, "a.example.com/é\\\n")
	f.Fuzz(func(t *testing.T, pattern, s string) {
		if Match(pattern, s); utf8.ValidString(pattern) && Disarm(pattern) == pattern && utf8.ValidString(s) {
			agreeWithRegexp(t, pattern, s)
		}
	})
}

func FuzzQuote(f *testing.F) {
	f.Add("a*\xb1?é", "a*\xb1?é")
	f.Add("*", "a")
	f.Add("\uFDD0", "*")
	f.Fuzz(func(t *testing.T, s, other string) {
		if !strings.ContainsFunc(s, func(r rune) bool { return MarkOf(r) != r }) && Disarm(s) != s {
			t.Error("ordinary text changed")
		}
		s = Disarm(s)
		quoted := Quote(s, func(rune) bool { return true })
		if Unquote(quoted) != s || !Match(quoted, s) || Match(quoted, other) && Unquote(other) != s {
			t.Errorf("%q does not stand for itself alone", quoted)
		}
	})
}

// A matcher that backtracks into every star does not finish this.
func TestG23_WildcardsAreNotExponential(t *testing.T) {
	if Match(strings.Repeat("a*", 200)+"b", strings.Repeat("a", 10_000)) {
		t.Error("matched")
	}
}
