// Package wgpolicy holds the wire types of policy reports, as the Kubernetes
// Policy Working Group defines them. Start with [PolicyReport] and [Result].
//
// +kubebuilder:object:generate=true
// +groupName=wgpolicyk8s.io
// +versionName=v1alpha2
package wgpolicy

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PolicyReport holds the results for objects of one namespace.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=polr
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.scope.kind`
// +kubebuilder:printcolumn:name=Name,type=string,JSONPath=`.scope.name`
// +kubebuilder:printcolumn:name=Pass,type=integer,JSONPath=`.summary.pass`
// +kubebuilder:printcolumn:name=Fail,type=integer,JSONPath=`.summary.fail`
// +kubebuilder:printcolumn:name=Warn,type=integer,JSONPath=`.summary.warn`
// +kubebuilder:printcolumn:name=Error,type=integer,JSONPath=`.summary.error`
// +kubebuilder:printcolumn:name=Skip,type=integer,JSONPath=`.summary.skip`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type PolicyReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Scope is the object that every result is about, if there is only one.
	Scope         *corev1.ObjectReference `json:"scope,omitempty"`
	ScopeSelector *metav1.LabelSelector   `json:"scopeSelector,omitempty"`
	Summary       Summary                 `json:"summary"`
	Results       []Result                `json:"results,omitempty"`
}

// ClusterPolicyReport holds the results for objects at cluster scope.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cpolr
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.scope.kind`
// +kubebuilder:printcolumn:name=Name,type=string,JSONPath=`.scope.name`
// +kubebuilder:printcolumn:name=Pass,type=integer,JSONPath=`.summary.pass`
// +kubebuilder:printcolumn:name=Fail,type=integer,JSONPath=`.summary.fail`
// +kubebuilder:printcolumn:name=Warn,type=integer,JSONPath=`.summary.warn`
// +kubebuilder:printcolumn:name=Error,type=integer,JSONPath=`.summary.error`
// +kubebuilder:printcolumn:name=Skip,type=integer,JSONPath=`.summary.skip`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterPolicyReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Scope         *corev1.ObjectReference `json:"scope,omitempty"`
	ScopeSelector *metav1.LabelSelector   `json:"scopeSelector,omitempty"`
	Summary       Summary                 `json:"summary"`
	Results       []Result                `json:"results,omitempty"`
}

// Result is what one rule made of an object.
type Result struct {
	Source    string           `json:"source,omitempty"`
	Policy    string           `json:"policy"`
	Rule      string           `json:"rule,omitempty"`
	Category  string           `json:"category,omitempty"`
	Severity  string           `json:"severity,omitempty"`
	Timestamp metav1.Timestamp `json:"timestamp"`
	Result    Outcome          `json:"result"`
	Scored    bool             `json:"scored,omitempty"`
	// Resources is set in a report that has no scope.
	Resources  []corev1.ObjectReference `json:"resources,omitempty"`
	Message    string                   `json:"message,omitempty"`
	Properties map[string]string        `json:"properties,omitempty"`
	// ResourceSelector, like a report's ScopeSelector, is for the other programs that share these CRDs.
	ResourceSelector *metav1.LabelSelector `json:"resourceSelector,omitempty"`
}

// Outcome is pass, fail, warn, error or skip.
type Outcome string

// The outcomes. Warn is a failure of a policy that is not scored.
const (
	Pass  Outcome = "pass"
	Fail  Outcome = "fail"
	Warn  Outcome = "warn"
	Error Outcome = "error"
	Skip  Outcome = "skip"
)

// Summary counts results by outcome.
type Summary struct {
	Pass  int `json:"pass"`
	Fail  int `json:"fail"`
	Warn  int `json:"warn"`
	Error int `json:"error"`
	Skip  int `json:"skip"`
}

// Add counts one result.
func (s *Summary) Add(outcome Outcome) {
	switch outcome {
	case Pass:
		s.Pass++
	case Fail:
		s.Fail++
	case Warn:
		s.Warn++
	case Error:
		s.Error++
	case Skip:
		s.Skip++
	}
}
