package registry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/attestgate/attestgate/cache"
)

const (
	// MaxListingBytes is for a manifest of signatures, or all pages of referrers: cosign
	// keeps about 10 KB of certificates and proofs per signature in one manifest.
	MaxListingBytes = 16 << 20
	// maxImageBytes is for an image's own manifest or configuration. It is the size of
	// manifest that registries must accept, and CRI-O's limit for both.
	maxImageBytes = 4 << 20
	// maxReferrerBytes is lower, since an image may have a thousand referrers. A bundle's takes 1 KB.
	maxReferrerBytes = 256 << 10
	// maxEntries bounds the layers of a manifest and the referrers of an image, as in cosign.
	maxEntries = 1000
	// maxValues is judged before decoding, since a list of "{}" decodes to thirty times its size.
	maxValues = 64 * maxEntries
	// MaxBlobBytes bounds one attestation; it fits a 45 MB SBOM.
	MaxBlobBytes = 64 << 20

	// Content never changes under its digest. It is kept only so that the queries
	// about one image share it.
	contentTTL        = time.Minute
	contentCacheBytes = MaxBlobBytes + 1<<20

	ociIndex      = "application/vnd.oci.image.index.v1+json"
	dockerIndex   = "application/vnd.docker.distribution.manifest.list.v2+json"
	acceptedTypes = "application/vnd.oci.image.manifest.v1+json, " + ociIndex +
		", application/vnd.docker.distribution.manifest.v2+json, " + dockerIndex + ", */*;q=0.1"
)

// Descriptor points to a manifest or a blob. Its fields are a registry's claims.
type Descriptor struct {
	MediaType    string            `json:"mediaType"`
	Digest       string            `json:"digest"`
	Size         int64             `json:"size"`
	ArtifactType string            `json:"artifactType,omitempty"`
	Annotations  map[string]string `json:"annotations,omitempty"`
	Platform     *struct {
		OS           string `json:"os"`
		Architecture string `json:"architecture"`
		Variant      string `json:"variant,omitempty"`
	} `json:"platform,omitempty"`
}

// IsIndex reports whether the descriptor points to a list of manifests.
func (d Descriptor) IsIndex() bool { return d.MediaType == ociIndex || d.MediaType == dockerIndex }

// Manifest is an image manifest or an index.
type Manifest struct {
	MediaType   string            `json:"mediaType"`
	Config      Descriptor        `json:"config"`
	Layers      []Descriptor      `json:"layers"`
	Manifests   []Descriptor      `json:"manifests"`
	Subject     Descriptor        `json:"subject"`
	Annotations map[string]string `json:"annotations"`
	Raw         []byte            `json:"-"`
}

type tagKey struct {
	contentKey
	fresh bool
}

// Describe returns the digest and media type of what a reference names. Concurrent
// callers share one request. With fresh, the tag TTL does not apply.
func (c *Client) Describe(ctx context.Context, image Image, creds Credentials, fresh bool) (Descriptor, error) {
	ttl := c.opts.TagTTL
	if image.Digest != "" {
		ttl = contentTTL
	} else if fresh {
		ttl = 0
	}
	key := tagKey{keyOf(image, creds, image.Identifier()), ttl == 0}
	found, err := shared(ctx, c.tags, key, func(ctx context.Context) (cache.Entry[Descriptor], error) {
		found, err := c.describe(ctx, image, creds)
		return cache.Entry[Descriptor]{Value: found, TTL: ttl}, err
	})
	return found, c.Named(ctx, image, err)
}

func (c *Client) describe(ctx context.Context, image Image, creds Credentials) (Descriptor, error) {
	r, err := c.read(ctx, image, creds, request{method: http.MethodHead, resource: "manifests/" + image.Identifier()})
	// Older registries leave the digest out, and some proxies do not pass HEAD on.
	if err == nil && !validDigest(r.digest()) || refusesPath(err) {
		if r, err = c.readManifest(ctx, image, creds, maxImageBytes); err == nil {
			return Descriptor{MediaType: r.mediaType(), Digest: digestOf(r.body, cmp.Or(image.Digest, r.digest()))}, nil
		}
	}
	if statusOf(err) == http.StatusNotFound {
		return Descriptor{}, &statusError{host: c.Host(image), status: http.StatusNotFound, hint: ": it has no such image"}
	} else if err != nil {
		return Descriptor{}, err
	}
	return Descriptor{MediaType: r.mediaType(), Digest: r.digest()}, nil
}

// Referrer fetches a manifest that [Client.Referrers] listed.
func (c *Client) Referrer(ctx context.Context, image Image, creds Credentials, listed Descriptor) (*Manifest, error) {
	if !validDigest(listed.Digest) {
		return nil, malformed(c.Host(image), "a digest that is not valid")
	}
	return c.Manifest(ctx, image.WithDigest(listed.Digest), creds, maxReferrerBytes)
}

// Manifest fetches what a reference names, or fails with [ErrTooLarge]. A tag is read afresh.
func (c *Client) Manifest(ctx context.Context, image Image, creds Credentials, limit int64) (*Manifest, error) {
	raw, err := c.fetch(ctx, image, creds, "manifests/"+image.Identifier(), limit, func(ctx context.Context) (*reply, error) {
		return c.readManifest(ctx, image, creds, limit)
	})
	if err != nil {
		return nil, err
	}
	return parseManifest(c.Host(image), raw)
}

func (c *Client) readManifest(ctx context.Context, image Image, creds Credentials, limit int64) (*reply, error) {
	r, err := c.read(ctx, image, creds, request{http.MethodGet, "manifests/" + image.Identifier(), limit})
	if err != nil {
		return nil, err
	}
	for _, claimed := range []string{image.Digest, r.digest()} {
		if validDigest(claimed) && digestOf(r.body, claimed) != claimed {
			return nil, malformed(c.Host(image), "a manifest that does not match its digest")
		}
	}
	if len(r.body) == 0 {
		return nil, malformed(c.Host(image), "an empty manifest")
	}
	return r, nil
}

func parseManifest(host string, raw []byte) (*Manifest, error) {
	m := &Manifest{Raw: raw}
	if bytes.Count(raw, []byte(",")) > maxValues {
		return nil, malformed(host, "a manifest of more than %d values", maxValues)
	}
	// A document that is both an image and an index is read differently by different runtimes.
	if json.Unmarshal(raw, m) != nil || len(m.Manifests) > 0 && len(m.Layers) > 0 {
		return nil, malformed(host, "a manifest that is not valid")
	}
	if len(m.Manifests)+len(m.Layers) > maxEntries {
		return nil, malformed(host, "a list of more than %d entries", maxEntries)
	}
	return m, nil
}

// Blob fetches what a descriptor points to in an image's repository, and checks it
// against the descriptor. The bytes are shared, and must not be changed.
func (c *Client) Blob(ctx context.Context, image Image, creds Credentials, blob Descriptor) ([]byte, error) {
	if !validDigest(blob.Digest) {
		return nil, malformed(c.Host(image), "a digest that is not valid")
	}
	if blob.Size > MaxBlobBytes {
		return nil, malformed(c.Host(image), "a layer of more than %d bytes", MaxBlobBytes)
	}
	req := request{http.MethodGet, "blobs/" + blob.Digest, max(blob.Size, 1)}
	return c.fetch(ctx, image, creds, req.resource, req.limit, func(ctx context.Context) (*reply, error) {
		r, err := c.read(ctx, image, creds, req)
		if err == nil && digestOf(r.body, blob.Digest) != blob.Digest {
			return nil, malformed(c.Host(image), "a layer that does not match its digest")
		}
		return r, err
	})
}

// fetch shares one read among concurrent callers, and keeps what is named by its digest.
func (c *Client) fetch(ctx context.Context, image Image, creds Credentials, resource string, limit int64, read func(context.Context) (*reply, error)) ([]byte, error) {
	// The limit is in the key so that a descriptor that understates a size fails nobody else.
	body, err := shared(ctx, c.content, keyOf(image, creds, fmt.Sprint(resource, " ", limit)), func(ctx context.Context) (entry cache.Entry[[]byte], err error) {
		r, err := read(ctx)
		if err != nil {
			return entry, err
		}
		if strings.Contains(resource, ":") {
			entry.TTL = contentTTL
		}
		entry.Value, entry.Size = r.body, int64(cap(r.body))
		return entry, nil
	})
	return body, c.Named(ctx, image, err)
}

// shared is a cache's Get, which first waits out the caller's rate limit if it has to load.
func shared[K comparable, V any](ctx context.Context, c *cache.Cache[K, V], key K, load func(context.Context) (cache.Entry[V], error)) (V, error) {
	value, ok := c.Peek(key)
	if ok {
		return value, nil
	}
	ctx, err := Pace(ctx)
	if err != nil {
		return value, err
	}
	return c.Get(ctx, key, load)
}

// digestOf hashes content with the algorithm of another digest, SHA-256 by default.
func digestOf(content []byte, like string) string {
	if strings.HasPrefix(like, "sha512:") {
		return fmt.Sprintf("sha512:%x", sha512.Sum512(content))
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(content))
}
