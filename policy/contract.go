// Package policy compiles and evaluates policies. The engine replaces this file.
package policy

import (
	"context"
	"errors"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/policy/api"
)

var errPending = errors.New("the engine is not linked")

// Policy is a compiled policy. It is immutable.
type Policy struct {
	// Kind is ClusterPolicy, Policy, ValidatingAdmissionPolicy or MutatingAdmissionPolicy.
	Kind, Namespace, Name string
	Annotations           map[string]string
	// Rules are the policy's own, then those derived for Pod controllers.
	Rules                                            []*Rule
	Admission, Background, EmitWarning, IgnoreErrors bool
	ServerSideApply                                  bool
	Timeout                                          time.Duration
	MatchConditions                                  []admissionregistrationv1.MatchCondition
	// Warnings are remarks for the author that do not stop the policy from loading.
	Warnings []string
}

// Key is the name, after the namespace and a slash if there is one.
func (p *Policy) Key() string { return p.Name }

// RuleType is what a rule does.
type RuleType int

// The rule types.
const (
	ValidateRule RuleType = iota
	MutateRule
	ImageRule
	GenerateRule
	MutateExistingRule
)

// Rule is a compiled rule.
type Rule struct {
	Policy *Policy
	Name   string
	Type   RuleType
	// Origin is the rule's own name, or that of the Pod rule it was derived from.
	Origin string
	// Spec is the rule as written or derived. It is nil for Kubernetes' own policy kinds.
	Spec *api.Rule
	// Existing is generateExisting or mutateExistingOnPolicyUpdate, with the policy's default applied.
	Existing bool
	// Access lists what a generate or mutate-existing rule touches.
	Access []Access
}

// Route is a class of requests that a rule must see. It may be wider than what the rule selects.
type Route struct {
	// Group, Version, Kind and SubResource may hold wildcards. Kind is the parent's if there is a
	// SubResource, and may be a subresource's own kind, such as Scale, if there is none.
	// A Pod route also covers pods/ephemeralcontainers.
	Group, Version, Kind, SubResource string
	// Operations is never empty.
	Operations []admissionv1.Operation
	// NamespaceSelector covers namespaceSelector, plain namespaces and a Policy's own. Nil means all.
	NamespaceSelector *metav1.LabelSelector
}

// Routes returns the requests that the rule must see.
func (r *Rule) Routes() []Route { return nil }

// Compile checks a Policy or (converted) ClusterPolicy; Kind decides which. The error is a *field.Error or an aggregate of them.
func Compile(*api.Policy) (*Policy, error) { return nil, errPending }

// Broken returns a policy that gives an error for whatever p matches, for a stored policy that Compile refused.
func Broken(p *api.Policy, cause error) *Policy { return nil }

// CompileAdmissionPolicy compiles a ValidatingAdmissionPolicy or MutatingAdmissionPolicy with its bindings, if any.
func CompileAdmissionPolicy(policy Object, bindings []Object) (*Policy, error) {
	return nil, errPending
}

// Exception is a compiled PolicyException.
type Exception struct{ Namespace, Name string }

// CompileException checks a PolicyException.
func CompileException(*api.PolicyException) (*Exception, error) { return nil, errPending }

// Set is an immutable collection of policies, indexed by kind. It keeps the order given.
type Set struct{}

// NewSet indexes policies and attaches the exceptions to their rules.
func NewSet(policies []*Policy, exceptions []*Exception) *Set { return nil }

// Policies returns the policies in order.
func (s *Set) Policies() []*Policy { return nil }

// Engine evaluates requests. It also gets the field Verifier *verify.Verifier.
type Engine struct {
	Cluster Cluster
	// Namespace is the gate's own, where pull secrets without a namespace are.
	Namespace string
	// PinPodsOnly leaves controllers verified but as submitted.
	PinPodsOnly bool
	// Now defaults to time.Now.
	Now func() time.Time
}

// Mutate runs the mutate rules, then pins verified images. Image rules give no Result here.
func (e *Engine) Mutate(ctx context.Context, set *Set, request *Request) (Object, []Result) {
	return request.Object, nil
}

// Validate runs the validate and image rules on the final object.
func (e *Engine) Validate(ctx context.Context, set *Set, request *Request) []Result { return nil }

// VerifyImages runs only the image rules, and demands no digest of a tag.
func (e *Engine) VerifyImages(ctx context.Context, set *Set, request *Request) []Result { return nil }

// Intents runs the generate and mutate-existing rules, and writes nothing.
func (e *Engine) Intents(ctx context.Context, set *Set, request *Request) []Result { return nil }

// Selects reports whether a rule's match and exclude select the request.
func (e *Engine) Selects(ctx context.Context, rule *Rule, request *Request) (bool, error) {
	return false, errPending
}

// Diff returns the JSON patch from one object to another.
func Diff(from, to Object) []jsonpatch.Operation { return nil }
