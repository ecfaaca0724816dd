// Package glob matches the policy language's wildcards: * for any run of
// characters and ? for exactly one. Start with [Match].
package glob

import (
	"strings"
	"unicode/utf8"

	"github.com/attestgate/attestgate/policy/internal/meter"
)

// Match reports whether s matches pattern. One of the two must be short, as a name is.
func Match(pattern, s string) bool { return Metered(nil, pattern, s) }

// Metered is Match for any lengths. It backtracks only to the latest star, so it spends at most len(pattern)*len(s).
func Metered(m *meter.Meter, pattern, s string) bool {
	p, i, afterStar, resume := 0, 0, -1, 0
	for i < len(s) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			if p++; p == len(pattern) {
				m.Spend(p)
				return true
			}
			afterStar, resume = p, i
		case p < len(pattern) && pattern[p] == '?':
			_, width := utf8.DecodeRuneInString(s[i:])
			p, i = p+1, i+width
		case p < len(pattern) && pattern[p] == s[i]:
			p, i = p+1, i+1
		case p < len(pattern) && pattern[p] == firstByte && startsQuoted(pattern[p:], s[i]):
			p, i = p+len(string(firstQuoted)), i+1
		case afterStar >= 0:
			m.Spend(1 + p - afterStar)
			_, width := utf8.DecodeRuneInString(s[resume:])
			resume += width
			p, i = afterStar, resume
		default:
			m.Spend(p)
			return false
		}
	}
	rest := strings.TrimLeft(pattern[p:], "*")
	m.Spend(len(pattern) - len(rest))
	return rest == ""
}

// MatchAny reports whether s matches one of the patterns.
func MatchAny(patterns []string, s string) bool {
	for _, pattern := range patterns {
		if Match(pattern, s) {
			return true
		}
	}
	return false
}

// Wildcards are the marks that have a meaning here.
const Wildcards = "*?"

// Has reports whether s holds a wildcard.
func Has(s string) bool { return strings.ContainsAny(s, Wildcards) }
