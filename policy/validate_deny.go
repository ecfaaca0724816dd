package policy

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/pattern"
)

func (c *compiler) deny(deny *api.Deny, w wording, path *field.Path) body {
	conditions := c.conditionTree(c.decode(deny.Conditions, path), path.Child("conditions"), restricts)
	return func(s *scope) outcome {
		result, err := conditions.Eval(s)
		if err != nil {
			return outcome{status: Error, message: "failed to check deny conditions: " + err.Error()}
		}
		if !result.Holds {
			return outcome{status: Pass}
		}
		if s.denials != nil {
			s.noteDenials(path.String(), pattern.Named(result.Operands(s)))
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
