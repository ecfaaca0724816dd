package verify

// AuthoritySpec describes whom to trust: a Key, a KMS key, or certificates by any
// of Certificate, CertificateChain and Keyless. Keys and certificates are PEM text.
type AuthoritySpec struct {
	// Key is one public key; see [SplitKeys].
	Key string
	// KMS is an awskms://, azurekms://, gcpkms:// or hashivault:// URI.
	KMS string
	// Certificate is the signer's certificate. CertificateChain, root last, must have
	// issued it; alone, it trusts any certificate that it issued.
	Certificate, CertificateChain string
	// Keyless trusts certificates by the identity in them.
	Keyless *Keyless

	// SignatureAlgorithm is the hash used with a key: sha224, sha256 (default), sha384 or sha512.
	SignatureAlgorithm string
	// Annotations must all be among the signed annotations of a signature. They do not apply to attestations.
	Annotations map[string]string

	// IgnoreTlog drops the need for a transparency log entry.
	IgnoreTlog bool
	// RekorURL is asked for the entry of an older signature that carries none.
	RekorURL string
	// RekorKey replaces the trust root's log keys.
	RekorKey string
	// IgnoreSCT drops the need for a certificate to prove that it was logged.
	IgnoreSCT bool
	// CTLogKey replaces the trust root's certificate log keys.
	CTLogKey string
	// TSAChain replaces the trust root's timestamp authorities, and makes a timestamp necessary.
	TSAChain string
	// RequireTimestamp makes an RFC 3161 timestamp necessary.
	RequireTimestamp bool
}

// Keyless is a certificate identity. Every field that is set must hold.
type Keyless struct {
	// Subject and Issuer may have the wildcards * and ?.
	Subject, Issuer string
	// SubjectRegExp and IssuerRegExp match anywhere unless anchored, as in cosign.
	SubjectRegExp, IssuerRegExp string
	// Extensions maps Fulcio extensions, by name (githubWorkflowRepository) or OID, to values with wildcards.
	Extensions map[string]string
	// Literal turns the wildcards off.
	Literal bool
	// Roots replaces the trust root's certificate authorities. Intermediates may link
	// a certificate to them, but are not trusted themselves.
	Roots, Intermediates string
}
