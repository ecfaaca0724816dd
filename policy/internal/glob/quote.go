package glob

import (
	"strings"
	"unicode/utf8"
)

// Marks are the characters that can be quoted. Each then becomes one of the code points that Unicode keeps
// for a program's own use. A backslash would not do: the policy language has none, so policies write it as text.
const Marks = `*?|&!<>=-()[]{}^$.+\"`

const (
	firstQuoted = '\uFDD0'
	firstByte   = 0xEF
)

// Quote makes the marks for which quoted is true stand for themselves.
func Quote(s string, quoted func(mark rune) bool) string {
	return mapRunes(func(r rune) rune {
		if i := strings.IndexRune(Marks, r); i >= 0 && quoted(r) {
			return firstQuoted + rune(i)
		}
		return r
	}, s)
}

// Unquote undoes [Quote].
func Unquote(s string) string { return mapRunes(MarkOf, s) }

// MarkOf returns the mark that r is the quoted form of, or else r.
func MarkOf(r rune) rune {
	if r >= firstQuoted && r < firstQuoted+rune(len(Marks)) {
		return rune(Marks[r-firstQuoted])
	}
	return r
}

// Disarm replaces what would pass for a quoted mark in text that has not been quoted yet.
func Disarm(s string) string {
	return mapRunes(func(r rune) rune {
		if MarkOf(r) != r {
			return utf8.RuneError
		}
		return r
	}, s)
}

// mapRunes is strings.Map that keeps bytes which are no UTF-8, as decoded base64 has.
func mapRunes(f func(rune) rune, s string) string {
	var mapped []byte
	done := 0
	for i, r := range s {
		if to := f(r); to != r {
			mapped, done = utf8.AppendRune(append(mapped, s[done:i]...), to), i+utf8.RuneLen(r)
		}
	}
	if done == 0 {
		return s
	}
	return string(mapped) + s[done:]
}

func startsQuoted(pattern string, mark byte) bool {
	r, _ := utf8.DecodeRuneInString(pattern)
	return MarkOf(r) != r && MarkOf(r) == rune(mark)
}
