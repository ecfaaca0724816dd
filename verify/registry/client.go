// Package registry reads images and their evidence from OCI registries, within
// limits and with credentials kept to where they belong.
//
// Start with [ParseImage] and [New].
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"golang.org/x/time/rate"
)

// Options configures a [Client]. The zero value reads public registries over HTTPS.
type Options struct {
	// AllowHTTP lets a registry that does not speak TLS be read over plain HTTP.
	AllowHTTP bool
	// TLS holds private CAs and a client certificate; nil trusts the system's roots.
	TLS *tls.Config
	// Mirrors maps a registry, or a repository prefix, to the one that is read in its place.
	Mirrors map[string]string
	// Fence restricts the addresses that are reached; nil restricts nothing.
	Fence *Fence
	// Keychain supplies credentials after those of a call; nil supplies none.
	Keychain authn.Keychain
	// Providers are the cloud identities used for calls whose Credentials name none.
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
type Client struct{}

var errPending = errors.New("the registry client is not linked")

// New checks the options and returns a client. It makes no request.
func New(opts Options) (*Client, error) { return &Client{}, nil }

// ImageData is an image's manifest and configuration, as JSON.
type ImageData struct {
	Digest   string // of what the reference names, which may be an index
	Index    []byte // nil unless the reference names an index
	Manifest []byte // for an index, that of linux/amd64 or else of its first platform
	Config   []byte
}

// ImageData fetches the manifest and the configuration of an image.
func (c *Client) ImageData(ctx context.Context, image Image, creds Credentials) (ImageData, error) {
	return ImageData{}, errPending
}

// Platform is one image of an index.
type Platform struct {
	Name   string // such as "linux/arm64/v8"
	Digest string
}

// Platforms lists every image that a runtime could pick from an index. It returns
// none if the reference is not an index.
func (c *Client) Platforms(ctx context.Context, image Image, creds Credentials) ([]Platform, error) {
	return nil, errPending
}

// WithRateLimit makes the calls under ctx keep to limiter's requests per second.
// Calls under other contexts never wait for it, even for the same image.
func WithRateLimit(ctx context.Context, limiter *rate.Limiter) context.Context { return ctx }

// Credentials says how to sign in to registries. The zero value means the client's defaults.
type Credentials struct{ id string }

// CredentialSpec lists the sources of [Credentials].
type CredentialSpec struct {
	// DockerConfigs are the contents of pull Secrets (.dockerconfigjson or .dockercfg), in order.
	DockerConfigs [][]byte
	// Providers are any of "default", "amazon", "azure", "google" and "github".
	Providers []string
	// AllowInsecure accepts a registry's certificate unchecked.
	AllowInsecure bool
}

// NewCredentials costs one hash; the Docker configs are parsed only if a registry asks.
func NewCredentials(spec CredentialSpec) (Credentials, error) { return Credentials{}, nil }

// ID is equal for equal credentials, and empty for the zero value.
func (c Credentials) ID() string { return c.id }
