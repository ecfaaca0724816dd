package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the API group of policies and exceptions.
const Group = "kyverno.io"

// The resources, each in the version that is stored.
var (
	ClusterPolicies  = schema.GroupVersionResource{Group: Group, Version: "v1", Resource: "clusterpolicies"}
	Policies         = schema.GroupVersionResource{Group: Group, Version: "v1", Resource: "policies"}
	PolicyExceptions = schema.GroupVersionResource{Group: Group, Version: "v2", Resource: "policyexceptions"}
)

// AddToScheme registers policies and exceptions for typed clients.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(Policies.GroupVersion(), &Policy{}, &PolicyList{}, &ClusterPolicy{}, &ClusterPolicyList{})
	scheme.AddKnownTypes(PolicyExceptions.GroupVersion(), &PolicyException{}, &PolicyExceptionList{})
	metav1.AddToGroupVersion(scheme, Policies.GroupVersion())
	metav1.AddToGroupVersion(scheme, PolicyExceptions.GroupVersion())
	return nil
}

// PolicyList is a list of Policies.
// +kubebuilder:object:root=true
type PolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Policy `json:"items"`
}

// ClusterPolicyList is a list of ClusterPolicies.
// +kubebuilder:object:root=true
type ClusterPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ClusterPolicy `json:"items"`
}

// PolicyExceptionList is a list of PolicyExceptions.
// +kubebuilder:object:root=true
type PolicyExceptionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PolicyException `json:"items"`
}
