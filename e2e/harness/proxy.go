package harness

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"
)

// Behind returns the cluster with a Kubeconfig that leads through a proxy, for a
// gate whose view of the API server is to be watched or disturbed. intercept sees
// each request first, and returns true if it has dealt with it.
func (c *Cluster) Behind(t testing.TB, intercept func(http.ResponseWriter, *http.Request) bool) (*Cluster, *httptest.Server) {
	t.Helper()
	target, err := url.Parse(c.Config.Host)
	Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(c.Config)
	Must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	behind := *c
	behind.Kubeconfig = WriteFile(t, "kubeconfig", fmt.Sprintf(`
clusters: [{name: proxy, cluster: {server: %q}}]
contexts: [{name: proxy, context: {cluster: proxy}}]
current-context: proxy`, server.URL))
	return &behind, server
}
