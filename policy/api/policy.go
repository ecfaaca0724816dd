// Package api holds the wire types of kyverno.io policies and exceptions. The
// CRDs are generated from them, so they declare every field of the format,
// implemented or not: the API server drops an undeclared field in silence.
// Start with [Policy] and [Rule].
//
// +kubebuilder:object:generate=true
// +groupName=kyverno.io
// +versionName=v1
package api

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Policy is a set of rules for the objects of its own namespace.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=pol,categories=kyverno
// +kubebuilder:subresource:status
// +kubebuilder:metadata:annotations="versions=v1 v2beta1"
// +kubebuilder:printcolumn:name=ADMISSION,type=boolean,JSONPath=`.spec.admission`
// +kubebuilder:printcolumn:name=BACKGROUND,type=boolean,JSONPath=`.spec.background`
// +kubebuilder:printcolumn:name=READY,type=string,JSONPath=`.status.conditions[?(@.type == "Ready")].status`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="FAILURE POLICY",type=string,JSONPath=`.spec.failurePolicy`,priority=1
// +kubebuilder:printcolumn:name=VALIDATE,type=integer,JSONPath=`.status.rulecount.validate`,priority=1
// +kubebuilder:printcolumn:name=MUTATE,type=integer,JSONPath=`.status.rulecount.mutate`,priority=1
// +kubebuilder:printcolumn:name=GENERATE,type=integer,JSONPath=`.status.rulecount.generate`,priority=1
// +kubebuilder:printcolumn:name="VERIFY IMAGES",type=integer,JSONPath=`.status.rulecount.verifyimages`,priority=1
// +kubebuilder:printcolumn:name=MESSAGE,type=string,JSONPath=`.status.conditions[?(@.type == "Ready")].message`
type Policy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec         `json:"spec"`
	Status PolicyStatus `json:"status,omitzero"`
}

// ClusterPolicy is a set of rules for the whole cluster. It converts to a Policy.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cpol,categories=kyverno
// +kubebuilder:subresource:status
// +kubebuilder:metadata:annotations="versions=v1 v2beta1"
// +kubebuilder:printcolumn:name=ADMISSION,type=boolean,JSONPath=`.spec.admission`
// +kubebuilder:printcolumn:name=BACKGROUND,type=boolean,JSONPath=`.spec.background`
// +kubebuilder:printcolumn:name=READY,type=string,JSONPath=`.status.conditions[?(@.type == "Ready")].status`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="FAILURE POLICY",type=string,JSONPath=`.spec.failurePolicy`,priority=1
// +kubebuilder:printcolumn:name=VALIDATE,type=integer,JSONPath=`.status.rulecount.validate`,priority=1
// +kubebuilder:printcolumn:name=MUTATE,type=integer,JSONPath=`.status.rulecount.mutate`,priority=1
// +kubebuilder:printcolumn:name=GENERATE,type=integer,JSONPath=`.status.rulecount.generate`,priority=1
// +kubebuilder:printcolumn:name="VERIFY IMAGES",type=integer,JSONPath=`.status.rulecount.verifyimages`,priority=1
// +kubebuilder:printcolumn:name=MESSAGE,type=string,JSONPath=`.status.conditions[?(@.type == "Ready")].message`
type ClusterPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec         `json:"spec"`
	Status PolicyStatus `json:"status,omitzero"`
}

// Spec holds a policy's rules and the settings they share.
type Spec struct {
	Rules []Rule `json:"rules,omitempty"`
	// Admission applies the rules to admission requests.
	// +kubebuilder:default=true
	Admission *bool `json:"admission,omitempty"`
	// Background applies the rules to existing objects.
	// +kubebuilder:default=true
	Background *bool `json:"background,omitempty"`
	// ApplyRules is All, or One to stop after the first rule that applies.
	ApplyRules string `json:"applyRules,omitempty"`
	// EmitWarning returns Audit failures and mutations to the client as warnings.
	// +kubebuilder:default=false
	EmitWarning          *bool                 `json:"emitWarning,omitempty"`
	WebhookConfiguration *WebhookConfiguration `json:"webhookConfiguration,omitempty"`
	// UseServerSideApply writes generated objects with server-side apply.
	UseServerSideApply bool `json:"useServerSideApply,omitempty"`

	// ValidationFailureAction is the failureAction of rules that set none.
	// +kubebuilder:default=Audit
	ValidationFailureAction          string                  `json:"validationFailureAction,omitempty"`
	ValidationFailureActionOverrides []FailureActionOverride `json:"validationFailureActionOverrides,omitempty"`
	// FailurePolicy is the older spelling of webhookConfiguration.failurePolicy.
	FailurePolicy string `json:"failurePolicy,omitempty"`
	// WebhookTimeoutSeconds is the older spelling of webhookConfiguration.timeoutSeconds.
	WebhookTimeoutSeconds *int32 `json:"webhookTimeoutSeconds,omitempty"`
	// GenerateExisting is the default for generate rules.
	GenerateExisting bool `json:"generateExisting,omitempty"`
	// GenerateExistingOnPolicyUpdate is the older spelling of generateExisting.
	GenerateExistingOnPolicyUpdate *bool `json:"generateExistingOnPolicyUpdate,omitempty"`
	// MutateExistingOnPolicyUpdate is the default for mutate rules with targets.
	MutateExistingOnPolicyUpdate bool `json:"mutateExistingOnPolicyUpdate,omitempty"`
	// SchemaValidation has no effect by the format's own definition.
	SchemaValidation *bool `json:"schemaValidation,omitempty"`
}

// WebhookConfiguration says how the API server calls the gate for a policy.
type WebhookConfiguration struct {
	// FailurePolicy settles errors: Fail refuses the request, Ignore admits it with a warning.
	FailurePolicy string `json:"failurePolicy,omitempty"`
	// TimeoutSeconds is between 1 and 30.
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`
	// MatchConditions are CEL expressions that must all hold for the policy to apply.
	MatchConditions []admissionregistrationv1.MatchCondition `json:"matchConditions,omitempty"`
}

// FailureActionOverride sets another failure action in some namespaces.
type FailureActionOverride struct {
	Action            string                `json:"action,omitempty"`
	Namespaces        []string              `json:"namespaces,omitzero"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
}

// Rule selects objects and does exactly one of validate, mutate, generate and verifyImages.
type Rule struct {
	Name    string          `json:"name"`
	Match   MatchResources  `json:"match"`
	Exclude *MatchResources `json:"exclude,omitempty"`
	Context []ContextEntry  `json:"context,omitempty"`
	// Preconditions are conditions under any and all, or a list that must all hold.
	Preconditions    *apiextensionsv1.JSON                    `json:"preconditions,omitempty"`
	CELPreconditions []admissionregistrationv1.MatchCondition `json:"celPreconditions,omitempty"`
	// ImageExtractors say, by kind, where objects other than Pods and their controllers hold images.
	ImageExtractors map[string][]ImageExtractor `json:"imageExtractors,omitempty"`
	// ReportProperties are added to the rule's results in reports.
	ReportProperties map[string]string `json:"reportProperties,omitempty"`
	// SkipBackgroundRequests keeps the gate's own writes from triggering the rule.
	// +kubebuilder:default=true
	SkipBackgroundRequests *bool `json:"skipBackgroundRequests,omitempty"`

	Validate     *Validation         `json:"validate,omitempty"`
	Mutate       *Mutation           `json:"mutate,omitempty"`
	Generate     *Generation         `json:"generate,omitempty"`
	VerifyImages []ImageVerification `json:"verifyImages,omitempty"`
}

// PolicyStatus is written by the gate.
type PolicyStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Ready      *bool              `json:"ready,omitempty"`
	RuleCount  *RuleCount         `json:"rulecount,omitempty"`
	// Autogen holds the rules derived for Pod controllers.
	Autogen                   *apiextensionsv1.JSON `json:"autogen,omitempty"`
	ValidatingAdmissionPolicy *GeneratedPolicy      `json:"validatingadmissionpolicy,omitempty"`
}

// RuleCount counts a policy's own rules by kind.
type RuleCount struct {
	Validate     int `json:"validate"`
	Mutate       int `json:"mutate"`
	Generate     int `json:"generate"`
	VerifyImages int `json:"verifyimages"`
}

// GeneratedPolicy says whether a ValidatingAdmissionPolicy was derived from the policy.
type GeneratedPolicy struct {
	Generated bool   `json:"generated"`
	Message   string `json:"message"`
}
