package policy

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/match"
)

// failureAction says where a rule enforces and where it only audits.
type failureAction struct {
	enforce   bool
	overrides []actionOverride
}

type actionOverride struct {
	enforce    bool
	namespaces []string
	selector   *match.Selector
}

// Enforces reports whether the rule can refuse a request in some namespace.
func (r *Rule) Enforces() bool {
	return r.action.enforces() || slices.ContainsFunc(r.images, func(e *imageEntry) bool { return e.action.enforces() })
}

func (a failureAction) enforces() bool {
	return a.enforce || slices.ContainsFunc(a.overrides, func(o actionOverride) bool { return o.enforce })
}

// in reports whether the rule enforces for a request. The first override that fits decides.
func (a failureAction) in(ev *evaluation) (bool, error) {
	for _, o := range a.overrides {
		if len(o.namespaces) > 0 && !glob.MatchAny(o.namespaces, ev.request.Namespace) {
			continue
		}
		if o.selector == nil {
			return o.enforce, nil
		}
		labels, err := ev.NamespaceLabels()
		if err != nil {
			return a.enforces(), err
		}
		if o.selector.Matches(labels) {
			return o.enforce, nil
		}
	}
	return a.enforce, nil
}

// failureAction compiles an action and its overrides; what is left out is inherited.
// The field names start with prefix: failure in a rule, validationFailure in a policy.
func (c *compiler) failureAction(action string, overrides []api.FailureActionOverride, inherited failureAction, path *field.Path, prefix string) failureAction {
	compiled := inherited
	if action != "" {
		chosen := c.choice(path.Child(prefix+"Action"), action, "Audit", "Enforce")
		if compiled.enforce = chosen != "Audit"; chosen != "" && chosen != action {
			c.warn(path.Child(prefix+"Action"), action+" is read as "+chosen)
		}
	}
	if len(overrides) > 0 {
		compiled.overrides = nil
	}
	for i, o := range overrides {
		at := path.Child(prefix + "ActionOverrides").Index(i)
		selector, err := match.CompileSelector(o.NamespaceSelector)
		c.check(at.Child("namespaceSelector"), err)
		if o.Action == "" {
			c.errs = append(c.errs, field.Required(at.Child("action"), ""))
		}
		// One that leaves out both namespaces and selector can enforce everywhere, but never lifts a rule.
		enforce := c.choice(at.Child("action"), o.Action, "Audit", "Enforce") != "Audit"
		if len(o.Namespaces) > 0 || selector != nil || enforce && o.Namespaces == nil {
			compiled.overrides = append(compiled.overrides, actionOverride{enforce, o.Namespaces, selector})
		} else {
			c.warn(at, "names no namespace, so it has no effect")
		}
	}
	return compiled
}
