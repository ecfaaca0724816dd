package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GlobalContextEntry is data that the gate keeps in memory for every ClusterPolicy to read.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=gctxentry,categories=kyverno
// +kubebuilder:subresource:status
// +kubebuilder:metadata:annotations="versions=v2 v2beta1 v2alpha1"
// +kubebuilder:printcolumn:name=READY,type=string,JSONPath=`.status.conditions[?(@.type == "Ready")].status`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="REFRESH INTERVAL",type=string,JSONPath=`.spec.apiCall.refreshInterval`
// +kubebuilder:printcolumn:name="LAST REFRESH",type=date,JSONPath=`.status.lastRefreshTime`
type GlobalContextEntry struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   GlobalContextSpec   `json:"spec"`
	Status GlobalContextStatus `json:"status,omitzero"`
}

// GlobalContextSpec says where an entry's data comes from.
// +kubebuilder:validation:XValidation:rule="has(self.kubernetesResource) != has(self.apiCall)",message="needs exactly one of kubernetesResource and apiCall"
type GlobalContextSpec struct {
	KubernetesResource *WatchedResource `json:"kubernetesResource,omitempty"`
	APICall            *RepeatedCall    `json:"apiCall,omitempty"`
	// +listType=map
	// +listMapKey=name
	Projections []Projection `json:"projections,omitempty"`
}

// WatchedResource is the objects of one resource, in one namespace or in all.
type WatchedResource struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
}

// RepeatedCall is an APICall that is made at an interval.
// +kubebuilder:validation:XValidation:rule="has(self.urlPath) != has(self.service)",message="needs exactly one of urlPath and service"
type RepeatedCall struct {
	APICall `json:",inline"`
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a positive duration"
	RefreshInterval *metav1.Duration `json:"refreshInterval,omitempty"`
	// RetryLimit is how many calls in a row may fail before the last reply is given up.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	RetryLimit int `json:"retryLimit,omitempty"`
}

// Projection is a JMESPath over an entry's data, which policies read as entry.name.
type Projection struct {
	Name     string `json:"name"`
	JMESPath string `json:"jmesPath"`
}

// GlobalContextStatus is written by the gate.
type GlobalContextStatus struct {
	Conditions      []metav1.Condition `json:"conditions,omitempty"`
	LastRefreshTime *metav1.Time       `json:"lastRefreshTime,omitempty"`
	// Ready repeats the condition, for scripts written before there was one.
	Ready *bool `json:"ready,omitempty"`
}
