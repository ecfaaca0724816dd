package verify

import (
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/sigstore/sigstore/pkg/signature/kms"
	"github.com/sigstore/sigstore/pkg/signature/options"
	"github.com/theupdateframework/go-tuf/v2/metadata/fetcher"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

const (
	rootRefresh = time.Hour
	// rootTTL carries a trust root through a long outage, but not for ever, since
	// whoever causes the outage would otherwise keep a withdrawn key alive.
	rootTTL    = 30 * 24 * time.Hour
	keyRefresh = time.Minute
	keyTTL     = time.Hour
)

// TUF says where the trust root comes from. The zero value is Sigstore's public repository.
type TUF struct {
	// Mirror is the repository's http, https or file URL.
	Mirror string
	// Root is its initial root.json; default Sigstore's.
	Root []byte
	// CacheDir keeps its files between runs; default nowhere.
	CacheDir string
}

type trustRoot struct {
	root.TrustedMaterial
	id string
}

var noRoot = &trustRoot{TrustedMaterial: &root.BaseTrustedMaterial{}}

func parseTrustRoot(data []byte) (*trustRoot, error) {
	parsed, err := root.NewTrustedRootFromJSON(data)
	id := sha256.Sum256(data)
	return &trustRoot{parsed, string(id[:])}, err
}

// trust is what an authority depends on outside itself, as of now.
type trust struct {
	key  *publicKey
	root *trustRoot
	// keyErr and rootErr are raised only once some evidence needs what is missing,
	// so that an outage never turns a definite refusal into an error.
	keyErr, rootErr error
}

// heldTrust returns an authority's trust if that takes no waiting.
func (v *Verifier) heldTrust(a *Authority) (t trust, ok bool) {
	t, ok = trust{key: a.key, root: v.fixedRoot}, true
	if a.kms != "" {
		t.key, ok = v.keys.Peek(kmsKey{a.kms, a.hash})
	}
	if ok && a.needsRoot && v.fixedRoot == noRoot {
		t.root, ok = v.roots.Peek(struct{}{})
	}
	return t, ok
}

func (v *Verifier) loadTrust(ctx context.Context, a *Authority) trust {
	t := trust{key: a.key, root: v.fixedRoot}
	// Part of the caller's time is kept for finding that the image is not signed at all.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	if a.kms != "" {
		var err error
		if t.key, err = v.keys.Get(ctx, kmsKey{a.kms, a.hash}, func(ctx context.Context) (cache.Entry[*publicKey], error) { return v.loadKey(ctx, a) }); err != nil {
			t.keyErr = unavailable(fmt.Sprintf("key service for %.200s", a.kms), "did not give the public key", err)
		}
	}
	if a.needsRoot && v.fixedRoot == noRoot {
		var err error
		if t.root, err = v.roots.Get(ctx, struct{}{}, v.loadRoot); err != nil {
			t.root, t.rootErr = noRoot, unavailable("TUF repository of the trust root", "did not give a valid trusted_root.json", err)
		}
	}
	return t
}

// unavailable words a failure of a service other than a registry.
func unavailable(party, otherwise string, err error) error {
	_, isNetwork := errors.AsType[*url.Error](err)
	if isNetwork || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, registry.ErrFenced) {
		return registry.Unreachable("the "+party, err)
	}
	return registry.Reworded("the "+party+" "+otherwise, err)
}

// serviceTransport reaches logs and TUF with the registries' certificates, but under their own names.
func serviceTransport(fence *registry.Fence, registries *tls.Config) *http.Transport {
	transport := fence.Transport()
	if transport.TLSClientConfig = registries.Clone(); registries != nil {
		transport.TLSClientConfig.ServerName = ""
	}
	return transport
}

func (v *Verifier) loadRoot(context.Context) (entry cache.Entry[*trustRoot], err error) {
	// The operator chose the mirror, so it is outside the fence.
	transport := serviceTransport(nil, v.opts.Registry.TLS)
	defer transport.CloseIdleConnections()
	if strings.HasPrefix(v.opts.TUF.Mirror, "file://") {
		transport.RegisterProtocol("file", http.NewFileTransport(http.Dir("/")))
	}
	files := fetcher.NewDefaultFetcher()
	files.SetHTTPClient(&http.Client{Transport: transport, Timeout: 10 * time.Second})
	opts := &tuf.Options{
		RepositoryBaseURL: cmp.Or(v.opts.TUF.Mirror, tuf.DefaultMirror), Root: v.opts.TUF.Root, Fetcher: files,
		CachePath: v.opts.TUF.CacheDir, DisableLocalCache: v.opts.TUF.CacheDir == "",
	}
	if opts.Root == nil {
		opts.Root = tuf.DefaultRoot()
	}
	client, err := tuf.New(opts)
	if err != nil && !opts.DisableLocalCache {
		// What an earlier run left serves through an outage, until it expires.
		opts.ForceCache = true
		client, err = tuf.New(opts)
	}
	if err != nil {
		return entry, err
	}
	data, err := client.GetTarget("trusted_root.json")
	if err != nil {
		return entry, err
	}
	loaded, err := parseTrustRoot(data)
	return cache.Entry[*trustRoot]{Value: loaded, TTL: rootTTL, RefreshAfter: rootRefresh}, err
}

type kmsKey struct {
	uri  string
	hash crypto.Hash
}

// loadKey asks a key service for the public key alone; signatures are verified here.
func (v *Verifier) loadKey(ctx context.Context, a *Authority) (entry cache.Entry[*publicKey], err error) {
	// These two name their host in the policy, and their libraries dial it themselves.
	if scheme, rest, _ := strings.Cut(a.kms, "://"); scheme == "awskms" || scheme == "azurekms" {
		authority, _, _ := strings.Cut(rest, "/")
		service, err := url.Parse("https://" + authority)
		if err == nil {
			err = v.opts.Registry.Fence.CheckHost(ctx, service.Hostname())
		}
		if err != nil {
			return entry, err
		}
	}
	// A client holds connections and has no Close, so it is kept while it works.
	service, err := v.services.Get(ctx, a.kms, func(ctx context.Context) (cache.Entry[kms.SignerVerifier], error) {
		service, err := kms.Get(context.WithoutCancel(ctx), a.kms, crypto.SHA256)
		return cache.Entry[kms.SignerVerifier]{Value: service, TTL: rootTTL}, err
	})
	if err != nil {
		return entry, err
	}
	raw, err := service.PublicKey(options.WithContext(ctx))
	if err != nil {
		v.services.Remove(a.kms)
		return entry, err
	}
	key, err := newPublicKey(raw, a.hash)
	return cache.Entry[*publicKey]{Value: key, TTL: keyTTL, RefreshAfter: keyRefresh}, err
}
