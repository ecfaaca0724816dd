// Package registry reads images and their evidence from OCI registries, within
// limits and with credentials kept to where they belong.
//
// Start with [ParseImage] and [New].
package registry

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/attestgate/attestgate/cache"
)

// Options configures a [Client]. The zero value reads public registries over HTTPS.
type Options struct {
	// AllowHTTP lets a registry that does not speak TLS be read over plain HTTP.
	AllowHTTP bool
	// AllowLocalHTTP does so for localhost and private addresses, without credentials.
	AllowLocalHTTP bool
	// TLS holds private CAs and a client certificate; nil trusts the system's roots.
	TLS *tls.Config
	// Mirrors maps a registry, or a repository prefix, to the one that is read in its place.
	Mirrors map[string]string
	// Fence restricts the addresses that are reached; nil restricts nothing.
	Fence *Fence
	// Keychain supplies credentials after those of a call; nil supplies none.
	Keychain authn.Keychain
	// Cloud holds the cloud identities by provider name; see package cloud.
	Cloud map[string]authn.Keychain
	// Providers are those used for calls whose Credentials name none.
	Providers []string
	// TagTTL is how long a tag's digest is reused; with none, each Resolve asks the registry.
	TagTTL time.Duration
	// Layouts maps image references to OCI layout directories that are read in place
	// of their registry. "repo:tag" names the layout's image under that tag; "repo"
	// serves the layout's own tags.
	Layouts map[string]string
	// Offline makes an image outside Layouts an error instead of a request.
	Offline bool
	// OnRequest is told of each HTTP request. Status is 0 if there was no reply.
	OnRequest func(host string, status int, took time.Duration)
	// Now is the clock of the caches; default time.Now.
	Now func() time.Time
}

// Client reads from registries. It is safe for concurrent use. Its errors are
// short, read the same each time, and hold no credential and no part of a reply.
type Client struct {
	opts             Options
	secure, insecure http.RoundTripper
	mirrors          map[string]string
	layouts          map[string]*layout // by repository

	endpoints    *cache.Cache[endpointKey, *endpoint]
	logins       *cache.Cache[contentKey, logins]
	sessions     *cache.Cache[sessionKey, string]
	tags         *cache.Cache[tagKey, Descriptor]
	content      *cache.Cache[contentKey, []byte]
	hasReferrers *cache.Cache[string, bool]
}

// contentKey names a repository, or something in it, as seen with some credentials.
type contentKey struct{ credentials, registry, repository, reference string }

func keyOf(image Image, creds Credentials, reference string) contentKey {
	return contentKey{creds.id, image.Registry, image.Repository(), reference}
}

// New checks the options and returns a client. It makes no request.
func New(opts Options) (*Client, error) {
	if err := checkProviders(opts.Providers); err != nil {
		return nil, err
	}
	secure, insecure := opts.Fence.Transport(), opts.Fence.Transport()
	secure.ResponseHeaderTimeout, insecure.ResponseHeaderTimeout = replyTimeout, replyTimeout
	secure.TLSClientConfig = opts.TLS.Clone()
	insecure.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	small := cache.Options{MaxEntries: 8192, Now: opts.Now}
	c := &Client{
		opts: opts, secure: secure, insecure: insecure,
		mirrors:      map[string]string{},
		endpoints:    cache.New[endpointKey, *endpoint](small),
		logins:       cache.New[contentKey, logins](small),
		sessions:     cache.New[sessionKey, string](cache.Options{MaxEntries: 8192, MaxBytes: 16 << 20, Now: opts.Now}),
		tags:         cache.New[tagKey, Descriptor](small),
		hasReferrers: cache.New[string, bool](small),
		content:      cache.New[contentKey, []byte](cache.Options{MaxEntries: 8192, MaxBytes: contentCacheBytes, StopUnwanted: true, Now: opts.Now}),
	}
	for from, to := range opts.Mirrors {
		source, sourceOK := parsePrefix(from)
		mirror, mirrorOK := parsePrefix(to)
		if !sourceOK || !mirrorOK {
			return nil, fmt.Errorf("mirror %q=%q: each side must be a registry host with an optional path, such as docker.io=mirror.example.com/hub", from, to)
		}
		c.mirrors[source] = mirror
	}
	var err error
	c.layouts, err = openLayouts(opts.Layouts)
	return c, err
}

func parsePrefix(prefix string) (string, bool) {
	host, path, hasPath := strings.Cut(strings.TrimSuffix(prefix, "/"), "/")
	host = canonicalHost(strings.ToLower(host))
	if hasPath {
		return host + "/" + path, validHost(host) && validPath(path)
	}
	return host, validHost(host)
}

// locate returns where an image is really read from: its longest mirrored prefix decides.
func (c *Client) locate(image Image) Image {
	if len(c.mirrors) == 0 {
		return image
	}
	name := image.Registry + "/" + image.Repository()
	for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
		if mirror, ok := c.mirrors[name[:end]]; ok {
			image.Registry, image.Path, _ = strings.Cut(mirror+name[end:], "/")
			break
		}
	}
	return image
}

// Host returns the registry that is asked about an image, which may be a mirror.
func (c *Client) Host(image Image) string { return c.locate(image).Registry }

// request is one read in a repository.
type request struct {
	method   string
	resource string // "manifests/v1", "blobs/sha256:..." or "referrers/sha256:..."
	limit    int64  // on the body
}

// read answers a request from a layout or from the registry.
func (c *Client) read(ctx context.Context, image Image, creds Credentials, req request) (*reply, error) {
	if len(c.layouts) > 0 {
		if l, ok := c.layouts[image.Registry+"/"+image.Repository()]; ok {
			return l.read(req)
		}
	}
	if c.opts.Offline {
		return nil, fmt.Errorf("no local copy of %s is given, and registries are not in use", image.Name())
	}
	return c.readRemote(ctx, c.locate(image), creds, req)
}
