package policy

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/pss"
)

func (c *compiler) podSecurityRule(rule *Rule, path *field.Path) body {
	profile, err := pss.Compile(rule.Spec.Validate.PodSecurity)
	c.check(path, err)
	// One rule stands for many controls, so an old violation excuses only itself and not every new one.
	allowExisting := rule.allowExisting
	rule.allowExisting = false
	return func(s *scope) outcome {
		if s.request.Object == nil {
			return outcome{}
		}
		violations, err := profile.Check(s.object, nil)
		var exceptions []*Exception
		if len(violations) > 0 {
			if exceptions = s.exceptionsFor(rule, true); exceptions != nil {
				var excused []api.PodSecurityExclusion
				for _, e := range exceptions {
					excused = append(excused, e.podSecurity...)
				}
				violations, err = profile.Check(s.object, excused)
			}
		}
		switch {
		case err != nil:
			return errored(err)
		case len(violations) == 0 && exceptions != nil:
			return excepted(exceptions)
		case len(violations) == 0:
			return outcome{status: Pass}
		case allowExisting && s.updated() != nil && s.alreadyViolated(rule, profile, violations):
			return outcome{status: Skip, message: "skipping modified resource as validation results have not changed"}
		}
		return podSecurityFailure(rule, profile, violations)
	}
}

// alreadyViolated reports whether an enforced rule would have refused the old object for each of the violations.
func (s *scope) alreadyViolated(rule *Rule, profile *pss.Profile, violations []pss.Violation) bool {
	old, _ := s.oldObject()
	if enforce, _ := rule.action.in(s.evaluation); !enforce || old == nil || s.statusOf(rule, old) != Fail {
		return false
	}
	before, _ := profile.Check(old, nil)
	return !slices.ContainsFunc(violations, func(v pss.Violation) bool { return !slices.Contains(before, v) })
}

func podSecurityFailure(rule *Rule, profile *pss.Profile, violations []pss.Violation) outcome {
	message := fmt.Sprintf("Validation rule '%s' failed. It violates PodSecurity \"%s:%s\": ", rule.Name, profile.Level, profile.Version)
	var ids []string
	for _, v := range violations {
		message, ids = message+"(Forbidden reason: "+v.Reason+", "+v.Detail+")", append(ids, v.ID)
	}
	return outcome{Fail, message, &Details{Properties: map[string]string{
		"standard": profile.Level, "version": profile.Version, "controls": strings.Join(ids, ","),
	}}}
}
