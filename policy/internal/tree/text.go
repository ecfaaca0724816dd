package tree

import (
	"encoding/json"
	"strconv"
	"strings"
)

// Text returns a string as it is and any other value as JSON.
func Text(node any) string {
	switch v := node.(type) {
	case string:
		return v
	case bool:
		return strconv.FormatBool(v)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	encoded, _ := json.Marshal(node) // a tree always encodes
	return string(encoded)
}

// maxDepth is what JSON decoders accept, the API server's among them.
const maxDepth = 10_000

// Fits reports whether node, written out, takes at most about limit bytes and can be read back.
func Fits(node any, limit int) bool { return Size(node, limit) <= limit }

// Size returns about how many bytes node takes written out, or more than limit if it is larger or nested too deep.
// It stops early, because a tree that shares its parts can be exponentially larger than its memory.
func Size(node any, limit int) int { return limit - spend(node, limit, 0) }

func spend(node any, left, depth int) int {
	if depth > maxDepth {
		return -1
	}
	left -= 2
	switch v := node.(type) {
	case string:
		left -= len(v)
	case []any:
		for _, item := range v {
			if left = spend(item, left, depth+1); left < 0 {
				break
			}
		}
	case map[string]any:
		for key, value := range v {
			if left = spend(value, left-len(key), depth+1); left < 0 {
				break
			}
		}
	}
	return left
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Pointer writes a path as an RFC 6901 JSON pointer.
func Pointer(path ...string) string {
	var b strings.Builder
	for _, step := range path {
		b.WriteByte('/')
		b.WriteString(pointerEscaper.Replace(step))
	}
	return b.String()
}

// Brief is Text cut to a length that fits in a message.
func Brief(node any) string {
	const limit = 200
	if _, isString := node.(string); !isString && !Fits(node, 100*limit) {
		return "a large value"
	}
	return Clip(Text(node), limit)
}

// Clip cuts s to limit bytes, and marks the cut.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "..."
}
