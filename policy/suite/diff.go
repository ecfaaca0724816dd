package suite

import (
	"strings"

	textdiff "github.com/rogpeppe/go-internal/diff"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/offline"
)

// diff returns "" if the expectation holds an object like the one made, or else how the nearest differs.
func (c *checker) diff(made policy.Object) string {
	actual, nearest := tidyObject(c.cluster.Place(made)), c.objects[0]
	for _, d := range c.objects {
		expected := c.cluster.Place(d.Object)
		if tree.Equal(tidyObject(expected), actual) {
			return ""
		} else if offline.Describe(expected) == offline.Describe(actual) {
			nearest = d
		}
	}
	// Both are trees, which always encode.
	from, _ := nearest.Marshal(tidyObject(c.cluster.Place(nearest.Object)))
	to, _ := c.cluster.Source(made).Marshal(actual)
	_, unified, _ := strings.Cut(string(textdiff.Diff("expected: "+nearest.File, from, "actual", to)), "\n")
	return unified
}

// tidyObject drops what does not count as a difference: empty fields, and the labels that track a generated object.
func tidyObject(object policy.Object) policy.Object {
	labels := map[string]any{}
	for key, value := range tree.Map(object, "metadata", "labels") {
		if !strings.HasPrefix(key, "generate.kyverno.io/") && (key != "app.kubernetes.io/managed-by" || value != "kyverno") {
			labels[key] = value
		}
	}
	return tree.Map(tidy(tree.With(object, []string{"metadata", "labels"}, labels)))
}

func tidy(value any) any {
	switch v := value.(type) {
	case map[string]any:
		fields := map[string]any{}
		for key, field := range v {
			if field = tidy(field); field != nil {
				fields[key] = field
			}
		}
		if value = fields; len(fields) == 0 {
			return nil
		}
	case []any:
		var items []any
		for _, item := range v {
			if item = tidy(item); item != nil {
				items = append(items, item)
			}
		}
		if value = items; len(items) == 0 {
			return nil
		}
	}
	return value
}
