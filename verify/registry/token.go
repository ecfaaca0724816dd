package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/attestgate/attestgate/cache"
)

const (
	maxTokenBytes = 128 << 10
	// defaultTokenTTL is what the token specification says of a token with no expires_in.
	defaultTokenTTL = 60 * time.Second
)

// challenge is a registry's demand for a bearer token. With no realm, it takes a password.
type challenge struct{ realm, service, scope string }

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
			case "scope":
				c.scope = cmp.Or(c.scope, text)
			}
		}
	}
	return c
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
	// A proxy may know the repository by another name, which its challenge then gives.
	scopes := strings.Fields(asked.scope)
	if own := "repository:" + key.repository + ":pull"; len(scopes) == 0 || key.movedTo == "" && !slices.Contains(scopes, own) {
		scopes = append(scopes, own)
	}
	query := realm.Query()
	if asked.service != "" {
		query.Set("service", asked.service)
	}
	var r *reply
	if login.IdentityToken != "" {
		form := url.Values{
			"grant_type": {"refresh_token"}, "refresh_token": {login.IdentityToken}, "client_id": {"attestgate"}, "scope": {strings.Join(scopes, " ")},
		}
		maps.Copy(form, query)
		r, err = e.send(ctx, call{method: http.MethodPost, url: asked.realm, form: form, limit: maxTokenBytes})
	}
	// Every token service takes a GET, and only some take OAuth's POST.
	if err == nil && (r == nil || r.status == http.StatusNotFound || r.status == http.StatusMethodNotAllowed) {
		query["scope"] = scopes
		realm.RawQuery = query.Encode()
		r, err = e.send(ctx, call{method: http.MethodGet, url: realm.String(), authorization: basic, limit: maxTokenBytes})
	}
	switch {
	case err != nil:
		return entry, err
	case r.status == http.StatusUnauthorized || r.status == http.StatusForbidden:
		return entry, &statusError{host: e.host, status: r.status, own: true}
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
