package suite

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
)

// checker holds one expectation against an evaluation.
type checker struct {
	*test
	*evaluation
	want  *expectation
	rules []*policy.Rule
	// objects are what the expectation wants patched or generated.
	objects []*offline.Document
}

// sighting is a result as it bears on one resource: the request's own, or a target.
type sighting struct {
	subject policy.Object
	result  policy.Result
	made    []policy.Object
}

func (t *test) check(ctx context.Context, e *expectation) (checks []Check, err error) {
	if !picks(t.opts.Selector.Policy, e.Policy) || !picks(t.opts.Selector.Rule, e.Rule) {
		return nil, nil
	}
	c := checker{test: t, want: e}
	if c.rules, err = t.rules(e); err != nil {
		return nil, err
	}
	if c.evaluation, err = t.evaluate(ctx, scenario{e.Operation, e.CloneSource}); err != nil {
		return nil, err
	}
	if c.objects, err = t.read(ctx, append([]string{e.PatchedResources, e.PatchedResource, e.GeneratedResource}, e.GeneratedResources...)...); err != nil {
		return nil, err
	}
	specs := e.specs()
	if len(specs) == 0 {
		specs = []resourceSpec{{Kind: e.Kind, Namespace: e.Namespace}}
	}
	for _, spec := range specs {
		if picks(t.opts.Selector.Resource, spec.Name, spec.Namespace+"/"+spec.Name) || spec.Name == "" {
			checks = append(checks, c.checkResource(spec)...)
		}
	}
	return checks, nil
}

// rules returns the rules that an expectation names. A Pod rule stands for those derived from it.
func (t *test) rules(e *expectation) (rules []*policy.Rule, err error) {
	var names []string
	known := false
	for _, p := range t.bundle.Policies {
		if names = append(names, p.Key()); e.Policy != p.Key() && e.Policy != p.Name && e.Policy != "default/"+p.Key() {
			continue
		}
		known = true
		for _, rule := range p.Rules {
			if e.Rule == "" || e.Rule == rule.Name || e.Rule == rule.Origin || rule.Spec == nil {
				rules = append(rules, rule)
			}
		}
	}
	if !known {
		return nil, fmt.Errorf("the test loads no policy %q%s", e.Policy, offline.Suggest(e.Policy, names...))
	}
	return rules, nil
}

func (c *checker) checkResource(spec resourceSpec) []Check {
	subjects := c.subjects(spec)
	if anyKind := (resourceSpec{Namespace: spec.Namespace, Name: spec.Name}); len(subjects) == 0 {
		if subjects = c.subjects(anyKind); len(subjects) > 0 {
			spec = anyKind // Kyverno goes by name alone, so suites get the kind wrong
		}
	}
	var checks []Check
	for _, s := range c.sightings(spec) {
		checks = append(checks, c.judge(s))
	}
	if len(subjects) > 0 && len(c.rules) > 0 {
		c.found++
	}
	if len(checks) > 0 {
		return checks
	}
	want := c.want.Result
	check := Check{Policy: c.want.Policy, Rule: c.want.Rule, Resource: spec.String(), Result: Pass, Noted: true}
	switch {
	case len(subjects) == 0:
		check.Reason = "No such resource"
	case len(c.rules) == 0:
		check.Reason = "No such rule"
	default:
		check.Resource, check.Reason, check.Noted = offline.Describe(subjects[0]), "Rule did not apply", want != wgpolicy.Skip
	}
	if want != wgpolicy.Pass && want != wgpolicy.Skip || check.Noted && c.opts.Strict || len(subjects) == 0 && c.want.FailOnMissing {
		check.Result, check.Noted = Fail, false
	}
	return []Check{check}
}

// subjects returns the resources and targets that a spec selects.
func (c *checker) subjects(spec resourceSpec) (subjects []policy.Object) {
	for _, outcome := range c.outcomes {
		if spec.selects(outcome.Object) {
			subjects = append(subjects, outcome.Object)
		}
	}
	for _, d := range c.targets {
		if target := c.cluster.Place(d.Object); spec.selects(target) {
			subjects = append(subjects, target)
		}
	}
	return subjects
}

func (c *checker) sightings(spec resourceSpec) (sightings []sighting) {
	for _, outcome := range c.outcomes {
		selected := spec.selects(outcome.Object)
		for _, result := range outcome.Results {
			if !slices.Contains(c.rules, result.Rule) {
				continue
			}
			details, ofTrigger, named := cmp.Or(result.Details, &policy.Details{}), sighting{subject: outcome.Object, result: result}, false
			for _, target := range details.Targets {
				if ofTrigger.made = append(ofTrigger.made, target.Patched); spec.selects(target.Original) {
					sightings, named = append(sightings, sighting{target.Original, result, []policy.Object{target.Patched}}), true
				}
			}
			for _, generated := range details.Generated {
				ofTrigger.made = append(ofTrigger.made, generated.Object)
			}
			if selected && !named {
				switch result.Rule.Type {
				case policy.MutateRule:
					ofTrigger.made = []policy.Object{patchedBy(result.Rule.Policy, outcome)}
				case policy.ImageRule:
					ofTrigger.made = []policy.Object{outcome.Patched}
				}
				sightings = append(sightings, ofTrigger)
			}
		}
	}
	return sightings
}

// patchedBy returns the resource as it leaves a policy, with the work of the policies before it.
func patchedBy(p *policy.Policy, outcome offline.Outcome) policy.Object {
	current, after := outcome.Object, outcome.Object
	for _, result := range outcome.Results {
		if result.Details != nil && result.Details.Patched != nil {
			current = result.Details.Patched
		}
		if result.Rule.Policy == p && result.Rule.Type == policy.MutateRule {
			after = current
		}
	}
	return after
}

func (c *checker) judge(s sighting) Check {
	check := Check{Policy: c.want.Policy, Rule: s.result.Rule.Name, Resource: offline.Describe(s.subject), Result: Fail, Message: s.result.Text()}
	got := s.result.Outcome()
	if len(c.objects) > 0 && (got == wgpolicy.Pass || got == wgpolicy.Skip) {
		if len(s.made) == 0 && got == wgpolicy.Pass && s.result.Rule.Type == policy.GenerateRule {
			check.Diff = "the rule generated nothing\n"
		}
		for _, made := range s.made {
			check.Diff += c.diff(made)
		}
	}
	// A wrong object counts as a fail, which a test may expect.
	if check.Reason = fmt.Sprintf("Want %s, got %s", c.want.Result, got); check.Diff != "" {
		got, check.Reason = wgpolicy.Fail, "Resource differs"
	}
	if got == c.want.Result {
		check.Result, check.Reason, check.Diff = Pass, "Ok", ""
		if s.result.Status == policy.Fail {
			c.violated = append(c.violated, nameOf(s.result.Rule))
		}
	}
	return check
}
