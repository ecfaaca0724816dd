package registry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/attestgate/attestgate/cache"
)

// maxReferrerPages holds maxEntries at 20 a page, the smallest page size in common use.
const maxReferrerPages = 50

var errNoReferrersAPI = errors.New("no referrers API")

// EvidenceTag is the tag that stands for a digest: "sha256-<hex>".
func EvidenceTag(digest string) string {
	algorithm, hex, _ := strings.Cut(digest, ":")
	return algorithm + "-" + hex[:min(len(hex), 64)]
}

// Referrers lists the manifests whose subject is image.Digest, by the referrers API
// or, on a registry without it, by the fallback tag. A list of more than limit bytes is [ErrTooLarge].
func (c *Client) Referrers(ctx context.Context, image Image, creds Credentials, limit int64) ([]Descriptor, error) {
	ctx, err := Pace(ctx)
	if err != nil {
		return nil, err
	}
	byTag := sync.OnceValues(func() ([]Descriptor, error) {
		index, err := c.Manifest(ctx, Image{Registry: image.Registry, Path: image.Path, Tag: EvidenceTag(image.Digest)}, creds, limit)
		if errors.Is(err, ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return index.Manifests, nil
	})
	// Asking both ways at once saves a round trip. Only the API's presence is
	// remembered: one repository's 404 says nothing about the others.
	host := c.Host(image)
	_, known := c.hasReferrers.Peek(host)
	if !known {
		var both sync.WaitGroup
		both.Go(func() { _, _ = byTag() })
		defer both.Wait()
	}
	referrers, err := c.referrersByAPI(ctx, image, creds, limit, known)
	if errors.Is(err, errNoReferrersAPI) {
		return byTag()
	}
	if err == nil {
		c.hasReferrers.Put(host, cache.Entry[bool]{Value: true, TTL: endpointTTL})
	}
	return referrers, c.Named(ctx, image, err)
}

func (c *Client) referrersByAPI(ctx context.Context, image Image, creds Credentials, budget int64, known bool) (all []Descriptor, err error) {
	host, resource := c.Host(image), "referrers/"+image.Digest
	for page := range maxReferrerPages {
		r, err := c.read(ctx, image, creds, request{http.MethodGet, resource, max(budget, 1)})
		// On a host that is known to have the API, a proxy's 403 or web page hides a list that is there.
		status, _ := errors.AsType[*statusError](err)
		blocked := status != nil && status.status == http.StatusForbidden || err == nil && !strings.Contains(r.mediaType(), "json")
		if page == 0 && (!known || !blocked) && (errors.Is(err, ErrNotFound) || refusesPath(err) || err == nil && blocked) {
			return nil, errNoReferrersAPI
		} else if errors.Is(err, ErrNotFound) {
			return nil, malformed(host, "a link to a page of referrers that it does not have")
		} else if err != nil {
			return nil, err
		}
		index, err := parseManifest(host, r.body)
		if err != nil {
			return nil, err
		}
		// Signers take any other type to mean that there is no API, and write the tag.
		if page == 0 && len(index.Manifests) == 0 && r.mediaType() != ociIndex {
			return nil, errNoReferrersAPI
		}
		if all = append(all, index.Manifests...); len(all) > maxEntries {
			return nil, malformed(host, "a list of more than %d entries", maxEntries)
		}
		next, ok := nextPage(r)
		if !ok {
			return all, nil
		}
		// A page is asked of the same repository, whatever host the link names.
		at := strings.LastIndex(next.EscapedPath(), "/referrers/")
		if at < 0 {
			return nil, malformed(host, "a link that is not to a page of referrers")
		}
		resource = next.EscapedPath()[at+1:] + "?" + next.RawQuery
		budget -= int64(len(r.body))
	}
	return nil, malformed(host, "more than %d pages of referrers", maxReferrerPages)
}

var relatesToNext = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i);\s*rel\s*=\s*(next([\s;,]|$)|"([^"]*\s)?next[\s"])`)
})

// nextPage reads an RFC 8288 Link header. A link that does not parse comes back empty.
func nextPage(r *reply) (*url.URL, bool) {
	for _, links := range r.header.Values("Link") {
		for link := range strings.SplitSeq(links, "<") {
			target, parameters, _ := strings.Cut(link, ">")
			if relatesToNext().MatchString(parameters) {
				if next, err := r.url.Parse(target); err == nil {
					return next, true
				}
				return &url.URL{}, true
			}
		}
	}
	return nil, false
}
