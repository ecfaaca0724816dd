package policy

import "errors"

// CompileAdmissionPolicy compiles a ValidatingAdmissionPolicy or MutatingAdmissionPolicy with its bindings, if any.
func CompileAdmissionPolicy(policy Object, bindings []Object) (*Policy, error) {
	return nil, errors.New("admission policies are not supported")
}
