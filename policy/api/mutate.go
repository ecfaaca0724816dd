package api

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Mutation patches the request's object or, with targets, objects that already exist.
type Mutation struct {
	Patch   `json:",inline"`
	ForEach []ForEachMutation `json:"foreach,omitempty"`
	Targets []Target          `json:"targets,omitempty"`
	// MutateExistingOnPolicyUpdate also patches the targets when the policy is created or changed.
	MutateExistingOnPolicyUpdate *bool `json:"mutateExistingOnPolicyUpdate,omitempty"`
}

// Patch is a strategic merge patch with anchors, or RFC 6902 operations as YAML text.
type Patch struct {
	PatchStrategicMerge *apiextensionsv1.JSON `json:"patchStrategicMerge,omitempty"`
	PatchesJSON6902     string                `json:"patchesJson6902,omitempty"`
}

// ForEachMutation patches the object once for each element of a list.
type ForEachMutation struct {
	Loop  `json:",inline"`
	Patch `json:",inline"`
	// Order is Ascending or Descending.
	Order   string                `json:"order,omitempty"`
	ForEach *apiextensionsv1.JSON `json:"foreach,omitempty"`
}

// ResourceSpec names an object.
type ResourceSpec struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	UID        string `json:"uid,omitempty"`
}

// Target selects existing objects to patch. Each becomes the variable target.
type Target struct {
	ResourceSpec  `json:",inline"`
	Selector      *metav1.LabelSelector `json:"selector,omitempty"`
	Context       []ContextEntry        `json:"context,omitempty"`
	Preconditions *apiextensionsv1.JSON `json:"preconditions,omitempty"`
}
