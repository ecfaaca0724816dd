package policy

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// celGuard compiles match conditions. It returns nil if there are none.
func (c *compiler) celGuard(conditions []admissionregistrationv1.MatchCondition, path *field.Path) guard {
	if len(conditions) > 0 {
		c.forbid(path, "CEL is not supported")
	}
	return nil
}

func (c *compiler) celRule(_ *Rule, path *field.Path) body {
	c.forbid(path, "CEL is not supported")
	return nil
}
