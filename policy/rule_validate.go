package policy

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func (c *compiler) validateRule(rule *Rule, source any, path *field.Path) {
	v := rule.Spec.Validate
	rule.action = c.failureAction(v.FailureAction, v.FailureActionOverrides, c.action, path, "failure")
	rule.allowExisting = ptr.Deref(v.AllowExistingViolations, true)
	for name, raw := range map[string]*apiextensionsv1.JSON{"manifests": v.Manifests, "assert": v.Assert} {
		if len(tree.Map(c.decode(raw, path))) > 0 {
			c.forbid(path.Child(name), "attestgate does not support validate."+name)
			return
		}
	}
	form := c.oneOf(path, given{"pattern", v.Pattern != nil}, given{"anyPattern", v.AnyPattern != nil}, given{"deny", v.Deny != nil},
		given{"foreach", len(v.ForEach) > 0}, given{"podSecurity", v.PodSecurity != nil}, given{"cel", v.CEL != nil})
	// What only the message reads has no bearing on what the rule is about.
	use := c.variables
	w := wording{rule.Name, c.text(v.Message, path.Child("message"))}
	c.variables.object, c.variables.change = use.object, use.change
	switch form {
	case "podSecurity":
		rule.body = c.podSecurityRule(rule, path.Child(form))
	case "cel":
		rule.body = c.celRule(rule, path.Child(form))
	default:
		rule.body = c.validation(form, api.ForEachValidation{Pattern: v.Pattern, AnyPattern: v.AnyPattern, Deny: v.Deny}, v.ForEach, w, path)
	}
	c.classify(rule, form, tree.Text(source))
}

// classify tells a rule about an object's state from one that guards requests, by what it reads.
func (c *compiler) classify(rule *Rule, form, source string) {
	use := c.variables
	readsUser := use.user || use.celUser || rule.match.ReadsUser() || rule.exclude.ReadsUser()
	canGuard := form == "deny" || form == "cel" || form == "foreach" && strings.Contains(source, `"deny":`)
	rule.aboutState = !canGuard || use.object && !readsUser

	// Without operations, only a rule that can be about the deletion itself sees deletions: a violator must be able to go.
	namesDeletion := use.absence || use.change && strings.Contains(source, "DELETE")
	rule.operations = append(rule.operations, "CONNECT")
	if canGuard && (!use.object || namesDeletion) || form == "deny" && (readsUser || use.change) {
		rule.operations = append(rule.operations, "DELETE")
	}
}

// validation compiles the forms that a rule and a foreach entry share.
func (c *compiler) validation(form string, v api.ForEachValidation, loops []api.ForEachValidation, w wording, path *field.Path) body {
	at := path.Child(form)
	one, alternatives := c.decode(v.Pattern, at), c.decode(v.AnyPattern, at)
	if pattern.HasUnreadItems(one) || slices.ContainsFunc(tree.List(alternatives), pattern.HasUnreadItems) {
		c.warn(at, "only the first item of a list in a pattern is read: use foreach or the ^() anchor")
	}
	switch form {
	case "pattern":
		return w.matchOne(lateTree(c, one, patternSyntax, at, pattern.Compile), at)
	case "anyPattern":
		return w.matchAny(lateTree(c, alternatives, patternSyntax, at, compileAlternatives), at)
	case "deny":
		return c.deny(v.Deny, w, at)
	case "foreach":
		return c.validateEach(loops, w, at)
	}
	return nil
}

// wording builds a rule's messages, which happens only on failure.
type wording struct {
	rule    string
	message *template.Text
}

// located says where a rule failed. Finding a foreach element in its object takes a search, so only the command line does it.
func (s *scope) located(path string, found any) *Details {
	if s.subject != nil && s.request.Source == Offline {
		if steps, ok := tree.Find(s.object, s.subject); ok {
			path = strings.TrimSuffix("/"+strings.Join(steps, "/"), "/") + path
		}
	}
	return &Details{Path: path, Found: found}
}
