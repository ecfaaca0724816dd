// Package verify answers one question: does this image digest carry a signature or
// an attestation that this authority trusts? It reads cosign's tags and Sigstore
// bundles alike.
//
// Start with [NewAuthority], [New] and [Verifier.Verify].
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sigstore/sigstore/pkg/signature/kms"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

// Options configures a [Verifier]. The zero value reads public registries and trusts public Sigstore.
type Options struct {
	// Registry also lends its Fence to transparency logs and key services, and its TLS to logs and TUF.
	Registry registry.Options
	// TrustedRoot is a trusted_root.json to use instead of fetching one through TUF.
	TrustedRoot []byte
	// TUF is asked for the trust root when an authority first needs it.
	TUF TUF
	// PassTTL is how long a pass is reused; default one hour.
	PassTTL time.Duration
	// NoCache makes every query behave as if it had NoCache set.
	NoCache bool
	// MaxEntries and MaxBytes bound the cache of results; default 50,000, and 128 MiB or an eighth
	// of GOMEMLIMIT if that is more. One result's predicates may take 96 MiB, or three quarters of more.
	MaxEntries int
	MaxBytes   int64
	// OnQuery is told of each query that Verify has to work out, from any goroutine.
	OnQuery func(Query)
	// Now is the clock of the caches and of certificates with no proven time; default time.Now.
	Now func() time.Time
}

// Verifier resolves and verifies images. It is safe for concurrent use.
type Verifier struct {
	opts         Options
	registry     *registry.Client
	logTransport http.RoundTripper
	fixedRoot    *trustRoot
	// listed, layers and trees are the room for listings, for their layers and for decoding predicates.
	listed, layers, trees room

	results  *cache.Cache[resultKey, *Result]
	listings *cache.Cache[listingKey, listing]
	roots    *cache.Cache[struct{}, *trustRoot]
	keys     *cache.Cache[kmsKey, *publicKey]
	services *cache.Cache[string, kms.SignerVerifier]
}

// resultKey holds everything that a result depends on.
type resultKey struct {
	registry, path, digest, credentials, repository string
	authority, key, root, predicateType, fields     string
	oci11, bundles, noCache, recheck                bool
}

func keyOf(q *Query, t *trust) resultKey {
	key := resultKey{
		q.Image.Registry, q.Image.Path, q.Image.Digest, q.Credentials.ID(), q.Repository,
		q.Authority.fingerprint, "", t.root.id, q.PredicateType, q.Fields,
		q.OCI11, q.SigstoreBundle, q.NoCache, q.Recheck,
	}
	if t.key != nil && q.Authority.kms != "" {
		key.key = t.key.name
	}
	return key
}

// New checks the options and returns a verifier. It makes no request.
func New(opts Options) (*Verifier, error) {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Registry.Now == nil {
		opts.Registry.Now = opts.Now
	}
	opts.PassTTL = cmp.Or(opts.PassTTL, time.Hour)
	client, err := registry.New(opts.Registry)
	if err != nil {
		return nil, err
	}
	opts.MaxBytes = cmp.Or(opts.MaxBytes, defaultCacheBytes())
	treeBytes := max(opts.MaxBytes, 128<<20) * 3 / 4
	small := cache.Options{Now: opts.Now}
	v := &Verifier{
		opts: opts, registry: client, logTransport: serviceTransport(opts.Registry.Fence, opts.Registry.TLS), fixedRoot: noRoot,
		listed:   newRoom(3*registry.MaxListingBytes, 2*registry.MaxListingBytes),
		layers:   newRoom(2*registry.MaxBlobBytes, registry.MaxBlobBytes),
		trees:    newRoom(treeBytes, treeBytes),
		results:  cache.New[resultKey, *Result](cache.Options{MaxEntries: cmp.Or(opts.MaxEntries, 50_000), MaxBytes: opts.MaxBytes, Now: opts.Now}),
		listings: cache.New[listingKey, listing](cache.Options{MaxEntries: 4096, MaxBytes: 32 << 20, StopUnwanted: true, Now: opts.Now}),
		roots:    cache.New[struct{}, *trustRoot](small),
		keys:     cache.New[kmsKey, *publicKey](small),
		services: cache.New[string, kms.SignerVerifier](small),
	}
	if opts.TrustedRoot != nil {
		if v.fixedRoot, err = parseTrustRoot(opts.TrustedRoot); err != nil {
			return nil, fmt.Errorf("trusted root: %w", err)
		}
	}
	return v, nil
}

// Registry returns the client that the verifier reads with.
func (v *Verifier) Registry() *registry.Client { return v.registry }

// CacheStats describes the cache of results.
func (v *Verifier) CacheStats() cache.Stats { return v.results.Stats() }

// Resolve returns the image with its Digest set. An image that has one costs
// nothing. With fresh, the registry is asked whatever the tag TTL.
func (v *Verifier) Resolve(ctx context.Context, image registry.Image, creds registry.Credentials, fresh bool) (registry.Image, error) {
	if image.Digest != "" {
		return image, nil
	}
	found, err := v.registry.Describe(ctx, image, creds, fresh)
	return image.WithDigest(found.Digest), err
}

// Cached returns what Verify would if that needs no waiting, and otherwise nil.
func (v *Verifier) Cached(q Query) *Result {
	if q.Authority == nil {
		return nil
	}
	t, ok := v.heldTrust(q.Authority)
	if !ok {
		return nil
	}
	result, _ := v.results.Peek(keyOf(&q, &t))
	return result
}

// Verify answers a query. A refusal is a Result; an error means that it could not
// find out, and is short, stable and free of credentials and replies. Concurrent
// queries about one digest share its evidence, whatever their authorities.
func (v *Verifier) Verify(ctx context.Context, q Query) (*Result, error) {
	if result := v.Cached(q); result != nil {
		return result, nil
	}
	if q.Authority == nil {
		return nil, errNoAuthority
	}
	if v.opts.OnQuery != nil {
		v.opts.OnQuery(q)
	}
	ctx, s, err := v.begin(ctx, q)
	if err != nil {
		return nil, err
	}
	key := keyOf(&s.Query, &s.trust)
	result, err := v.results.Get(ctx, key, func(ctx context.Context) (cache.Entry[*Result], error) {
		entry, _, err := s.answer(ctx)
		if s.NoCache {
			entry.TTL = 0
		} else if s.Recheck && err == nil {
			usual := key
			usual.recheck = false
			v.results.Put(usual, entry)
			entry.TTL, entry.RefreshAfter = min(entry.TTL, refusalTTL), 0
		}
		return entry, err
	})
	if err != nil && err == ctx.Err() && q.Authority.rekor != nil { //nolint:errorlint // a wrapped one has its name
		return nil, registry.Unreachable("registry "+s.host+" or the transparency log "+q.Authority.rekor.Host, err)
	}
	return result, v.registry.Named(ctx, s.store, err)
}

var errNoAuthority = errors.New("the query has no authority")

// begin does what comes before work that other callers may join.
func (v *Verifier) begin(ctx context.Context, q Query) (_ context.Context, s *search, err error) {
	q.NoCache = q.NoCache || v.opts.NoCache
	s = &search{Query: q, v: v}
	// Parsing again keeps a hand-made Image from reaching a URL unchecked.
	s.store, err = registry.ParseImage(cmp.Or(q.Repository, q.Image.Name()) + "@" + q.Image.Digest)
	if q.Repository != "" && (err != nil || s.store.Tag != "") {
		err = fmt.Errorf("signature repository %.300q is not a repository name", q.Repository)
	}
	if s.host = v.registry.Host(s.store); err == nil {
		ctx, err = registry.Pace(ctx)
	}
	if err == nil && q.Authority != nil {
		s.trust = v.loadTrust(ctx, q.Authority)
	}
	return ctx, s, v.registry.Named(ctx, s.store, err)
}

// Prefetch starts to fetch the evidence that q needs, unless it is large, and returns at once,
// so that queries asked one after another still fetch side by side. It ignores q.Authority.
func (v *Verifier) Prefetch(ctx context.Context, q Query) {
	if q.Authority = nil; q.NoCache || v.opts.NoCache {
		return
	}
	go func() {
		ctx, s, err := v.begin(ctx, q)
		if err != nil {
			return
		}
		each(slices.Concat(s.sources()...), func(_ int, source Format) {
			items, _, _ := s.needed(s.list(ctx, source, smallBytes))
			each(items, func(_ int, it item) {
				if it.err == nil && it.layer.Size <= smallBytes {
					_, _ = v.registry.Blob(ctx, s.store, q.Credentials, it.layer)
				}
			})
		})
	}()
}

// Inspect is Verify with no cached result, and with each piece of evidence that it looked at.
// It decodes no predicate: the findings hold their text. They come with an error too.
func (v *Verifier) Inspect(ctx context.Context, q Query) (*Result, []*Finding, error) {
	if q.Authority == nil {
		return nil, nil, errNoAuthority
	}
	ctx, s, err := v.begin(ctx, q)
	if err != nil {
		return nil, nil, err
	}
	s.inspect = true
	entry, findings, err := s.answer(ctx)
	return entry.Value, findings, err
}

// List returns every signature and attestation of q.Image, with none of them verified.
// It reads only q's Image, Credentials and Repository. The findings come with an error too.
func (v *Verifier) List(ctx context.Context, q Query) ([]*Finding, error) {
	q.Authority = nil
	ctx, s, err := v.begin(ctx, q)
	if err != nil {
		return nil, err
	}
	s.inspect = true
	return s.gather(ctx)
}
