package api

import apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

// ContextEntry defines a variable from exactly one source. It is loaded only when read.
type ContextEntry struct {
	Name            string           `json:"name"`
	Variable        *Variable        `json:"variable,omitempty"`
	ConfigMap       *ObjectReference `json:"configMap,omitempty"`
	APICall         *ContextAPICall  `json:"apiCall,omitempty"`
	ImageRegistry   *ImageRegistry   `json:"imageRegistry,omitempty"`
	GlobalReference *GlobalReference `json:"globalReference,omitempty"`
}

// Variable is a value, an expression over it or over the other variables, and a default.
type Variable struct {
	Value    *apiextensionsv1.JSON `json:"value,omitempty"`
	JMESPath string                `json:"jmesPath,omitempty"`
	Default  *apiextensionsv1.JSON `json:"default,omitempty"`
}

// ObjectReference names an object whose kind follows from its place.
type ObjectReference struct {
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// APICall is a request to the API server (urlPath) or to another service.
type APICall struct {
	URLPath string `json:"urlPath,omitempty"`
	// +kubebuilder:default=GET
	Method string `json:"method,omitempty"`
	// Data is the body of a POST.
	Data    []RequestData `json:"data,omitempty"`
	Service *ServiceCall  `json:"service,omitempty"`
}

// ContextAPICall is an APICall with an expression over its reply and a default for failure.
type ContextAPICall struct {
	APICall  `json:",inline"`
	JMESPath string                `json:"jmesPath,omitempty"`
	Default  *apiextensionsv1.JSON `json:"default,omitempty"`
}

// RequestData is one member of a JSON body.
type RequestData struct {
	Key   string                `json:"key"`
	Value *apiextensionsv1.JSON `json:"value"`
}

// ServiceCall is a request to a service that answers in JSON.
type ServiceCall struct {
	URL      string       `json:"url"`
	Headers  []HTTPHeader `json:"headers,omitempty"`
	CABundle string       `json:"caBundle,omitempty"`
}

// HTTPHeader is one header of a service call.
type HTTPHeader struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// ImageRegistry reads an image's manifest and configuration.
type ImageRegistry struct {
	Reference                string                    `json:"reference"`
	JMESPath                 string                    `json:"jmesPath,omitempty"`
	ImageRegistryCredentials *ImageRegistryCredentials `json:"imageRegistryCredentials,omitempty"`
}

// GlobalReference reads a GlobalContextEntry, or with name.projection one of its projections.
type GlobalReference struct {
	Name     string `json:"name"`
	JMESPath string `json:"jmesPath,omitempty"`
}

// Conditions hold when all of All do, and one of Any if it is given.
type Conditions struct {
	Any []Condition `json:"any,omitzero"`
	All []Condition `json:"all,omitempty"`
}

// Condition compares a key with a value.
type Condition struct {
	Key      *apiextensionsv1.JSON `json:"key,omitempty"`
	Operator string                `json:"operator,omitempty"`
	Value    *apiextensionsv1.JSON `json:"value,omitempty"`
	Message  string                `json:"message,omitempty"`
}
