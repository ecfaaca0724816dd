package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// PolicyException exempts some objects from some rules. It is served as kyverno.io/v2 and v2beta1.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=polex,categories=kyverno
// +kubebuilder:metadata:annotations="versions=v2 v2beta1"
type PolicyException struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec PolicyExceptionSpec `json:"spec"`
}

// PolicyExceptionSpec says which rules are lifted for which requests.
type PolicyExceptionSpec struct {
	Exceptions []ExceptedRules `json:"exceptions"`
	Match      MatchResources  `json:"match"`
	Conditions *Conditions     `json:"conditions,omitempty"`
	// Background applies the exception in scans too. It defaults to true.
	Background *bool `json:"background,omitempty"`
	// PodSecurity narrows the exception to these controls of podSecurity rules.
	PodSecurity []PodSecurityExclusion `json:"podSecurity,omitempty"`
}

// ExceptedRules names rules of one policy.
type ExceptedRules struct {
	// PolicyName is a ClusterPolicy's name, or namespace/name for a Policy.
	PolicyName string `json:"policyName"`
	// RuleNames may hold wildcards.
	RuleNames []string `json:"ruleNames"`
}
