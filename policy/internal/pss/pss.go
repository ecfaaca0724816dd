// Package pss checks a Pod against a profile of the Pod Security Standards, with exclusions.
//
// The verdicts are those of k8s.io/pod-security-admission. An exclusion works by making the fields it excuses
// compliant in a copy of the Pod, which is then checked again. Start with [Compile] and [Profile.Check].
package pss

import (
	"cmp"
	"fmt"
	"slices"

	psa "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Profile is a level at a version, with its exclusions. It is immutable.
type Profile struct {
	Level, Version string
	checks         []check
	exclusions     []api.PodSecurityExclusion
}

type check struct {
	id  policy.CheckID
	run policy.CheckPodFn
}

// Violation is a check that a Pod fails. Detail names the containers and fields.
type Violation struct{ ID, Reason, Detail string }

// Compile checks the settings of a podSecurity rule and selects the checks of its profile.
func Compile(spec *api.PodSecurity) (*Profile, error) {
	p := &Profile{Level: spec.Level, Version: cmp.Or(spec.Version, psa.VersionLatest), exclusions: spec.Exclude}
	level, err := psa.ParseLevel(p.Level)
	if err != nil {
		return nil, fmt.Errorf("level: %w", err)
	}
	version, err := psa.ParseVersion(p.Version)
	if err != nil {
		return nil, fmt.Errorf("version: %w", err)
	}
	for i, exclusion := range spec.Exclude {
		if err := Validate(exclusion); err != nil {
			return nil, fmt.Errorf("exclude[%d]: %w", i, err)
		}
	}
	// Baseline checks run even where a restricted one covers them: excusing Volume Types leaves HostPath Volumes.
	for _, c := range policy.DefaultChecks() {
		inForce := slices.DeleteFunc(c.Versions, func(v policy.VersionedCheck) bool { return version.Older(v.MinimumVersion) })
		if len(inForce) > 0 && psa.CompareLevels(c.Level, level) <= 0 {
			p.checks = append(p.checks, check{c.ID, inForce[len(inForce)-1].CheckPod})
		}
	}
	return p, nil
}

// Check returns what a Pod, PodTemplate or controller violates, after the profile's exclusions and any more.
func (p *Profile) Check(object map[string]any, more []api.PodSecurityExclusion) ([]Violation, error) {
	template := templateOf(object)
	if template == nil {
		return nil, fmt.Errorf("kind %q holds no Pod", tree.String(object, "kind"))
	}
	pod, err := decode(template)
	if err != nil {
		return nil, err
	}
	var violations []Violation
	for _, c := range p.checks {
		result := c.run(&pod.ObjectMeta, &pod.Spec)
		if result.Allowed {
			continue
		}
		if excused := excuse(template, c.id, slices.Concat(p.exclusions, more)); !tree.Shared(excused, template) {
			rest, err := decode(excused)
			if err != nil {
				return nil, err
			}
			result = c.run(&rest.ObjectMeta, &rest.Spec)
		}
		if !result.Allowed {
			violations = append(violations, Violation{string(c.id), result.ForbiddenReason, result.ForbiddenDetail})
		}
	}
	return violations, nil
}

// templateOf returns the part of an object that has a Pod's metadata and spec, or nil.
func templateOf(object map[string]any) any {
	if object["kind"] == "Pod" {
		return object
	}
	for _, path := range [][]string{{"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}, {"template"}} {
		if template := tree.Map(object, path...); template != nil {
			return template
		}
	}
	return nil
}
