package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/semaphore"

	"github.com/attestgate/attestgate/cache"
)

const (
	endpointTTL   = time.Hour
	maxTokenBytes = 128 << 10
	// defaultTokenTTL is what the token specification says of a token with no expires_in.
	defaultTokenTTL = 60 * time.Second
)

type endpointKey struct {
	host     string
	insecure bool
}

type sessionKey struct {
	endpointKey
	repository string
	login      authn.AuthConfig
}

// challenge is a registry's demand for a bearer token. With no realm, it takes a password.
type challenge struct{ realm, service string }

var challengeParameter = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))`)
})

func parseChallenge(header http.Header) (c challenge) {
	for _, value := range header.Values("WWW-Authenticate") {
		start := max(strings.Index(value, "Bearer "), strings.Index(value, "bearer "), strings.Index(value, "BEARER "))
		if start < 0 {
			continue
		}
		for _, m := range challengeParameter().FindAllStringSubmatch(value[start:], -1) {
			text := strings.ReplaceAll(m[2], `\`, "") + m[3]
			switch strings.ToLower(m[1]) {
			case "realm":
				c.realm = cmp.Or(c.realm, text)
			case "service":
				c.service = cmp.Or(c.service, text)
			}
		}
	}
	return c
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
			largeSlots: semaphore.NewWeighted(maxLargeReplies),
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
			denied = &statusError{e.host, status, ": " + found.hint}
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
	if err == nil && r.status == http.StatusUnauthorized && e.owns(r.url) {
		if current, _ := c.sessions.Peek(key); current == authorization {
			c.sessions.Remove(key)
		}
		if attempt.authorization, err = session(cmp.Or(parseChallenge(r.header), e.challenge)); err == nil && attempt.authorization != authorization {
			r, err = e.send(ctx, attempt)
		}
	}
	if err == nil && r.status != http.StatusOK {
		return nil, &statusError{host: e.host, status: r.status}
	}
	return r, err
}

// signIn returns the Authorization header that reads one repository.
func (e *endpoint) signIn(ctx context.Context, asked challenge, key sessionKey) (entry cache.Entry[string], err error) {
	login, basic := key.login, ""
	if login.Username != "" || login.Password != "" {
		basic = "Basic " + base64.StdEncoding.EncodeToString([]byte(login.Username+":"+login.Password))
	}
	if login.RegistryToken != "" {
		return cache.Entry[string]{Value: "Bearer " + login.RegistryToken, TTL: endpointTTL}, nil
	}
	if asked.realm == "" {
		return cache.Entry[string]{Value: basic, TTL: endpointTTL}, nil
	}
	realm, err := url.Parse(asked.realm)
	if err != nil || realm.Host == "" {
		return entry, malformed(e.host, "a token service address that is not valid")
	}
	query := realm.Query()
	query.Set("scope", "repository:"+key.repository+":pull")
	if asked.service != "" {
		query.Set("service", asked.service)
	}
	exchange := call{method: http.MethodGet, authorization: basic, limit: maxTokenBytes}
	if login.IdentityToken != "" {
		query.Set("grant_type", "refresh_token")
		query.Set("refresh_token", login.IdentityToken)
		query.Set("client_id", "attestgate")
		exchange = call{method: http.MethodPost, form: query, limit: maxTokenBytes}
	} else {
		realm.RawQuery = query.Encode()
	}
	exchange.url = realm.String()
	r, err := e.send(ctx, exchange)
	switch {
	case err != nil:
		return entry, err
	case r.status == http.StatusUnauthorized || r.status == http.StatusForbidden:
		return entry, &statusError{host: e.host, status: r.status}
	case r.status == http.StatusBadRequest && login != authn.AuthConfig{}:
		// This is OAuth's answer to a wrong credential.
		return entry, &statusError{host: e.host, status: http.StatusUnauthorized}
	case r.status != http.StatusOK:
		// Not a statusError: a token service's 404 must not read as "no such signature".
		return entry, fmt.Errorf("the token service of registry %s answered %d", e.host, r.status)
	}
	var token struct {
		Token       string  `json:"token"`
		AccessToken string  `json:"access_token"`
		ExpiresIn   float64 `json:"expires_in"`
	}
	// An expires_in of the wrong type leaves the rest decoded.
	_ = json.Unmarshal(r.body, &token)
	value := cmp.Or(token.Token, token.AccessToken)
	if value == "" {
		return entry, malformed(e.host, "no token")
	}
	ttl := defaultTokenTTL
	if token.ExpiresIn > 0 {
		ttl = time.Duration(min(token.ExpiresIn, endpointTTL.Seconds()) * float64(time.Second))
	}
	return cache.Entry[string]{Value: "Bearer " + value, TTL: ttl * 9 / 10, RefreshAfter: ttl * 3 / 4, Size: int64(len(value))}, nil
}
