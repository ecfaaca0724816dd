package cluster

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/internal/memory"
)

// connect returns a Cluster whose API server has ConfigMaps and Secrets, and leaves requests for them to handle.
func connect(t *testing.T, user string, handle http.HandlerFunc) *Cluster {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/api":
			fmt.Fprint(w, `{"versions": ["v1"]}`)
		case "/apis", "/readyz":
			fmt.Fprint(w, `{}`)
		case "/api/v1":
			fmt.Fprint(w, `{"groupVersion": "v1", "resources": [
				{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}, {"name": "secrets", "kind": "Secret", "namespaced": true}]}`)
		case "/apis/authentication.k8s.io/v1/selfsubjectreviews":
			fmt.Fprintf(w, `{"status": {"userInfo": {"username": %q}}}`, user)
		default:
			handle(w, r)
		}
	}))
	t.Cleanup(server.Close)
	c, err := New(t.Context(), &rest.Config{Host: server.URL, BearerToken: "gate-token", QPS: -1}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestG25_NamesStayNamesAndPathsAreSentAsChecked(t *testing.T) {
	var mu sync.Mutex
	var sent []string
	c := connect(t, "gate", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, r.RequestURI)
		fmt.Fprint(w, `{}`)
	})
	for _, name := range []string{"", "..", "../../other/secrets/key", "a%2Fb"} {
		_, asName := c.Get(t.Context(), "v1", "ConfigMap", "shop", name)
		_, asNamespace := c.Get(t.Context(), "v1", "Secret", name, "key")
		if asName == nil || asNamespace == nil {
			t.Errorf("%q was taken for a name", name)
		}
	}
	_, _ = c.Call(t.Context(), policy.Call{Path: "0/api/v1/secrets"})
	_, _ = c.Get(t.Context(), "", "ConfigMap", "shop", "a?watch=1#")
	_, _ = c.Call(t.Context(), policy.Call{Path: "/api/v1/namespaces/shop/configmaps?labelSelector=a%3Db"})
	want := []string{"/api/v1/namespaces/shop/configmaps/a%3Fwatch=1%23", "/api/v1/namespaces/shop/configmaps?labelSelector=a%3Db"}
	if !slices.Equal(sent, want) {
		t.Errorf("sent %q, want %q", sent, want)
	}
}

func TestG21_AStalledAPIServerIsNamed(t *testing.T) {
	released := make(chan struct{})
	defer close(released)
	c := connect(t, "gate", func(http.ResponseWriter, *http.Request) { <-released })
	for _, kind := range []string{"ConfigMap", "Secret"} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		_, err := c.Get(ctx, "v1", kind, "shop", "key")
		if want := "GET /api/v1/namespaces/shop/" + strings.ToLower(kind) + "s/key: no answer in time"; fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
		cancel()
	}
}

func TestG21_ASharedReadDoesNotDependOnItsFirstCallersMemory(t *testing.T) {
	c := connect(t, "gate", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"data": {"key": %q}}`, strings.Repeat("x", 1<<20))
	})
	var claim memory.Claim
	defer claim.Release()
	ctx, err := claim.Take(t.Context(), bytes.Repeat([]byte(","), 4_000_000)) // all but 0.5 MB of the budget
	if err != nil {
		t.Fatal(err)
	}
	_, own := c.Get(ctx, "v1", "ConfigMap", "attestgate", "key")
	if _, shared := c.Get(ctx, "v1", "Secret", "attestgate", "key"); own == nil || shared != nil {
		t.Errorf("its own read gave %v, and the shared one %v", own, shared)
	}
}

func TestTheLastPullSecretOutlastsAnOutageButNotARefusal(t *testing.T) {
	statuses := make(chan int, 1)
	c := connect(t, "gate", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(<-statuses)
		fmt.Fprint(w, `{"kind": "Secret", "type": "kubernetes.io/dockerconfigjson"}`)
	})
	for i, step := range []struct {
		status        int
		found, failed bool
	}{{503, false, true}, {200, true, false}, {503, true, false}, {403, false, true}, {503, false, true}, {200, true, false}, {404, false, false}, {503, false, false}} {
		statuses <- step.status
		entry, err := c.readOrLast(t.Context(), "/api/v1/namespaces/shop/secrets/key")
		if (entry.Value != nil) != step.found || (err != nil) != step.failed {
			t.Errorf("step %d, status %d: got %v, %v", i, step.status, entry.Value, err)
		}
	}
}

func TestG16_NoKeyIsUsedThatCannotBeReadAgain(t *testing.T) {
	statuses := make(chan int, 1)
	c := connect(t, "gate", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(<-statuses)
		fmt.Fprint(w, `{"kind": "Secret", "type": "Opaque"}`)
	})
	for _, status := range []int{200, 503, 200, 429} {
		statuses <- status
		if entry, err := c.readOrLast(t.Context(), "/api/v1/namespaces/shop/secrets/key"); (err == nil) != (status == 200) {
			t.Errorf("status %d: got %v, %v", status, entry.Value, err)
		}
	}
}

func TestAStartingAPIServerEndsNoRoute(t *testing.T) {
	var ready, served atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/readyz" && !ready.Load():
			http.Error(w, "[-]poststarthook/crd-informer-synced failed", http.StatusInternalServerError)
		case r.URL.Path == "/apis" && served.Load():
			fmt.Fprint(w, `{"groups": [{"name": "x.test", "versions": [{"groupVersion": "x.test/v1", "version": "v1"}]}]}`)
		case r.URL.Path == "/apis/x.test/v1":
			fmt.Fprint(w, `{"groupVersion": "x.test/v1", "resources": [{"name": "apps", "kind": "App"}]}`)
		default:
			fmt.Fprint(w, `{}`)
		}
	}))
	defer server.Close()
	kinds := newKinds(discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL}))
	for _, step := range []struct {
		ready, served bool
		routes        int
	}{{false, true, 1}, {false, true, 1}, {false, false, 1}, {true, false, 0}} {
		ready.Store(step.ready)
		served.Store(step.served)
		err := kinds.Refresh()
		if got := kinds.Match(policy.Route{Group: "*", Version: "*", Kind: "App"}); err != nil || len(got) != step.routes {
			t.Errorf("%+v: got %v, %v", step, got, err)
		}
	}
}

func TestListFollowsPages(t *testing.T) {
	c := connect(t, "gate", func(w http.ResponseWriter, r *http.Request) {
		next := map[string]string{"": "more"}[r.FormValue("continue")]
		fmt.Fprintf(w, `{"metadata": {"continue": %q}, "items": [{"selector": %q}]}`, next, r.FormValue("labelSelector"))
	})
	objects, err := c.List(t.Context(), "", "ConfigMap", "", labels.SelectorFromSet(labels.Set{"a": "b"}))
	if got := fmt.Sprint(objects); err != nil || strings.Count(got, "map[apiVersion:v1 kind:ConfigMap selector:a=b]") != 2 {
		t.Errorf("got %s, %v", got, err)
	}
	if objects, err := c.List(t.Context(), "", "ConfigMap", "", labels.Nothing()); objects != nil || err != nil {
		t.Errorf("a selector that picks nothing gave %v, %v", objects, err)
	}
}

func TestG28_AServiceGetsOnlyItsOwnHeadersAndCannotRedirectThem(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect to another host was followed") }))
	defer other.Close()
	service := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); r.URL.Path {
		case "/away":
			http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
		case "/broken":
			http.Error(w, "private page", http.StatusBadGateway)
		case "/endless":
			fmt.Fprint(w, strings.Repeat(" ", maxServiceReplyBytes), "1")
		default:
			fmt.Fprintf(w, `[%q, %q, %s]`, r.Header.Get("Authorization"), r.Header.Get("X-Key"), body)
		}
	}))
	defer service.Close()
	c := connect(t, "gate", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, other.URL, http.StatusFound) })
	if _, err := c.Call(t.Context(), policy.Call{Path: "/apis/moved"}); err == nil {
		t.Error("the API server's redirect was no error")
	}
	for path, want := range map[string]string{
		"/":                 "[ key 1] <nil>",
		"/away":             "/away: 307 Temporary Redirect",
		"/broken?token=abc": "/broken: 502 Bad Gateway",
		"/endless":          "/endless: the reply is larger than 4 MiB",
	} {
		reply, err := c.Call(t.Context(), policy.Call{
			Method: http.MethodPost, URL: service.URL + path, Body: []byte("1"), Headers: map[string]string{"X-Key": "key"},
			CABundle: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: service.Certificate().Raw})),
		})
		if got := fmt.Sprint(reply, err); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}

func TestAPersonWhoSharesTheGatesUserIsNotTheGate(t *testing.T) {
	const account, own = "system:serviceaccount:attestgate:attestgate", `{"fieldManager":"attestgate"}`
	for _, c := range []struct {
		gate, sender, options string
		want                  bool
	}{{account, account, "", true}, {account, "alice", own, false}, {"admin", "admin", `{"fieldManager":"kubectl"}`, false}, {"admin", "admin", own, true}} {
		request := &policy.Request{User: authenticationv1.UserInfo{Username: c.sender}, Options: []byte(c.options)}
		if connect(t, c.gate, nil).Prepare(t.Context(), request, labels.Everything()); request.FromGate != c.want {
			t.Errorf("%+v: got %v", c, request.FromGate)
		}
	}
}

func TestAnUnknownFieldBreaksAPolicy(t *testing.T) {
	object, _ := policy.Decode([]byte(`{"kind": "ClusterPolicy", "metadata": {"name": "newer"}, "status": {"anything": 1},
		"spec": {"rules": [{"name": "r", "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"deny": {}, "future": true}}]}}`))
	compiled, err := CompilePolicy(object)
	if !strings.HasSuffix(fmt.Sprint(err), `: unknown field "spec.rules[0].validate.future"`) || compiled.Rules[0].Routes()[0].Kind != "Pod" {
		t.Errorf("got %v", err)
	}
}
