package policy

import "k8s.io/apimachinery/pkg/runtime/schema"

// Status is the outcome of a rule, as reports spell it.
type Status string

// The outcomes. An Error means "could not find out", and is never a pass.
const (
	Pass  Status = "pass"
	Fail  Status = "fail"
	Error Status = "error"
	Skip  Status = "skip"
)

// Result is what one rule made of one request. A rule that does not select the
// request, or excludes it, gives no Result.
type Result struct {
	Rule   *Rule
	Status Status
	// Enforce is false if the rule only audits this request.
	Enforce bool
	// Message is left empty for a pass; see [Result.Text].
	Message string
	// Details is nil when there are none.
	Details *Details
}

// Details holds what only some results have.
type Details struct {
	// Path points at the field that failed a pattern, as /spec/containers/0/image/, and Found is its value.
	Path  string
	Found any
	// Exceptions names, as namespace/name, the PolicyExceptions that lifted the rule.
	Exceptions []string
	// Properties belong in the rule's report entry.
	Properties map[string]string
	// Images has a verdict for each image that a verifyImages rule selected.
	Images []ImageVerdict
	// Patched is the request's object after a mutate rule.
	Patched Object
	// Targets are the existing objects that a mutate rule changes.
	Targets []Target
	// Generated are the objects that a generate rule asks for.
	Generated []Generated
}

// Blocks reports whether the result refuses an admission request.
func (r Result) Blocks() bool {
	return r.Enforce && (r.Status == Fail || r.Status == Error && !r.Rule.Policy.IgnoreErrors)
}

// Text returns the message, or for a pass the usual words.
func (r Result) Text() string {
	switch {
	case r.Message != "" || r.Status != Pass:
		return r.Message
	case r.Rule.Type == ValidateRule:
		return "validation rule '" + r.Rule.Name + "' passed."
	case r.Rule.Type == ImageRule:
		return "image verified"
	case r.Rule.Type == GenerateRule:
		return "resource generated"
	}
	return "resource mutated"
}

// Reason is why an image was refused. The words are stable.
type Reason string

// The reasons for refusing an image.
const (
	Unsigned           Reason = "unsigned"
	WrongSigner        Reason = "wrong signer"
	AttestationMissing Reason = "attestation missing"
	ConditionFailed    Reason = "condition failed"
	NotPinned          Reason = "not pinned"
	CouldNotCheck      Reason = "could not check"
)

// ImageVerdict is what one verifyImages entry made of one image.
type ImageVerdict struct {
	// Container names the container or volume, and Path leads from the object's root to the reference.
	Container string
	Path      []string
	// Image is the reference as written, and Digest what it resolved to, if it did.
	Image, Digest string
	// Reason is empty if the image passed.
	Reason Reason
	Detail string
}

// Target is an existing object and what a rule would make of it.
type Target struct {
	Original, Patched Object
	// SubResource is set if the rule names one, as in Node/status.
	SubResource string
}

// Generated is an object that a rule asks for. It has no tracking labels.
type Generated struct {
	Object Object
	// Source is the object it was cloned from, or nil.
	Source Object
}

// Access is a kind that a rule writes or clones. Any field may hold a variable or a wildcard.
type Access struct {
	Kind            schema.GroupVersionKind
	SubResource     string
	Namespace, Name string
	// Source marks a kind that is only read.
	Source bool
}
