package registry_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

var none registry.Credentials

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, opts verifytest.RegistryOptions) (*verifytest.Registry, *registry.Client, registry.Image) {
	server := verifytest.NewRegistry(opts)
	t.Cleanup(server.Close)
	return server, must(registry.New(server.Options())), server.PushImage("app:v1")
}

func answer(server *verifytest.Registry, part string, reply http.HandlerFunc) {
	server.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		matches := strings.Contains(req.Method+" "+req.URL.Path, part)
		if matches {
			reply(w, req)
		}
		return matches
	})
}

func secrets(configs ...[]byte) registry.Credentials {
	return must(registry.NewCredentials(registry.CredentialSpec{DockerConfigs: configs}))
}

// resolves checks that the image's tag leads to its digest, or else to an error that holds failure.
func resolves(t *testing.T, client *registry.Client, image registry.Image, creds registry.Credentials, failure string) {
	t.Helper()
	found, err := client.Describe(t.Context(), image.WithDigest(""), creds, false)
	if failure == "" && found.Digest != image.Digest || failure != "" && (err == nil || !strings.Contains(err.Error(), failure)) {
		t.Fatalf("want %q, got %q, %v", failure, found.Digest, err)
	}
}

func TestOnePingPerRegistryAndOneTokenPerRepository(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{Bearer: true})
	other := server.PushImage("other:v1")
	for _, each := range []registry.Image{image, other, image, other} {
		resolves(t, client, each, none, "")
	}
	want := []string{"GET /v2/", "GET /token", "HEAD /v2/app/manifests/v1", "GET /token", "HEAD /v2/other/manifests/v1", "HEAD /v2/app/manifests/v1", "HEAD /v2/other/manifests/v1"}
	if got := server.Requests(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	server.SetPassword("") // ends every token early
	resolves(t, client, image, none, "")
}

func TestAChallengeThatThePingDidNotShow(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{Bearer: true})
	server.Intercept(func(_ http.ResponseWriter, req *http.Request) bool { return req.URL.Path == "/v2/" })
	resolves(t, client, image, none, "")
}

func TestResolveWithoutAUsefulHead(t *testing.T) {
	for _, code := range []int{http.StatusOK, http.StatusForbidden, http.StatusMethodNotAllowed} {
		server, client, image := start(t, verifytest.RegistryOptions{})
		answer(server, "HEAD", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
		resolves(t, client, image, none, "")
		answer(server, "/manifests/", func(http.ResponseWriter, *http.Request) {})
		resolves(t, client, image, none, "an empty manifest")
	}
}

func TestOnlyTheRegistrysOwn404IsNotFound(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{Bearer: true})
	answer(server, "/token", http.NotFound)
	if _, err := client.Manifest(t.Context(), image, none, registry.MaxListingBytes); err == nil || errors.Is(err, registry.ErrNotFound) {
		t.Errorf("a token service's 404 gave %v", err)
	}
	server.Intercept(nil)
	if _, err := client.Describe(t.Context(), must(registry.ParseImage(server.Host+"/app:v2")), none, false); !errors.Is(err, registry.ErrNotFound) {
		t.Errorf("a missing tag gave %v", err)
	}
}

func TestG19_A429IsRetriedAfterItsWait(t *testing.T) {
	t.Parallel()
	server, client, image := start(t, verifytest.RegistryOptions{})
	until := time.Now().Add(time.Second)
	server.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		throttled := req.Method == http.MethodHead && time.Now().Before(until)
		if throttled {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return throttled
	})
	resolves(t, client, image, none, "")
	if requests := server.Requests(); len(requests) > 3 {
		t.Errorf("asked again too soon: %q", requests)
	}
	answer(server, "HEAD", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	resolves(t, client, image, none, "answered 502 Bad Gateway")
	if requests := server.Requests(); len(requests) != 4 {
		t.Errorf("want four tries, got %q", requests)
	}
}

func TestReferrersArePaged(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{})
	pages := 3
	answer(server, "/referrers/", func(w http.ResponseWriter, req *http.Request) {
		page := len(req.URL.Query().Get("last"))
		if page+1 < pages {
			w.Header().Set("Link", fmt.Sprintf(`</first>; rel="prev", <%s?last=%s>; rel="next"`, req.URL.Path, strings.Repeat("x", page+1)))
		}
		w.Header().Set("Content-Type", "application/vnd.oci.image.index.v1+json")
		fmt.Fprintf(w, `{"manifests":[{"size":%d}]}`, page)
	})
	if got := must(client.Referrers(t.Context(), image, none, registry.MaxListingBytes)); len(got) != 3 || got[2].Size != 2 {
		t.Errorf("got %+v", got)
	}
	pages = 1000
	if _, err := client.Referrers(t.Context(), image, none, registry.MaxListingBytes); err == nil || !strings.Contains(err.Error(), "more than 50 pages") {
		t.Errorf("got %v", err)
	}
}

func TestReferrersFallBackToTheTag(t *testing.T) {
	for code, fallsBack := range map[int]bool{200: true, 400: true, 403: true, 404: true, 405: true, 406: true, 501: true, 401: false, 429: false, 500: false} {
		server, client, image := start(t, verifytest.RegistryOptions{})
		server.Sign(image, verifytest.NewKeySigner(), verifytest.Bundle, nil)
		answer(server, "/referrers/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "3600")
			http.Error(w, "<html>", code)
		})
		if got, err := client.Referrers(t.Context(), image, none, registry.MaxListingBytes); (len(got) == 1) != fallsBack || (err == nil) != fallsBack {
			t.Errorf("%d: got %v, %v", code, got, err)
		}
	}
}

func TestG13_ReferrersAreNotTakenForAbsent(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{})
	server.Sign(image, verifytest.NewKeySigner(), verifytest.Bundle, nil)
	answer(server, "/referrers/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{}`)
	})
	if got, err := client.Referrers(t.Context(), image, none, registry.MaxListingBytes); len(got) != 1 {
		t.Errorf("a catch-all reply hid the tag: %v, %v", got, err)
	}
	answer(server, "/referrers/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"errors":[{"code":"DENIED"}]}`, http.StatusForbidden)
	})
	if got, err := client.Referrers(t.Context(), image, none, registry.MaxListingBytes); err == nil {
		t.Errorf("a registry that denies its list gave %v", got)
	}
}

func TestG13_AProxyCannotHideTheReferrersOfAHostThatHasThem(t *testing.T) {
	for code, hides := range map[int]bool{200: true, 403: true, 404: false, 405: false} {
		server, client, image := start(t, verifytest.RegistryOptions{Referrers: true})
		server.Sign(image, verifytest.NewKeySigner(), verifytest.Bundle, nil)
		if got, err := client.Referrers(t.Context(), image, none, registry.MaxListingBytes); len(got) != 1 {
			t.Fatalf("got %v, %v", got, err)
		}
		answer(server, "/referrers/", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", code) })
		if got, err := client.Referrers(t.Context(), image, none, registry.MaxListingBytes); (err != nil) != hides {
			t.Errorf("%d: got %v, %v", code, got, err)
		}
	}
}

func TestTheScopeOfAChallengeIsAskedFor(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{Bearer: true})
	// As a proxy does that keeps the repository under a prefix.
	server.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		if rest, ok := strings.CutPrefix(req.URL.Path, "/v2/short/"); ok {
			req.URL.Path = "/v2/app/" + rest
		}
		return false
	})
	image.Path = "short"
	resolves(t, client, image, none, "")
}

func TestG29_ARedirectToAnotherRegistryIsReadAnonymously(t *testing.T) {
	vanity, client, _ := start(t, verifytest.RegistryOptions{Username: "ci", Password: "secret"})
	backend, _, image := start(t, verifytest.RegistryOptions{Bearer: true})
	answer(vanity, "/v2/short/", func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "http://"+backend.Host+strings.Replace(req.URL.Path, "short", "app", 1), http.StatusTemporaryRedirect)
	})
	backend.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		if _, _, ok := req.BasicAuth(); ok {
			t.Errorf("a login went to %s", req.URL)
		}
		return false
	})
	image.Registry, image.Path = vanity.Host, "short"
	resolves(t, client, image, secrets(vanity.DockerConfig()), "")
}

func TestATokenServiceWithoutOAuth(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{Bearer: true, Username: "ci", Password: "secret"})
	answer(server, "POST /token", http.NotFound)
	resolves(t, client, image, secrets(fmt.Appendf(nil, `{%q: {"username": "ci", "password": "secret", "identitytoken": "x"}}`, server.Host)), "")
}

func TestG22_RepliesAreBounded(t *testing.T) {
	for want, reply := range map[string]http.HandlerFunc{
		"more than 5 redirects": func(w http.ResponseWriter, req *http.Request) { http.Redirect(w, req, req.URL.Path, http.StatusFound) },
		"more than 16777216 bytes": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zip := must(gzip.NewWriterLevel(w, gzip.BestSpeed))
			_, _ = zip.Write(make([]byte, 17<<20))
			_ = zip.Close()
		},
		"a reply of more than": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "1000000000000") },
		"more than 64000 values": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"layers":[`+strings.Repeat("{},", 1<<20)+`{}]}`)
		},
		"is not valid": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"layers":[{}],"manifests":[{}]}`) },
	} {
		server, client, image := start(t, verifytest.RegistryOptions{})
		answer(server, "/manifests/", reply)
		if _, err := client.Manifest(t.Context(), image.WithDigest(""), none, registry.MaxListingBytes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestG28_NamesRealmsAndRedirectsAreFenced(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("left out: it needs a second loopback address")
	}
	server, _, image := start(t, verifytest.RegistryOptions{})
	fenced, _, _ := start(t, verifytest.RegistryOptions{Addr: "127.0.0.2:0"})
	inside := func(allow ...string) *registry.Client {
		return must(registry.New(registry.Options{AllowHTTP: true, Fence: must(registry.NewFence(allow...))}))
	}
	byName := image
	byName.Registry = strings.Replace(server.Host, "127.0.0.1", "localhost", 1)
	resolves(t, inside(), image, none, "--allow-network")
	resolves(t, inside(), byName, none, "--allow-network")
	resolves(t, inside("127.0.0.1/32"), image, none, "")

	answer(server, "HEAD", func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "http://"+fenced.Host+req.URL.Path, http.StatusFound)
	})
	resolves(t, inside("127.0.0.1/32"), image, none, "--allow-network")
	answer(server, "/v2/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+fenced.Host+`/token"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	resolves(t, inside("127.0.0.1/32"), image, none, "--allow-network")
	if requests := fenced.Requests(); requests != nil {
		t.Errorf("reached with %q", requests)
	}
}

func TestG29_PullSecretsAreTriedInTurnAndRotate(t *testing.T) {
	for _, bearer := range []bool{false, true} {
		server, client, image := start(t, verifytest.RegistryOptions{TLS: true, Bearer: bearer, Username: "ci", Password: "first"})
		first := server.DockerConfig()
		resolves(t, client, image, none, "401 Unauthorized: there are no credentials")
		resolves(t, client, image, secrets([]byte("{")), "not a valid Docker config")
		resolves(t, client, image, secrets(first), "")
		resolves(t, client, image, none, "401")
		server.SetPassword("second")
		resolves(t, client, image, secrets(first), "the credentials were not accepted")
		resolves(t, client, image, secrets([]byte("{"), first, server.DockerConfig()), "")
		resolves(t, client, image, secrets(fmt.Appendf(nil, `{%q: {"username": "ci", "password": "second"}}`, server.Host)), "")

		plain := must(registry.New(registry.Options{}))
		resolves(t, plain, image, secrets(server.DockerConfig()), "TLS certificate that is not trusted")
		resolves(t, plain, image, must(registry.NewCredentials(registry.CredentialSpec{DockerConfigs: [][]byte{server.DockerConfig()}, AllowInsecure: true})), "")
	}
}

func TestALoginThatIsShownNothingIsNotTheLast(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{Username: "ci", Password: "first"})
	first := server.DockerConfig()
	server.SetPassword("second")
	server.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		_, password, _ := req.BasicAuth()
		if password == "first" {
			http.NotFound(w, req)
		}
		return password == "first"
	})
	resolves(t, client, image, secrets(first, server.DockerConfig()), "")
}

// witness is a plain HTTP server that notes whether it was ever sent a credential.
func witness(t *testing.T) (url string, sawCredential *atomic.Bool) {
	sawCredential = &atomic.Bool{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "" || req.FormValue("refresh_token") != "" {
			sawCredential.Store(true)
		}
		http.NotFound(w, req)
	}))
	t.Cleanup(server.Close)
	return server.URL, sawCredential
}

func TestG29_CredentialsDoNotFollowRedirects(t *testing.T) {
	elsewhere, sawCredential := witness(t)
	for _, part := range []string{"HEAD", "/token"} {
		server, client, image := start(t, verifytest.RegistryOptions{Bearer: true, Username: "ci", Password: "secret"})
		answer(server, part, func(w http.ResponseWriter, req *http.Request) {
			http.Redirect(w, req, elsewhere, http.StatusTemporaryRedirect)
		})
		resolves(t, client, image, secrets(server.DockerConfig()), "404")
		if part == "/token" {
			resolves(t, client, image, secrets(fmt.Appendf(nil, `{%q: {"identitytoken": "secret"}}`, server.Host)), "redirects to another host")
		}
	}
	if sawCredential.Load() {
		t.Error("a credential went to another port")
	}
}

func TestG29_NoCredentialOverPlainHTTP(t *testing.T) {
	plain, sawCredential := witness(t)
	image := must(registry.ParseImage(strings.TrimPrefix(plain, "http://") + "/app:v1"))
	spec := registry.CredentialSpec{DockerConfigs: [][]byte{fmt.Appendf(nil, `{%q: {"username": "ci", "password": "secret"}}`, plain)}}
	resolves(t, must(registry.New(registry.Options{})), image, must(registry.NewCredentials(spec)), "does not speak TLS")
	resolves(t, must(registry.New(registry.Options{AllowLocalHTTP: true})), image, must(registry.NewCredentials(spec)), "404")
	spec.AllowInsecure = true
	resolves(t, must(registry.New(registry.Options{})), image, must(registry.NewCredentials(spec)), "404")

	server, client, image := start(t, verifytest.RegistryOptions{TLS: true, Username: "ci", Password: "secret"})
	answer(server, "/v2/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="`+plain+`"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	for _, insecure := range []bool{false, true} {
		creds := must(registry.NewCredentials(registry.CredentialSpec{DockerConfigs: [][]byte{server.DockerConfig()}, AllowInsecure: insecure}))
		resolves(t, client, image, creds, "plain HTTP is not allowed")
	}
	if sawCredential.Load() {
		t.Error("a credential went over plain HTTP")
	}
}

func TestPlatformsAndImageData(t *testing.T) {
	server, client, image := start(t, verifytest.RegistryOptions{})
	index, children := server.PushIndex("app:multi")
	want := []registry.Platform{{Name: "linux/amd64", Digest: children[0].Digest}, {Name: "linux/arm64", Digest: children[1].Digest}}
	if got := must(client.Platforms(t.Context(), index, none)); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got := must(client.Platforms(t.Context(), image, none)); got != nil {
		t.Errorf("an image has the platforms %v", got)
	}
	data := must(client.ImageData(t.Context(), index.WithDigest(""), none))
	if data.Digest != index.Digest || data.Index == nil || !strings.Contains(string(data.Config), `"architecture":"amd64"`) {
		t.Errorf("got %s", data)
	}
}
