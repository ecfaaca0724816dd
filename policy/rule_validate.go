package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

var (
	celReadsObject = regexp.MustCompile(`\bobject\b`)
	celReadsChange = regexp.MustCompile(`\b(oldObject|request\.operation)\b`)
	celReadsUser   = regexp.MustCompile(`\b(request\.userInfo|authorizer)\b`)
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

	use = c.variables
	use.user = use.user || rule.match.ReadsUser() || rule.exclude.ReadsUser()
	if form == "cel" {
		// Printed plainly, since JSON would glue the n of a line break to the next word.
		text := fmt.Sprint(tree.Get(source, "validate", "cel"), tree.Get(source, "celPreconditions"))
		use.object, use.change = celReadsObject.MatchString(text), use.change || celReadsChange.MatchString(text)
		use.user = use.user || celReadsUser.MatchString(text)
	}
	guardsRequests := form == "deny" || form == "cel" || form == "foreach" && strings.Contains(tree.Text(tree.Get(source, "validate")), `"deny":`)
	rule.aboutState = !guardsRequests || use.object && !use.user
	// Without operations, only a rule that can be about the deletion itself sees deletions.
	rule.operations = append(rule.operations, "CONNECT")
	if form == "deny" && (!rule.aboutState || use.change) || guardsRequests && use.change && strings.Contains(tree.Text(source), "DELETE") {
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
		return w.matchOne(lateTree(c, one, at, pattern.Compile))
	case "anyPattern":
		return w.matchAny(lateTree(c, alternatives, at, compileAlternatives))
	case "deny":
		return c.deny(v.Deny, w, at)
	case "foreach":
		return c.validateEach(loops, w, at)
	}
	return nil
}

func compileAlternatives(node any) (patterns []pattern.Pattern, err error) {
	for _, item := range tree.List(node) {
		compiled, err := pattern.Compile(item)
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, compiled)
	}
	if len(patterns) == 0 {
		return nil, errors.New("must be a list of patterns")
	}
	return patterns, nil
}

// wording builds a rule's messages, which happens only on failure.
type wording struct {
	rule    string
	message *template.Text
}

func (w wording) lead(s *scope) string {
	message := w.message.Lenient(s)
	switch {
	case message == "":
		return "validation error: "
	case strings.HasSuffix(message, "."):
		return "validation error: " + message + " "
	}
	return "validation error: " + message + ". "
}

func (w wording) matchOne(compiled late[pattern.Pattern]) body {
	return func(s *scope) outcome {
		if s.request.Object == nil {
			return outcome{}
		}
		p, err := compiled(s)
		if err != nil {
			return errored(err)
		}
		m := p.Match(s.currentSubject())
		switch {
		case m == nil:
			return outcome{status: Pass}
		case m.Skipped:
			return outcome{status: Skip, message: "conditional anchor mismatch at path " + m.Path()}
		}
		path := m.Path()
		return outcome{Fail, w.lead(s) + "rule " + w.rule + " failed at path " + path, s.located(path, m.Found)}
	}
}

func (w wording) matchAny(compiled late[[]pattern.Pattern]) body {
	return func(s *scope) outcome {
		if s.request.Object == nil {
			return outcome{}
		}
		patterns, err := compiled(s)
		if err != nil {
			return errored(err)
		}
		mismatches := make([]*pattern.Mismatch, 0, 4)
		for _, p := range patterns {
			m := p.Match(s.currentSubject())
			if m == nil {
				return outcome{status: Pass}
			}
			mismatches = append(mismatches, m)
		}
		out := outcome{status: Skip, message: "conditional anchor mismatch"}
		for i, m := range mismatches {
			if m.Skipped {
				continue
			}
			path := m.Path()
			if out.status == Skip {
				out = outcome{Fail, strings.TrimSuffix(w.lead(s), " "), s.located(path, m.Found)}
			}
			out.message += " rule " + w.rule + "[" + strconv.Itoa(i) + "] failed at path " + path
		}
		return out
	}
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

func (c *compiler) deny(deny *api.Deny, w wording, path *field.Path) body {
	conditions := c.conditionTree(c.decode(deny.Conditions, path), path.Child("conditions"))
	return func(s *scope) outcome {
		result, err := conditions.Eval(s)
		if err != nil {
			return outcome{status: Error, message: "failed to check deny conditions: " + err.Error()}
		}
		if !result.Holds {
			return outcome{status: Pass}
		}
		if s.denials != nil {
			s.denials[path.String()+result.Keys(s)]++
		}
		out := outcome{status: Fail, message: joinMessages(w.message.Lenient(s), result.Message(s))}
		if out.message == "" {
			out.message = "validation error: rule " + w.rule + " failed"
		}
		if s.request.Source == Offline {
			out.details = s.denied(result)
		}
		return out
	}
}

// denied points at the field that the deciding condition read, as far as its key is a plain path.
func (s *scope) denied(result cond.Outcome) *Details {
	found, read := result.Key(s)
	var steps []string
	switch {
	case len(read) > 1 && read[0] == "request" && read[1] == "object":
		steps, s = read[2:], &s.root
	case len(read) > 0 && read[0] == "element" && s.subject != nil:
		steps = read[1:]
	case s.subject == nil:
		return nil
	}
	return s.located(strings.TrimSuffix("/"+strings.Join(steps, "/"), "/")+"/", found)
}

func (c *compiler) validateEach(entries []api.ForEachValidation, w wording, path *field.Path) body {
	loops, bodies := make([]*loop, len(entries)), make([]body, len(entries))
	for i, entry := range entries {
		at := path.Index(i)
		loops[i] = c.loop(entry.Loop, at, func() {
			form := c.oneOf(at, given{"pattern", entry.Pattern != nil}, given{"anyPattern", entry.AnyPattern != nil},
				given{"deny", entry.Deny != nil}, given{"foreach", entry.ForEach != nil})
			bodies[i] = c.validation(form, entry, nested[[]api.ForEachValidation](c, entry.ForEach, at.Child("foreach")), w, at)
		})
	}
	return func(s *scope) (result outcome) {
		for i, l := range loops {
			for inner, err := range l.elements(s) {
				if err == nil {
					err = inner.narrow(entries[i].ElementScope)
				}
				out := outcome{}
				if err != nil {
					out = errored(err)
				} else {
					out = bodies[i](inner)
				}
				// A definite failure outranks an error in an earlier element, which failurePolicy might excuse.
				switch {
				case out.status == Fail && s.denials != nil:
					s.denials[path.Index(i).String()]++
					if result.status != Error {
						result.status = Fail
					}
				case out.status == Fail:
					out.message = "validation failure: " + out.message
					return out
				case out.status == Error && result.status != Error:
					result = outcome{status: Error, message: "validation failure: " + out.message}
				case out.status == Pass && result.status == "":
					result.status = Pass
				}
			}
		}
		return result
	}
}

// narrow makes the current element the subject of patterns, as elementScope asks.
func (s *scope) narrow(elementScope *bool) error {
	link := s
	for link.element == nil {
		link = link.parent
	}
	if _, isObject := link.element.value.(Object); ptr.Deref(elementScope, isObject) {
		if !isObject {
			return errors.New("elementScope is true, but the element is not an object")
		}
		s.subject = link.element.value // the link is this element's own
	}
	return nil
}
