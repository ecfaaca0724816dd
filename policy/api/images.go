package api

// ImageVerification demands signatures and attestations of the images it selects.
type ImageVerification struct {
	// Type is Cosign (the default) or SigstoreBundle. Notary is refused.
	Type                string   `json:"type,omitempty"`
	ImageReferences     []string `json:"imageReferences,omitempty"`
	SkipImageReferences []string `json:"skipImageReferences,omitempty"`
	// FailureAction is Audit or Enforce.
	FailureAction string `json:"failureAction,omitempty"`
	// Attestors must each be satisfied by the image's signatures.
	Attestors    []AttestorSet `json:"attestors,omitempty"`
	Attestations []Attestation `json:"attestations,omitempty"`
	// Validate holds conditions over the named attestations.
	Validate *ImageValidation `json:"validate,omitempty"`
	// Repository holds the signatures, if the image's own does not.
	Repository string `json:"repository,omitempty"`
	// CosignOCI11 also looks for old-format signatures among the image's referrers.
	CosignOCI11 bool `json:"cosignOCI11,omitempty"`
	// MutateDigest appends the verified digest to a tag.
	// +kubebuilder:default=true
	MutateDigest *bool `json:"mutateDigest,omitempty"`
	// VerifyDigest refuses an image that has no digest.
	// +kubebuilder:default=true
	VerifyDigest *bool `json:"verifyDigest,omitempty"`
	// Required demands that every selected image was verified, which the gate always does.
	// +kubebuilder:default=true
	Required *bool `json:"required,omitempty"`
	// +kubebuilder:default=true
	UseCache                 *bool                     `json:"useCache,omitempty"`
	ImageRegistryCredentials *ImageRegistryCredentials `json:"imageRegistryCredentials,omitempty"`

	// Image is the older spelling of imageReferences. The fields after it are that of one attestor.
	Image                string            `json:"image,omitempty"`
	Key                  string            `json:"key,omitempty"`
	Roots                string            `json:"roots,omitempty"`
	Subject              string            `json:"subject,omitempty"`
	Issuer               string            `json:"issuer,omitempty"`
	AdditionalExtensions map[string]string `json:"additionalExtensions,omitempty"`
	Annotations          map[string]string `json:"annotations,omitempty"`
}

// ImageValidation refuses an image when its conditions hold.
type ImageValidation struct {
	Message string `json:"message,omitempty"`
	Deny    *Deny  `json:"deny,omitempty"`
}

// Attestation demands a signed statement of one predicate type.
type Attestation struct {
	// Name makes the predicate a variable for validate.
	Name string `json:"name,omitempty"`
	Type string `json:"type,omitempty"`
	// PredicateType is the older spelling of type.
	PredicateType string `json:"predicateType,omitempty"`
	// Attestors default to those of the enclosing entry.
	Attestors []AttestorSet `json:"attestors,omitempty"`
	// Conditions read the predicate's fields as variables.
	Conditions []Conditions `json:"conditions,omitempty"`
}

// ImageRegistryCredentials says how to log in to registries.
type ImageRegistryCredentials struct {
	AllowInsecureRegistry bool `json:"allowInsecureRegistry,omitempty"`
	// Providers are default, amazon, azure, google and github.
	Providers []string `json:"providers,omitempty"`
	// Secrets are pull secrets, written name (in the gate's namespace) or namespace/name.
	Secrets []string `json:"secrets,omitempty"`
}

// ImageExtractor finds images in an object.
type ImageExtractor struct {
	// Path is slash-separated, with * for every item of a list or map.
	Path string `json:"path"`
	// Value is the field at the path that holds the image, if the path ends at an object.
	Value string `json:"value,omitempty"`
	// Name groups the images in the variable images. It defaults to custom.
	Name string `json:"name,omitempty"`
	// Key is the field at the path that names each image.
	Key string `json:"key,omitempty"`
	// JMESPath turns the value found into an image reference.
	JMESPath string `json:"jmesPath,omitempty"`
}
