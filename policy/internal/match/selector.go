package match

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Selector is a label selector whose matchLabels may hold wildcards.
type Selector struct {
	// Exact is the selector without the labels that hold wildcards.
	Exact    *metav1.LabelSelector
	compiled labels.Selector
	wild     map[string]string
}

// CompileSelector returns nil, which selects everything, for a nil selector.
func CompileSelector(written *metav1.LabelSelector) (_ *Selector, err error) {
	if written == nil {
		return nil, nil
	}
	s := &Selector{Exact: written.DeepCopy(), wild: map[string]string{}}
	for key, value := range written.MatchLabels {
		if glob.Has(glob.Unquote(key + value)) {
			s.wild[key] = value
			delete(s.Exact.MatchLabels, key)
		}
	}
	s.compiled, err = metav1.LabelSelectorAsSelector(s.Exact)
	return s, err
}

// Server returns the part of the selector that an API server can apply.
func (s *Selector) Server() labels.Selector {
	if s == nil {
		return labels.Everything()
	}
	return s.compiled
}

// Matches tests the labels of an object.
func (s *Selector) Matches(set map[string]any) bool {
	return s == nil || s.compiled.Matches(treeLabels(set)) && hasAll(nil, s.wild, set)
}

// hasAll reports whether each wanted pair of wildcards fits some pair of the set.
func hasAll(work *meter.Meter, wanted map[string]string, set map[string]any) bool {
next:
	for wantedKey, wantedValue := range wanted {
		for key := range set {
			if glob.Metered(work, wantedKey, key) && glob.Metered(work, wantedValue, treeLabels(set).Get(key)) {
				continue next
			}
		}
		return false
	}
	return true
}

type treeLabels map[string]any

func (l treeLabels) Has(key string) bool {
	_, found := l[key]
	return found
}

func (l treeLabels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

func (l treeLabels) Lookup(key string) (string, bool) {
	value, found := l[key]
	if value == nil {
		return "", found
	}
	return tree.Text(value), true
}

// intersects reports whether one of the names fits one of the patterns.
func intersects(patterns, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return glob.MatchAny(patterns, name) })
}
