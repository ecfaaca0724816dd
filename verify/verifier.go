// Package verify answers one question: does this image digest carry a signature or
// an attestation that this authority trusts? It reads cosign's tags and Sigstore
// bundles alike.
//
// Start with [NewAuthority], [New] and [Verifier.Verify].
package verify

import (
	"context"
	"errors"
	"time"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

// Options configures a [Verifier]. The zero value reads public registries and trusts public Sigstore.
type Options struct {
	Registry registry.Options
	// TrustedRoot is a trusted_root.json to use instead of fetching one through TUF.
	TrustedRoot []byte
	// PassTTL is how long a pass is reused; default one hour.
	PassTTL time.Duration
	// NoCache makes every query behave as if it had NoCache set.
	NoCache bool
	// MaxEntries and MaxBytes bound the cache of results; default 50,000 and 128 MiB.
	MaxEntries int
	MaxBytes   int64
	// Now is the clock of the caches; default time.Now.
	Now func() time.Time
}

// Verifier resolves and verifies images. It is safe for concurrent use.
type Verifier struct{ registry *registry.Client }

var errPending = errors.New("the verifier is not linked")

// New checks the options and returns a verifier. It makes no request.
func New(opts Options) (*Verifier, error) { return &Verifier{}, nil }

// Registry returns the client that the verifier reads with.
func (v *Verifier) Registry() *registry.Client { return v.registry }

// Resolve returns the image with its Digest set. An image that has one costs
// nothing. With fresh, the registry is asked whatever the tag TTL.
func (v *Verifier) Resolve(ctx context.Context, image registry.Image, creds registry.Credentials, fresh bool) (registry.Image, error) {
	return image, errPending
}

// Verify answers a query. A refusal is a Result; an error means that it could not
// find out, and is short, stable and free of credentials and replies. Concurrent
// queries about one digest share its evidence, whatever their authorities.
func (v *Verifier) Verify(ctx context.Context, q Query) (*Result, error) { return nil, errPending }

// Cached returns what Verify would if that needs no waiting, and otherwise nil.
func (v *Verifier) Cached(q Query) *Result { return nil }

// Prefetch starts to fetch the evidence that q needs and returns at once, so that
// queries asked one after another still fetch side by side. It ignores q.Authority.
func (v *Verifier) Prefetch(ctx context.Context, q Query) {}

// CacheStats describes the cache of results.
func (v *Verifier) CacheStats() cache.Stats { return cache.Stats{} }

// Authority is one compiled, immutable statement of whom to trust.
type Authority struct{ fingerprint string }

// NewAuthority checks and compiles a spec. It does no I/O.
func NewAuthority(spec AuthoritySpec) (*Authority, error) { return &Authority{}, nil }

// Fingerprint is equal for authorities that trust the same.
func (a *Authority) Fingerprint() string { return a.fingerprint }

// SplitKeys returns each public key of a PEM text as its own PEM.
func SplitKeys(text string) ([]string, error) { return nil, errPending }
