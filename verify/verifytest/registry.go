// Package verifytest is an in-process registry and signers that write cosign's
// formats, for tests, benchmarks and the demo.
//
// Start with [NewRegistry], [Registry.PushImage] and [NewKeySigner]. Like
// net/http/httptest, it panics when it cannot set something up.
package verifytest

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"time"

	storage "github.com/google/go-containerregistry/pkg/registry"

	"github.com/attestgate/attestgate/verify/registry"
)

// RegistryOptions configures a [Registry]. The zero value is open, plain HTTP and has no referrers API.
type RegistryOptions struct {
	Addr               string        // default 127.0.0.1:0
	Referrers          bool          // serve the referrers API
	Delay              time.Duration // before each reply
	Bearer             bool          // want a token per repository
	Username, Password string        // want these, for the token if Bearer is set
	TLS                bool          // serve HTTPS; see Registry.CA
}

// Registry is an OCI registry on loopback. Its own Push and Sign methods are neither counted nor delayed.
type Registry struct {
	Host string // such as "127.0.0.1:41234"

	opts    RegistryOptions
	server  *httptest.Server
	storage http.Handler
	// attaching makes reading and rewriting a list of evidence one step.
	attaching sync.Mutex

	mu       sync.Mutex
	password string
	tokens   map[string]map[string]bool // repositories by Authorization header
	requests []string
	fault    func(http.ResponseWriter, *http.Request) bool
}

// NewRegistry starts a registry.
func NewRegistry(opts RegistryOptions) *Registry {
	quiet := log.New(io.Discard, "", 0)
	r := &Registry{opts: opts, storage: storage.New(storage.Logger(quiet), storage.WithReferrersSupport(opts.Referrers))}
	r.SetPassword(opts.Password)
	r.server = &httptest.Server{
		Listener: must(net.Listen("tcp", cmp.Or(opts.Addr, "127.0.0.1:0"))),
		Config:   &http.Server{Handler: http.HandlerFunc(r.serve), ErrorLog: quiet},
	}
	r.Host = r.server.Listener.Addr().String()
	if opts.TLS {
		r.server.StartTLS()
	} else {
		r.server.Start()
	}
	return r
}

// Close stops the registry, ending the requests that are in progress.
func (r *Registry) Close() {
	_ = r.server.Config.Close()
	r.server.Close()
}

// CloseConnections drops the clients' connections, and goes on serving.
func (r *Registry) CloseConnections() { r.server.CloseClientConnections() }

// Options returns client options that reach this registry.
func (r *Registry) Options() registry.Options {
	if !r.opts.TLS {
		return registry.Options{AllowHTTP: true}
	}
	roots := x509.NewCertPool()
	roots.AddCert(r.server.Certificate())
	return registry.Options{TLS: &tls.Config{RootCAs: roots}}
}

// CA returns the PEM certificate that a TLS registry is trusted by.
func (r *Registry) CA() []byte { return []byte(certificatesPEM(r.server.Certificate())) }

// DockerConfig returns a .dockerconfigjson with the current password.
func (r *Registry) DockerConfig() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return encode(object{"auths": object{r.Host: object{"auth": base64.StdEncoding.EncodeToString([]byte(r.opts.Username + ":" + r.password))}}})
}

// SetPassword changes the password and revokes all tokens.
func (r *Registry) SetPassword(password string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.password, r.tokens = password, map[string]map[string]bool{}
}

// Requests returns "METHOD path" for each request since the last call.
func (r *Registry) Requests() (requests []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests, r.requests = r.requests, nil
	return requests
}

// Intercept lets fault see each request first; it returns true if it has answered. Nil removes it.
func (r *Registry) Intercept(fault func(http.ResponseWriter, *http.Request) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

func (r *Registry) serve(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	r.requests = append(r.requests, req.Method+" "+req.URL.Path)
	fault := r.fault
	r.mu.Unlock()
	time.Sleep(r.opts.Delay)
	if (fault == nil || !fault(w, req)) && r.admit(w, req) {
		r.storage.ServeHTTP(w, req)
	}
}

var (
	pathRepository  = regexp.MustCompile(`^/v2/(?:(.+)/(?:manifests|blobs|referrers|tags)/)?`)
	scopeRepository = regexp.MustCompile(`repository:([^:]+):`)
)

// admit plays the token service, and reports whether a request may go on to the storage.
func (r *Registry) admit(w http.ResponseWriter, req *http.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	username, password, _ := req.BasicAuth()
	known := r.opts.Username == "" || username == r.opts.Username && password == r.password
	challenge := `Basic realm="registry"`
	switch repository := pathRepository.FindStringSubmatch(req.URL.Path); {
	case !r.opts.Bearer && known:
		return true
	case req.URL.Path == "/token" && known:
		token, granted := rand.Text(), map[string]bool{"": true}
		for _, scope := range scopeRepository.FindAllStringSubmatch(fmt.Sprint(req.URL.Query()["scope"]), -1) {
			granted[scope[1]] = true
		}
		r.tokens["Bearer "+token] = granted
		_, _ = w.Write(encode(object{"token": token, "expires_in": 300}))
		return false
	case r.opts.Bearer && repository != nil:
		if r.tokens[req.Header.Get("Authorization")][repository[1]] {
			return true
		}
		scheme := map[bool]string{false: "http", true: "https"}[r.opts.TLS]
		challenge = fmt.Sprintf(`Bearer realm="%s://%s/token",service="verifytest",scope="repository:%s:pull"`, scheme, req.Host, cmp.Or(repository[1], "example"))
	}
	w.Header().Set("WWW-Authenticate", challenge)
	w.WriteHeader(http.StatusUnauthorized)
	return false
}
