package policy

import (
	"errors"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
)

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
	if _, isObject := link.element.value().(Object); ptr.Deref(elementScope, isObject) {
		if !isObject {
			return errors.New("elementScope is true, but the element is not an object")
		}
		s.subject = link.element.value() // the link is this element's own
	}
	return nil
}
