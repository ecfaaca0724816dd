package api

import apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

// AttestorSet is satisfied by count distinct signers among its entries, or by all entries.
type AttestorSet struct {
	Count   *int       `json:"count,omitempty"`
	Entries []Attestor `json:"entries,omitempty"`
}

// Attestor is exactly one of keys, certificates, keyless and a nested set.
type Attestor struct {
	Keys         *KeyAttestor         `json:"keys,omitempty"`
	Certificates *CertificateAttestor `json:"certificates,omitempty"`
	Keyless      *KeylessAttestor     `json:"keyless,omitempty"`
	// Attestor is a nested AttestorSet.
	Attestor *apiextensionsv1.JSON `json:"attestor,omitempty"`
	// Annotations must all be on the signature.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Repository holds this attestor's signatures.
	Repository string `json:"repository,omitempty"`
	// +kubebuilder:default=sha256
	SignatureAlgorithm string `json:"signatureAlgorithm,omitempty"`
}

// Logs configures the transparency logs that vouch for a signature.
type Logs struct {
	Rekor *Rekor `json:"rekor,omitempty"`
	CTLog *CTLog `json:"ctlog,omitempty"`
}

// KeyAttestor trusts public keys: inline, in a Secret's cosign.pub, or in a key service.
type KeyAttestor struct {
	// PublicKeys is one or more PEM blocks, k8s://namespace/name, or a KMS URI.
	PublicKeys string           `json:"publicKeys,omitempty"`
	Secret     *ObjectReference `json:"secret,omitempty"`
	KMS        string           `json:"kms,omitempty"`
	// +kubebuilder:default=sha256
	SignatureAlgorithm string `json:"signatureAlgorithm,omitempty"`
	Logs               `json:",inline"`
}

// CertificateAttestor trusts a certificate, or any issued under a chain.
type CertificateAttestor struct {
	Cert      string `json:"cert,omitempty"`
	CertChain string `json:"certChain,omitempty"`
	Logs      `json:",inline"`
}

// KeylessAttestor trusts an identity that Fulcio certified.
type KeylessAttestor struct {
	Subject       string `json:"subject,omitempty"`
	SubjectRegExp string `json:"subjectRegExp,omitempty"`
	Issuer        string `json:"issuer,omitempty"`
	IssuerRegExp  string `json:"issuerRegExp,omitempty"`
	// Roots replace the trust root's certificate authorities.
	Roots                string            `json:"roots,omitempty"`
	AdditionalExtensions map[string]string `json:"additionalExtensions,omitempty"`
	Logs                 `json:",inline"`
}

// Rekor configures the signature log. Its proof is required unless ignoreTlog is set.
type Rekor struct {
	URL        string `json:"url,omitempty"`
	PubKey     string `json:"pubkey,omitempty"`
	IgnoreTlog bool   `json:"ignoreTlog,omitempty"`
}

// CTLog configures the certificate log and the timestamp authority.
type CTLog struct {
	IgnoreSCT    bool   `json:"ignoreSCT,omitempty"`
	PubKey       string `json:"pubkey,omitempty"`
	TSACertChain string `json:"tsaCertChain,omitempty"`
}
