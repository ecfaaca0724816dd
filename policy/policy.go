// Package policy compiles kyverno.io policies into immutable values and
// evaluates them over objects that it never writes to. It knows no HTTP and no
// client: it returns verdicts, patched objects and objects to create, and its
// callers apply them.
//
// Start with [Compile], [NewSet] and [Engine].
package policy

import (
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/template"
)

// Policy is a compiled policy. It is immutable.
type Policy struct {
	// Kind is ClusterPolicy, Policy, ValidatingAdmissionPolicy or MutatingAdmissionPolicy.
	Kind string
	// Namespace is set only for a Policy, which selects, reads and writes nothing outside it.
	Namespace, Name string
	Annotations     map[string]string
	// Rules are the policy's own, then those derived for Pod controllers.
	Rules []*Rule

	Admission, Background, EmitWarning, ServerSideApply bool
	// IgnoreErrors is failurePolicy: Ignore.
	IgnoreErrors bool
	// Timeout is zero unless the policy asks for one.
	Timeout time.Duration
	// MatchConditions are evaluated by the engine, so a webhook need not carry them.
	MatchConditions []admissionregistrationv1.MatchCondition
	// Warnings are remarks for the author that do not stop the policy from loading.
	Warnings []string

	applyOne, managedFields bool
	// matches is nil, or the compiled MatchConditions.
	matches guard
}

// Key is the name, after the namespace and a slash if there is one.
func (p *Policy) Key() string {
	if p.Namespace == "" {
		return p.Name
	}
	return p.Namespace + "/" + p.Name
}

// AppliesOne is applyRules: One. Whoever runs rules one at a time must stop after the first that applies.
func (p *Policy) AppliesOne() bool { return p.applyOne }

func (p *Policy) takesPartIn(source Source) bool {
	return source == Offline || source == Admission && p.Admission || source == Scan && p.Background
}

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
	// ReadsUser marks a rule that depends on who sent the request.
	ReadsUser bool
	// Access lists what a generate or mutate-existing rule touches.
	Access []Access

	// selects and routes, if set, stand in for match and exclude, and the rule is tried on every kind.
	routes         []Route
	selects        guard
	match, exclude *match.Block
	// operations stand in for those of a filter that lists none.
	operations []string

	context          []*contextEntry
	origins          template.Origins // of the variables that exceptions see, if there is a context
	preconditions    *cond.Conditions
	celPreconditions guard
	extractors       map[string][]imageExtractor
	properties       *template.Value

	action failureAction
	// aboutState is set if a failure says something about the object, not about the request.
	aboutState    bool
	allowExisting bool
	// opaqueReads are the fields that CEL judges. It cannot say whether a change to one adds a violation.
	opaqueReads [][]string

	// An image rule has images; every other rule has a body.
	body   body
	images []*imageEntry
}

// guard is a test on a request.
type guard func(*scope) (bool, error)

// body is what a rule does to a request that it applies to.
type body func(*scope) outcome

// outcome is a Result in the making. The zero value means that the rule found nothing to judge.
type outcome struct {
	status  Status
	message string
	details *Details
}

func errored(err error) outcome { return outcome{status: Error, message: err.Error()} }

func (r *Rule) derived() bool { return r.Name != r.Origin }
