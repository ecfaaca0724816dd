package webhook

import (
	"encoding/hex"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/labels"
)

// Phase is one of the two calls that the API server makes about a request.
type Phase string

// The phases, in order.
const (
	Mutate   Phase = "mutate"
	Validate Phase = "validate"
)

// UnknownSelector stands for a webhook that is wider than its policies'
// selectors. Requests that come through it have their namespace read live.
const UnknownSelector = "?"

// stampMark ends a path's selector. A replica that knows no stamps takes both for a selector that it cannot read.
const stampMark = "/at/"

// Path returns where a webhook with the given namespace selector calls a phase. The selector
// and the stamp of the leader's policies travel in the path, so that every replica can tell when
// its copy of a namespace or of the policies is older. Path segments must be DNS names, hence hex.
func Path(phase Phase, selector, stamp string) string {
	path := "/" + string(phase)
	for chunk := range slices.Chunk([]byte(selector), 100) {
		path += "/" + hex.EncodeToString(chunk)
	}
	if stamp != "" {
		path += stampMark + stamp
	}
	return path
}

// maxCachedBytes keeps made-up paths from filling the memory.
const maxCachedBytes = 4 << 10

var parsedSelectors, _ = lru.New[string, labels.Selector](256)

// parsePath undoes Path. No namespace satisfies a selector that it cannot read.
func parsePath(path string) (phase Phase, selector labels.Selector, stamp string) {
	path, stamp, _ = strings.Cut(path, stampMark)
	name, encoded, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if selector, ok := parsedSelectors.Get(encoded); ok {
		return Phase(name), selector, stamp
	}
	text, err := hex.DecodeString(strings.ReplaceAll(encoded, "/", ""))
	if err == nil {
		selector, err = labels.Parse(string(text))
	}
	if err != nil {
		selector = labels.Nothing()
	}
	if len(encoded) <= maxCachedBytes {
		parsedSelectors.Add(strings.Clone(encoded), selector)
	}
	return Phase(name), selector, stamp
}
