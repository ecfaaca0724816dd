package generate

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

// storedCluster is an API server that holds testdata/stored.yaml, and notes what is written to it.
type storedCluster struct {
	mu      sync.Mutex
	objects map[string]*unstructured.Unstructured // by path
	writes  []string
	// refused is the name of an object that cannot be written.
	refused string
}

var discovery = map[string]string{
	"/readyz": `{}`,
	"/api":    `{"versions": ["v1"]}`,
	"/apis":   `{"groups": [{"name": "silent.test", "versions": [{"groupVersion": "silent.test/v1", "version": "v1"}]}]}`,
	"/api/v1": `{"groupVersion": "v1", "resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true, "verbs": ["watch"]},
		{"name": "serviceaccounts", "kind": "ServiceAccount", "namespaced": true, "verbs": ["watch"]}]}`,
	"/apis/authentication.k8s.io/v1/selfsubjectreviews": `{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`,
}

func (c *storedCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if reply, ok := discovery[r.URL.Path]; ok {
		fmt.Fprint(w, reply)
		return
	} else if r.URL.Query().Has("watch") {
		<-r.Context().Done()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var reply any = c.objects[r.URL.Path]
	name := path.Base(r.URL.Path)
	switch {
	case r.URL.Path == "/apis/silent.test/v1":
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.Method != http.MethodGet:
		written := &unstructured.Unstructured{}
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &written.Object)
		at := r.URL.Path
		if r.Method == http.MethodPost {
			name, at = written.GetName(), path.Join(at, written.GetName())
			written.SetUID(types.UID(name))
			written.SetResourceVersion("1")
		}
		if name == c.refused {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		c.objects[at], c.writes, reply = written, append(c.writes, r.Method+" "+name), written
	case c.objects[r.URL.Path] != nil:
	case strings.HasSuffix(name, "s"):
		reply = c.list(name, strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata"), r.URL.Query().Get("labelSelector"))
	default:
		w.WriteHeader(http.StatusNotFound)
		status := apierrors.NewNotFound(corev1.Resource(""), name).ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		reply = status
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (c *storedCluster) list(resource string, partial bool, label string) any {
	list := policy.Object{"apiVersion": "v1", "kind": "List"}
	if partial {
		list = policy.Object{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList"}
	}
	items := []any{}
	for at, object := range c.objects {
		if path.Base(path.Dir(at)) == resource && (label == "" || object.GetLabels()[label] != "") {
			items = append(items, object.Object)
		}
	}
	list["items"], list["metadata"] = items, policy.Object{"resourceVersion": "1"}
	return list
}

// openStored starts a term on the stored cluster, with nothing running in it.
func openStored(t *testing.T) (*storedCluster, *term) {
	c := &storedCluster{objects: map[string]*unstructured.Unstructured{}}
	text, err := os.ReadFile("testdata/stored.yaml")
	must(t, err)
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		var list unstructured.UnstructuredList
		must(t, yaml.Unmarshal([]byte(document), &list))
		for _, object := range list.Items {
			resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
			at := path.Join("/api/v1/namespaces", object.GetNamespace())
			if resource.Group != "" {
				at = "/apis/" + object.GetAPIVersion()
			}
			c.objects[path.Join(at, resource.Resource, object.GetName())] = &object
		}
	}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	live, err := cluster.New(t.Context(), &rest.Config{Host: server.URL, QPS: -1}, nil)
	must(t, err)
	policies, err := live.WatchPolicies(t.Context(), nil)
	must(t, err)
	term := New(Options{
		Cluster: live, Policies: policies, Engine: &policy.Engine{}, Namespace: "attestgate", Interval: time.Hour,
		Judges: func(context.Context, policy.Object) bool { return true },
		Failed: func(rule *policy.Rule, _ corev1.ObjectReference, err error) { t.Errorf("rule %s: %v", rule.Name, err) },
	}).newTerm(t.Context())
	t.Cleanup(term.queue.ShutDown)
	must(t, term.open(t.Context()))
	return c, term
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
