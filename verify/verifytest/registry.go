// Package verifytest is an in-process registry and signers that write cosign's
// formats, for tests, benchmarks and the demo.
//
// Start with [NewRegistry], [Registry.PushImage] and [NewKeySigner]. Like
// net/http/httptest, it panics when it cannot set something up.
package verifytest

import (
	"net/http"
	"time"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

// RegistryOptions configures a [Registry]. The zero value is open, plain HTTP and has no referrers API.
type RegistryOptions struct {
	Addr               string        // default 127.0.0.1:0
	Referrers          bool          // serve the referrers API
	Delay              time.Duration // before each reply
	Bearer             bool          // want a token per repository
	Username, Password string        // want these, for the token if Bearer is set
	TLS                bool          // serve HTTPS; see Registry.CA
}

// Registry is an OCI registry on loopback. Its own Push and Sign methods are neither counted nor delayed.
type Registry struct {
	Host string // such as "127.0.0.1:41234"
}

// NewRegistry starts a registry.
func NewRegistry(opts RegistryOptions) *Registry { return &Registry{} }

// Close stops the registry.
func (r *Registry) Close() {}

// Options returns client options that reach this registry.
func (r *Registry) Options() registry.Options { return registry.Options{AllowHTTP: true} }

// CA returns the PEM certificate that a TLS registry is trusted by.
func (r *Registry) CA() []byte { return nil }

// DockerConfig returns a .dockerconfigjson with the current password.
func (r *Registry) DockerConfig() []byte { return nil }

// SetPassword changes the password and revokes all tokens.
func (r *Registry) SetPassword(password string) {}

// Requests returns "METHOD path" for each request since the last call.
func (r *Registry) Requests() []string { return nil }

// Intercept lets fault see each request first; it returns true if it has answered. Nil removes it.
func (r *Registry) Intercept(fault func(http.ResponseWriter, *http.Request) bool) {}

// PushImage pushes a new, unique image as "repo:tag", moving the tag if it exists.
// The result has both Tag and Digest.
func (r *Registry) PushImage(repoTag string) registry.Image { return registry.Image{} }

// PushIndex pushes an index of new images for linux/amd64 and linux/arm64.
func (r *Registry) PushIndex(repoTag string) (index registry.Image, platforms []registry.Image) {
	return
}

// Format is how evidence is stored.
type Format int

// The storage formats.
const (
	Legacy Format = iota // cosign 2: .sig and .att tags
	Bundle               // cosign 3: Sigstore bundles as referrers
)

// Sign adds a signature to an image. Annotations may be nil.
func (r *Registry) Sign(image registry.Image, s *Signer, format Format, annotations map[string]string) {
}

// Attest adds an attestation whose predicate is the JSON encoding of predicate.
func (r *Registry) Attest(image registry.Image, s *Signer, format Format, predicateType string, predicate any) {
}

// Signer signs with a key or with a certificate.
type Signer struct{}

// NewKeySigner returns a signer with a new key and no transparency log.
func NewKeySigner() *Signer { return &Signer{} }

// PublicKey returns the signer's key as PEM.
func (s *Signer) PublicKey() string { return "" }

// Spec describes an authority that trusts this signer.
func (s *Signer) Spec() verify.AuthoritySpec { return verify.AuthoritySpec{} }

// At returns the same signer, with its log entries and timestamps made at t.
func (s *Signer) At(t time.Time) *Signer { return s }

// Sigstore is a certificate authority, a certificate log, a transparency log and a timestamp authority.
type Sigstore struct{}

// NewSigstore returns a Sigstore with new keys.
func NewSigstore() *Sigstore { return &Sigstore{} }

// TrustedRoot returns its trusted_root.json.
func (s *Sigstore) TrustedRoot() []byte { return nil }

// KeySigner returns a signer with a new key whose signatures are logged.
func (s *Sigstore) KeySigner() *Signer { return &Signer{} }

// Keyless returns a signer whose certificates name an email address or a URI.
// Extensions maps OIDs to values, and may be nil.
func (s *Sigstore) Keyless(subject, issuer string, extensions map[string]string) *Signer {
	return &Signer{}
}
