package pattern

import (
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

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

// HasAnchor reports whether a key anywhere in node has one of the anchors.
func HasAnchor(node any, wanted ...Anchor) bool {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if anchor, _ := SplitKey(key); slices.Contains(wanted, anchor) || HasAnchor(value, wanted...) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(node, func(item any) bool { return HasAnchor(item, wanted...) })
	}
	return false
}

// HasUnreadItems reports whether a list in a pattern has more than its first item, which is the only one that counts outside ^().
func HasUnreadItems(node any) bool {
	for key, value := range tree.Map(node) {
		if anchor, _ := SplitKey(key); anchor != Existence && HasUnreadItems(value) {
			return true
		}
	}
	items := tree.List(node)
	return len(items) > 1 || len(items) == 1 && HasUnreadItems(items[0])
}
