package api

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MatchResources selects requests by any or all of some filters, or by one bare filter.
type MatchResources struct {
	Any            []ResourceFilter `json:"any,omitempty"`
	All            []ResourceFilter `json:"all,omitempty"`
	ResourceFilter `json:",inline"`
}

// ResourceFilter selects requests by their object and their sender.
type ResourceFilter struct {
	Resources ResourceDescription `json:"resources,omitzero"`
	Subjects  []rbacv1.Subject    `json:"subjects,omitempty"`
	// Roles are written namespace:name.
	Roles        []string `json:"roles,omitempty"`
	ClusterRoles []string `json:"clusterRoles,omitempty"`
}

// ResourceDescription selects objects. Every field that is set must match.
type ResourceDescription struct {
	// Kinds are written [[group/]version/]Kind[/subresource].
	Kinds []string `json:"kinds,omitempty"`
	// Name is the older spelling of names.
	Name              string                `json:"name,omitempty"`
	Names             []string              `json:"names,omitempty"`
	Namespaces        []string              `json:"namespaces,omitempty"`
	Annotations       map[string]string     `json:"annotations,omitempty"`
	Selector          *metav1.LabelSelector `json:"selector,omitempty"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// Operations are CREATE, UPDATE, DELETE and CONNECT.
	Operations []string `json:"operations,omitempty"`
}
