package registry

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/attestgate/attestgate/cache"
)

const (
	// maxManifestBytes is four times what registries must accept: cosign keeps about
	// 10 KB of certificates and proofs per signature in one manifest.
	maxManifestBytes = 16 << 20
	// maxReferrerBytes is lower, since an image may have a thousand referrers. A bundle's takes 1 KB.
	maxReferrerBytes = 256 << 10
	// maxEntries bounds the layers of a manifest and the referrers of an image, as in cosign.
	maxEntries = 1000
	// MaxBlobBytes bounds one attestation or image configuration; it fits a 45 MB SBOM.
	MaxBlobBytes = 64 << 20

	// Content never changes under its digest. It is kept only so that the queries
	// about one image share it.
	contentTTL        = time.Minute
	contentCacheBytes = 64 << 20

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
	Layers      descriptors       `json:"layers"`
	Manifests   descriptors       `json:"manifests"`
	Subject     Descriptor        `json:"subject"`
	Annotations map[string]string `json:"annotations"`

	raw []byte
}

type descriptors []Descriptor

var errTooManyEntries = fmt.Errorf("more than %d entries", maxEntries)

// UnmarshalJSON stops at the limit, since a list of "{}" decodes to thirty times its size.
func (list *descriptors) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if start, err := decoder.Token(); err != nil || start != nil && start != json.Delim('[') {
		return errors.New("not a list")
	}
	for *list = nil; decoder.More(); {
		if len(*list) == maxEntries {
			return errTooManyEntries
		}
		*list = append(*list, Descriptor{})
		if err := decoder.Decode(&(*list)[len(*list)-1]); err != nil {
			return err
		}
	}
	return nil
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
	reference := image.Identifier()
	key := tagKey{keyOf(image, creds, reference), ttl == 0}
	found, err := shared(ctx, c.tags, key, func(ctx context.Context) (cache.Entry[Descriptor], error) {
		r, err := c.read(ctx, image, creds, request{method: http.MethodHead, resource: "manifests/" + reference})
		digest := ""
		if err == nil {
			digest = r.header.Get("Docker-Content-Digest")
		}
		// The digest header is optional, and some proxies do not pass HEAD on.
		if status := statusOf(err); err == nil && !validDigest(digest) || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented {
			if r, err = c.readManifest(ctx, image, creds, reference, maxManifestBytes); err == nil {
				digest = digestOf(r.body, image.Digest)
			}
		}
		if statusOf(err) == http.StatusNotFound {
			err = &statusError{c.Host(image), http.StatusNotFound, ": it has no such image"}
		}
		if err != nil {
			return cache.Entry[Descriptor]{}, err
		}
		mediaType, _, _ := strings.Cut(r.header.Get("Content-Type"), ";")
		return cache.Entry[Descriptor]{Value: Descriptor{MediaType: mediaType, Digest: digest}, TTL: ttl}, nil
	})
	return found, c.named(ctx, image, err)
}

// Manifest fetches what a reference names. A tag is read afresh.
func (c *Client) Manifest(ctx context.Context, image Image, creds Credentials) (*Manifest, error) {
	return c.manifest(ctx, image, creds, maxManifestBytes)
}

// Referrer fetches a manifest that [Client.Referrers] listed.
func (c *Client) Referrer(ctx context.Context, image Image, creds Credentials, listed Descriptor) (*Manifest, error) {
	if !validDigest(listed.Digest) {
		return nil, malformed(c.Host(image), "a digest that is not valid")
	}
	return c.manifest(ctx, image.WithDigest(listed.Digest), creds, maxReferrerBytes)
}

func (c *Client) manifest(ctx context.Context, image Image, creds Credentials, limit int64) (*Manifest, error) {
	reference, ttl := image.Identifier(), time.Duration(0)
	if image.Digest != "" {
		ttl = contentTTL
	}
	key := keyOf(image, creds, fmt.Sprint("manifests/", reference, " ", limit))
	raw, err := shared(ctx, c.content, key, func(ctx context.Context) (cache.Entry[[]byte], error) {
		r, err := c.readManifest(ctx, image, creds, reference, limit)
		if err != nil {
			return cache.Entry[[]byte]{}, err
		}
		return cache.Entry[[]byte]{Value: r.body, TTL: ttl, Size: int64(cap(r.body))}, nil
	})
	if err != nil {
		return nil, c.named(ctx, image, err)
	}
	return parseManifest(c.Host(image), raw)
}

func (c *Client) readManifest(ctx context.Context, image Image, creds Credentials, reference string, limit int64) (*reply, error) {
	r, err := c.read(ctx, image, creds, request{http.MethodGet, "manifests/" + reference, limit})
	if err != nil {
		return nil, err
	}
	for _, claimed := range []string{reference, r.header.Get("Docker-Content-Digest")} {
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
	m := &Manifest{raw: raw}
	// A document that is both an image and an index is read differently by different runtimes.
	if err := json.Unmarshal(raw, m); errors.Is(err, errTooManyEntries) {
		return nil, malformed(host, "a list of %v", err)
	} else if err != nil || len(m.Manifests) > 0 && len(m.Layers) > 0 {
		return nil, malformed(host, "a manifest that is not valid")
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
	resource := "blobs/" + blob.Digest
	// The size is in the key so that a descriptor that understates it fails nobody else.
	key := keyOf(image, creds, fmt.Sprint(resource, " ", blob.Size))
	body, err := shared(ctx, c.content, key, func(ctx context.Context) (cache.Entry[[]byte], error) {
		r, err := c.read(ctx, image, creds, request{http.MethodGet, resource, max(blob.Size, 1)})
		if err != nil {
			return cache.Entry[[]byte]{}, err
		}
		if digestOf(r.body, blob.Digest) != blob.Digest {
			return cache.Entry[[]byte]{}, malformed(c.Host(image), "a layer that does not match its digest")
		}
		return cache.Entry[[]byte]{Value: r.body, TTL: contentTTL, Size: int64(cap(r.body))}, nil
	})
	return body, c.named(ctx, image, err)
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
