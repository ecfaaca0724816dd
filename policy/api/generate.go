package api

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Generation creates objects when the rule matches.
type Generation struct {
	GeneratePattern `json:",inline"`
	ForEach         []ForEachGeneration `json:"foreach,omitempty"`
	// Synchronize keeps the objects in step with the rule, its source and its trigger.
	Synchronize bool `json:"synchronize,omitempty"`
	// GenerateExisting also triggers the rule for objects that predate the policy.
	GenerateExisting *bool `json:"generateExisting,omitempty"`
	// OrphanDownstreamOnPolicyDelete keeps synchronized objects when the rule is deleted.
	OrphanDownstreamOnPolicyDelete bool `json:"orphanDownstreamOnPolicyDelete,omitempty"`
}

// GeneratePattern names what to create and gives its content as data, a clone or a list of clones.
type GeneratePattern struct {
	ResourceSpec `json:",inline"`
	Data         *apiextensionsv1.JSON `json:"data,omitempty"`
	Clone        ObjectReference       `json:"clone,omitzero"`
	CloneList    CloneList             `json:"cloneList,omitzero"`
}

// CloneList selects the objects to copy.
type CloneList struct {
	Namespace string                `json:"namespace,omitempty"`
	Kinds     []string              `json:"kinds,omitempty"`
	Selector  *metav1.LabelSelector `json:"selector,omitempty"`
}

// ForEachGeneration creates objects for each element of a list.
type ForEachGeneration struct {
	Loop            `json:",inline"`
	GeneratePattern `json:",inline"`
}
