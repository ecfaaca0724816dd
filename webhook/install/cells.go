package install

import (
	"maps"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxCells bounds the webhooks for one kind. Seven unrelated selectors fit.
const maxCells = 128

type requirement = metav1.LabelSelectorRequirement

// service is what some policies ask of a webhook. The zero value asks for none.
type service struct {
	timeout    int32
	fail       bool
	conditions []admissionregistrationv1.MatchCondition
	// live marks a webhook that does not tell its policies' label selectors apart, so that namespaces are read live.
	live bool
}

// with returns the least service that satisfies both.
func (s service) with(other service) service {
	switch {
	case s.timeout == 0:
		return other
	case !slices.Equal(s.conditions, other.conditions):
		s.conditions = nil // the engine still applies each policy's own
	}
	s.timeout, s.fail, s.live = max(s.timeout, other.timeout), s.fail || other.fail, s.live || other.live
	return s
}

func (s service) covers(other service) bool {
	both := s.with(other)
	return both.timeout == s.timeout && both.fail == s.fail && both.live == s.live && len(both.conditions) == len(s.conditions)
}

// cell is a service in the namespaces that meet all of some requirements.
type cell struct {
	service
	requirements []requirement
}

// partition divides the namespaces that meet within into cells that do not
// overlap, so that a request is sent once. Each cell lies wholly inside or outside
// each label selector, so the webhook that a request came through says which of them hold.
func partition(within []requirement, needs []cell) []cell {
	cells := []cell{{requirements: within}}
	for _, need := range needs {
		var next []cell
		for _, c := range cells {
			next = append(next, c.split(need)...)
		}
		if cells = next; len(cells) > maxCells {
			all := cell{requirements: within}
			for _, need := range needs {
				all.service = all.with(need.service)
			}
			all.live = true
			all.conditions = nil // one that gives an error would refuse requests that its policy does not select
			return []cell{all}
		}
	}
	return slices.DeleteFunc(cells, func(c cell) bool { return c.timeout == 0 })
}

// split returns the parts of c outside need, and the part inside with need's service added.
func (c cell) split(need cell) (parts []cell) {
	// A namespace's name never changes, so nothing is learned from a split by name.
	if !slices.ContainsFunc(need.requirements, isLabel) && c.covers(need.service) || !satisfiable(c.and(need.requirements...).requirements) {
		return []cell{c}
	}
	for _, r := range need.requirements {
		if outside := c.and(negate(r)); satisfiable(outside.requirements) {
			parts, c = append(parts, outside), c.and(r)
		}
	}
	c.service = c.with(need.service)
	return append(parts, c)
}

func (c cell) and(requirements ...requirement) cell {
	c.requirements = slices.Concat(c.requirements, requirements)
	return c
}

func isLabel(r requirement) bool { return r.Key != corev1.LabelMetadataName }

func negate(r requirement) requirement {
	r.Operator = map[metav1.LabelSelectorOperator]metav1.LabelSelectorOperator{
		metav1.LabelSelectorOpIn: metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpNotIn: metav1.LabelSelectorOpIn,
		metav1.LabelSelectorOpExists: metav1.LabelSelectorOpDoesNotExist, metav1.LabelSelectorOpDoesNotExist: metav1.LabelSelectorOpExists,
	}[r.Operator]
	return r
}

// satisfiable reports whether some labels meet all the requirements. A label's
// choices are to be absent, to have a value that In names, or to have any other.
func satisfiable(requirements []requirement) bool {
	const absent, other = "\x00absent", "\x00other"
	byKey := map[string][]requirement{}
	for _, r := range requirements {
		byKey[r.Key] = append(byKey[r.Key], r)
	}
	for _, same := range byKey {
		choices := []string{absent, other}
		if i := slices.IndexFunc(same, func(r requirement) bool { return r.Operator == metav1.LabelSelectorOpIn }); i >= 0 {
			choices = same[i].Values
		}
		if !slices.ContainsFunc(choices, func(value string) bool {
			return !slices.ContainsFunc(same, func(r requirement) bool {
				if r.Operator == metav1.LabelSelectorOpIn || r.Operator == metav1.LabelSelectorOpNotIn {
					return slices.Contains(r.Values, value) != (r.Operator == metav1.LabelSelectorOpIn)
				}
				return (value == absent) == (r.Operator == metav1.LabelSelectorOpExists)
			})
		}) {
			return false
		}
	}
	return true
}

// requirementsOf writes a selector as requirements alone.
func requirementsOf(selector *metav1.LabelSelector) (requirements []requirement) {
	if selector == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		requirements = append(requirements, requirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{selector.MatchLabels[key]}})
	}
	return append(requirements, selector.MatchExpressions...)
}
