package api

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Validation checks an object in exactly one way.
type Validation struct {
	// FailureAction is Audit or Enforce.
	FailureAction          string                  `json:"failureAction,omitempty"`
	FailureActionOverrides []FailureActionOverride `json:"failureActionOverrides,omitempty"`
	// AllowExistingViolations admits an update to an object that already broke the rule.
	// +kubebuilder:default=true
	AllowExistingViolations *bool  `json:"allowExistingViolations,omitempty"`
	Message                 string `json:"message,omitempty"`

	Pattern     *apiextensionsv1.JSON `json:"pattern,omitempty"`
	AnyPattern  *apiextensionsv1.JSON `json:"anyPattern,omitempty"`
	Deny        *Deny                 `json:"deny,omitempty"`
	ForEach     []ForEachValidation   `json:"foreach,omitempty"`
	PodSecurity *PodSecurity          `json:"podSecurity,omitempty"`
	CEL         *CEL                  `json:"cel,omitempty"`

	// Manifests is not supported: a policy that sets it is refused.
	Manifests *apiextensionsv1.JSON `json:"manifests,omitempty"`
	// Assert is not supported: a policy that sets it is refused.
	Assert *apiextensionsv1.JSON `json:"assert,omitempty"`
}

// Deny fails a rule when its conditions hold, or always if it has none.
type Deny struct {
	Conditions *apiextensionsv1.JSON `json:"conditions,omitempty"`
}

// Loop is what every foreach entry has.
type Loop struct {
	// List is a JMESPath expression. Each item becomes the variable element.
	List          string                `json:"list,omitempty"`
	Context       []ContextEntry        `json:"context,omitempty"`
	Preconditions *apiextensionsv1.JSON `json:"preconditions,omitempty"`
}

// ForEachValidation checks each element of a list.
type ForEachValidation struct {
	Loop `json:",inline"`
	// ElementScope makes patterns apply to the element. It is the default for elements that are objects.
	ElementScope *bool                 `json:"elementScope,omitempty"`
	Pattern      *apiextensionsv1.JSON `json:"pattern,omitempty"`
	AnyPattern   *apiextensionsv1.JSON `json:"anyPattern,omitempty"`
	Deny         *Deny                 `json:"deny,omitempty"`
	ForEach      *apiextensionsv1.JSON `json:"foreach,omitempty"`
}

// PodSecurity applies a Pod Security Standards profile.
type PodSecurity struct {
	// Level is privileged, baseline or restricted.
	Level string `json:"level,omitempty"`
	// Version is a Kubernetes minor version such as v1.30, or latest.
	Version string                 `json:"version,omitempty"`
	Exclude []PodSecurityExclusion `json:"exclude,omitempty"`
}

// PodSecurityExclusion excuses a control, for some images or values if it names them.
type PodSecurityExclusion struct {
	ControlName     string   `json:"controlName"`
	Images          []string `json:"images,omitempty"`
	RestrictedField string   `json:"restrictedField,omitempty"`
	Values          []string `json:"values,omitempty"`
}

// CEL checks an object as a ValidatingAdmissionPolicy does.
type CEL struct {
	Expressions      []admissionregistrationv1.Validation      `json:"expressions,omitempty"`
	Variables        []admissionregistrationv1.Variable        `json:"variables,omitempty"`
	ParamKind        *admissionregistrationv1.ParamKind        `json:"paramKind,omitempty"`
	ParamRef         *admissionregistrationv1.ParamRef         `json:"paramRef,omitempty"`
	AuditAnnotations []admissionregistrationv1.AuditAnnotation `json:"auditAnnotations,omitempty"`
	// Generate asks for a ValidatingAdmissionPolicy to be derived from the rule.
	// +kubebuilder:default=false
	Generate *bool `json:"generate,omitempty"`
}
