package glob

import (
	"strings"
	"unicode/utf8"
)

// A quoted mark is one of the code points that Unicode keeps for a program's own use.
// A backslash would not do, since the policy language has none and policies write it as text.
const (
	// Wildcards and Operators are the marks that can be quoted.
	Wildcards, Operators = "*?", "|&!<>=-($"

	marks       = Wildcards + Operators
	firstQuoted = '\uFDD0'
	firstByte   = 0xEF
)

// Quote makes the marks for which quoted is true stand for themselves.
func Quote(s string, quoted func(mark rune) bool) string {
	return strings.Map(func(r rune) rune {
		if i := strings.IndexRune(marks, r); i >= 0 && quoted(r) {
			return firstQuoted + rune(i)
		} else if markOf(r) != r {
			return '\uFFFD'
		}
		return r
	}, s)
}

// Unquote undoes [Quote].
func Unquote(s string) string { return strings.Map(markOf, s) }

func startsQuoted(pattern string, mark byte) bool {
	r, _ := utf8.DecodeRuneInString(pattern)
	return markOf(r) != r && markOf(r) == rune(mark)
}

func markOf(r rune) rune {
	if r >= firstQuoted && r < firstQuoted+rune(len(marks)) {
		return rune(marks[r-firstQuoted])
	}
	return r
}
