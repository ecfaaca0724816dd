package policy

import "k8s.io/apimachinery/pkg/util/validation/field"

func (c *compiler) podSecurityRule(_ *Rule, path *field.Path) body {
	c.forbid(path, "podSecurity is not supported")
	return nil
}
