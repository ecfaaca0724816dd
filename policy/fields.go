package policy

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// check records err against a field, and reports whether there was none.
func (c *compiler) check(path *field.Path, err error) bool {
	if err != nil {
		c.errs = append(c.errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	return err == nil
}

func (c *compiler) forbid(path *field.Path, why string) {
	c.errs = append(c.errs, field.Forbidden(path, why))
}

// warn notes something once, though derived rules repeat it.
func (c *compiler) warn(path *field.Path, remark string) {
	if warning := path.String() + ": " + remark; !slices.Contains(c.policy.Warnings, warning) {
		c.policy.Warnings = append(c.policy.Warnings, warning)
	}
}

func (c *compiler) name(path *field.Path, name string) {
	if name == "" {
		c.errs = append(c.errs, field.Required(path, ""))
	} else if len(name) > maxNameBytes {
		c.errs = append(c.errs, field.TooLong(path, name, maxNameBytes))
	}
}

// given says whether one of several exclusive fields is set.
type given struct {
	name string
	set  bool
}

// oneOf returns the name of the one field that is set, or records a fault and returns "".
func (c *compiler) oneOf(path *field.Path, fields ...given) string {
	var all, set []string
	for _, f := range fields {
		if all = append(all, f.name); f.set {
			set = append(set, f.name)
		}
	}
	switch len(set) {
	case 1:
		return set[0]
	case 0:
		c.errs = append(c.errs, field.Required(path, "needs one of "+strings.Join(all, ", ")))
	default:
		c.forbid(path, "takes only one of "+strings.Join(set, " and "))
	}
	return ""
}

// choice returns the option that value spells in any letter case, the first if
// it is empty, and otherwise "".
func (c *compiler) choice(path *field.Path, value string, options ...string) string {
	if value == "" {
		return options[0]
	}
	for _, option := range options {
		if strings.EqualFold(option, value) {
			return option
		}
	}
	c.errs = append(c.errs, field.NotSupported(path, value, options))
	return ""
}

// decode returns a free-form field as a tree.
func (c *compiler) decode(raw *apiextensionsv1.JSON, path *field.Path) any {
	if raw == nil || len(raw.Raw) == 0 {
		return nil
	}
	node, err := tree.Decode(raw.Raw)
	c.check(path, err)
	return node
}

// nested decodes a field that a CRD leaves free-form because its type holds itself.
func nested[T any](c *compiler, raw *apiextensionsv1.JSON, path *field.Path) (typed T) {
	c.check(path, tree.Into(c.decode(raw, path), &typed))
	return typed
}

func (c *compiler) tree(typed any, path *field.Path) any {
	node, err := tree.From(typed)
	c.check(path, err)
	return node
}

func into[T any](node any) (typed T, err error) {
	err = tree.Into(node, &typed)
	return typed, err
}
