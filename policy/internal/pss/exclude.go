package pss

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/pod-security-admission/policy"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify/registry"
)

// Validate checks an exclusion of a rule or of a PolicyException.
func Validate(e api.PodSecurityExclusion) error {
	c, known := controls[e.ControlName]
	switch {
	case !known:
		return fmt.Errorf("controlName %q is not one of %q", e.ControlName, slices.Sorted(maps.Keys(controls)))
	case c.pod == nil && len(e.Images) == 0:
		return fmt.Errorf("images must be specified for %q, a control of containers", e.ControlName)
	case c.container == nil && len(e.Images) > 0:
		return fmt.Errorf("images must not be specified for %q, a control of the Pod", e.ControlName)
	case (e.RestrictedField == "") != (len(e.Values) == 0):
		return errors.New("restrictedField and values must be specified together")
	}
	return nil
}

// exclusion is one exclusion at work.
type exclusion struct {
	api.PodSecurityExclusion
	control
}

// excuse returns the Pod with what the exclusions excuse from one check made compliant.
func excuse(pod any, id policy.CheckID, exclusions []api.PodSecurityExclusion) any {
	for _, spec := range exclusions {
		e := exclusion{spec, controls[spec.ControlName]}
		if !slices.Contains(e.checks, id) {
			continue
		}
		if len(e.Images) == 0 {
			pod = e.excusePod(pod)
		}
		// The documentation excuses containers from Running as Non-root without naming images.
		if len(e.Images) > 0 || e.ControlName == nonRoot {
			pod = e.excuseContainers(pod)
		}
	}
	return pod
}

func (e exclusion) names(field string) bool {
	return e.RestrictedField == "" || e.RestrictedField == field
}

func (e exclusion) covers(value any) bool {
	return e.RestrictedField == "" || slices.ContainsFunc(e.Values, func(v string) bool { return glob.Match(v, tree.Text(value)) })
}

func (e exclusion) excusePod(pod any) any {
	for _, field := range e.pod {
		path := strings.Split("spec."+field, ".")
		switch {
		case field == anyVolume:
			pod = edit(pod, path[:2], e.excuseVolume)
		case !e.names("spec." + field):
		case e.inherited && e.RestrictedField != "" && tree.Get(pod, path...) == nil: // no value to excuse
		case e.ControlName == nonRoot && e.RestrictedField != "": // each container must still opt out of root itself
			if value := tree.Get(pod, path...); value == false && e.covers(value) {
				pod = tree.With(pod, path, nil)
			}
		default:
			pod = edit(pod, path, func(value any) any { return e.excuseValue(field, value) })
		}
	}
	if e.annotations == nil {
		return pod
	}
	annotations := maps.Clone(tree.Map(pod, "metadata", "annotations"))
	maps.DeleteFunc(annotations, func(key string, value any) bool {
		return slices.ContainsFunc(e.annotations, func(p string) bool { return glob.Match(p, key) }) &&
			e.names("metadata.annotations["+key+"]") && e.covers(value)
	})
	return tree.With(pod, []string{"metadata", "annotations"}, annotations)
}

// excuseVolume looks at the type alone: a type has no value for values to match.
func (e exclusion) excuseVolume(volume any) any {
	for source, settings := range tree.Map(volume) {
		if settings != nil && e.names("spec.volumes[*]."+source) {
			return map[string]any{"emptyDir": map[string]any{}}
		}
	}
	return volume
}

func (e exclusion) excuseContainers(pod any) any {
	images, everyImage := match.CompileImages(e.Images, true), len(e.Images) == 0 || slices.Contains(e.Images, "*")
	for _, list := range []string{"initContainers[*]", "containers[*]", "ephemeralContainers[*]"} {
		pod = edit(pod, []string{"spec", list}, func(container any) any {
			image, err := registry.ParseImage(tree.String(container, "image"))
			if !everyImage && (err != nil || !images.Matches(image)) {
				return container
			}
			for _, field := range e.container {
				if e.names("spec." + list + "." + field) {
					container = edit(container, strings.Split(field, "."), func(value any) any { return e.excuseValue(field, value) })
				}
			}
			return container
		})
	}
	return pod
}

func (e exclusion) excuseValue(field string, value any) any {
	list, _ := value.([]any)
	switch {
	case field == addField:
		return slices.DeleteFunc(slices.Clone(list), e.covers)
	case field == dropField:
		if len(slices.DeleteFunc(slices.Clone(list), e.covers)) == 0 {
			return []any{"ALL"}
		}
	case value == nil:
		if e.inherited || field == escalation && e.covers("nil") {
			return e.good
		}
	case field == "volumes[*].hostPath":
		if e.covers(tree.String(value, "path")) {
			return nil
		}
	case e.covers(value):
		return e.good
	}
	return value
}

// edit returns node with change applied under path, where a step ending in [*] means each item of that list.
func edit(node any, path []string, change func(any) any) any {
	if len(path) == 0 {
		return change(node)
	}
	key, each := strings.CutSuffix(path[0], "[*]")
	old := tree.Get(node, key)
	if !each {
		if changed := edit(old, path[1:], change); !tree.Shared(changed, old) {
			return tree.With(node, []string{key}, changed)
		}
		return node
	}
	items := slices.Clone(tree.List(old))
	for i, item := range items {
		items[i] = edit(item, path[1:], change)
	}
	return tree.With(node, []string{key}, items)
}
