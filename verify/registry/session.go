package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/semaphore"

	"github.com/attestgate/attestgate/cache"
)

const endpointTTL = time.Hour

type endpointKey struct {
	host     string
	insecure bool
}

type sessionKey struct {
	endpointKey
	repository string
	login      authn.AuthConfig
	// movedTo is the origin that the session is with, if the registry redirects to another.
	movedTo string
}

// endpoint pings a registry, once for all its repositories, to learn its scheme and its challenge.
func (c *Client) endpoint(ctx context.Context, key endpointKey) (*endpoint, error) {
	return c.endpoints.Get(ctx, key, func(ctx context.Context) (cache.Entry[*endpoint], error) {
		host := key.host
		if host == DockerHub {
			host = "registry-1.docker.io"
		}
		local, err := name.NewRegistry(host)
		e := &endpoint{
			host: key.host, base: "https://" + host,
			slots:      semaphore.NewWeighted(maxRequests),
			plain:      c.opts.AllowHTTP || key.insecure || c.opts.AllowLocalHTTP && err == nil && local.Scheme() == "http",
			plainLogin: c.opts.AllowHTTP,
			onRequest:  c.opts.OnRequest,
		}
		e.client = &http.Client{Transport: c.secure, CheckRedirect: e.checkRedirect}
		if key.insecure {
			e.client.Transport = c.insecure
		}
		r, err := e.send(ctx, call{method: http.MethodGet, url: e.base + "/v2/"})
		if e.plain && (isNotTLS(err) || errors.Is(err, syscall.ECONNREFUSED)) {
			e.base = "http://" + host
			r, err = e.send(ctx, call{method: http.MethodGet, url: e.base + "/v2/"})
		}
		if err != nil {
			return cache.Entry[*endpoint]{}, err
		}
		if passingFault(r.status) {
			return cache.Entry[*endpoint]{}, &statusError{host: e.host, status: r.status}
		}
		if e.owns(r.url) {
			e.challenge = parseChallenge(r.header)
			e.challenge.scope = "" // GHCR names an example here
		}
		return cache.Entry[*endpoint]{Value: e, TTL: endpointTTL, RefreshAfter: endpointTTL / 2}, nil
	})
}

// readRemote tries each login that applies, as the kubelet does, until one is let in.
func (c *Client) readRemote(ctx context.Context, image Image, creds Credentials, req request) (*reply, error) {
	key := sessionKey{endpointKey: endpointKey{image.Registry, creds.insecure}, repository: image.Repository()}
	e, err := c.endpoint(ctx, key.endpointKey)
	if err != nil {
		return nil, err
	}
	found, err := c.loginsFor(ctx, image, creds)
	if err != nil {
		return nil, err
	}
	if e.isPlain() && !e.plainLogin {
		found = anonymous("credentials go over plain HTTP only with --allow-http-registry")
	}
	var notFound, denied error
	for _, key.login = range found.each {
		r, err := c.readAs(ctx, e, key, req)
		switch status := statusOf(err); status {
		case http.StatusNotFound: // which is also how some registries turn a login away
			notFound = err
		case http.StatusUnauthorized, http.StatusForbidden:
			refusal, _ := errors.AsType[*statusError](err)
			denied = &statusError{e.host, status, ": " + found.hint, refusal.own}
		default:
			return r, err
		}
	}
	return nil, cmp.Or(notFound, denied)
}

// readAs makes a request with one login. A token may end before it said it would,
// and a repository may have a challenge of its own, so a 401 earns one new session.
func (c *Client) readAs(ctx context.Context, e *endpoint, key sessionKey, req request) (*reply, error) {
	session := func(asked challenge) (string, error) {
		return c.sessions.Get(ctx, key, func(ctx context.Context) (cache.Entry[string], error) { return e.signIn(ctx, asked, key) })
	}
	authorization, err := session(e.challenge)
	if err != nil {
		return nil, err
	}
	attempt := call{method: req.method, url: e.base + "/v2/" + key.repository + "/" + req.resource, authorization: authorization, limit: req.limit}
	r, err := e.send(ctx, attempt)
	if err == nil && r.status == http.StatusUnauthorized {
		asked := parseChallenge(r.header)
		if e.owns(r.url) {
			asked = cmp.Or(asked, e.challenge)
			// Unless another request has already renewed it.
			if current, ok := c.sessions.Peek(key); !ok || current == authorization {
				c.sessions.Remove(key)
			}
		} else {
			// A vanity domain sends its readers on to a registry with tokens of its own. No login goes there.
			key.login, key.movedTo, attempt.url, authorization = authn.AuthConfig{}, origin(r.url), r.url.String(), ""
		}
		if attempt.authorization, err = session(asked); err == nil && attempt.authorization != authorization {
			r, err = e.send(ctx, attempt)
		}
		if err == nil && r.status == http.StatusUnauthorized && key.movedTo != "" {
			c.sessions.Remove(key)
		}
	}
	if err == nil && r.status != http.StatusOK {
		return nil, &statusError{host: e.host, status: r.status, own: bytes.Contains(r.body, []byte(`"errors"`))}
	}
	return r, err
}
