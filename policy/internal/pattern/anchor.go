package pattern

import "strings"

// Anchor is the mark around a key that changes what the key demands.
type Anchor int

// The anchors.
const (
	Plain       Anchor = iota
	Conditional        // (key): its peers apply only if it matches
	Global             // <(key): the whole rule applies only if it matches
	Equality           // =(key): must match if present
	Existence          // ^(key): one item of the list must match
	Negation           // X(key): must be absent
	AddIfAbsent        // +(key): in a patch, set only if absent
)

var anchors = map[string]Anchor{"": Conditional, "<": Global, "=": Equality, "^": Existence, "X": Negation, "+": AddIfAbsent}

// SplitKey separates a key from its anchor.
func SplitKey(key string) (Anchor, string) {
	mark, rest, _ := strings.Cut(strings.TrimSpace(key), "(")
	name, closed := strings.CutSuffix(rest, ")")
	if anchor, known := anchors[mark]; known && closed && name != "" {
		return anchor, name
	}
	return Plain, key
}
