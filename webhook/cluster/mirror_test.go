package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const expired = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}`

func page(w http.ResponseWriter, next string, names ...string) {
	var items []string
	for _, name := range names {
		items = append(items, fmt.Sprintf(`{"metadata": {"name": %q}}`, name))
	}
	fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {"resourceVersion": "7", "continue": %q}, "items": [%s]}`, next, strings.Join(items, ","))
}

// mirrorNames mirrors the ConfigMaps of a server, and returns a function that gives their names after the next change.
func mirrorNames(t *testing.T, serve http.HandlerFunc) (next func() string) {
	changed := make(chan struct{})
	m := Watch(t.Context(), connect(t, "gate", serve), Source{Resource: corev1.SchemeGroupVersion.WithResource("configmaps")},
		func(object *unstructured.Unstructured, _ string) string { return object.GetName() },
		func() {
			select {
			case changed <- struct{}{}:
			case <-t.Context().Done():
			}
		})
	return func() string {
		t.Helper()
		for {
			select {
			case <-changed:
				if m.Err() == nil {
					return strings.Join(slices.Sorted(slices.Values(m.Values())), " ")
				}
			case <-time.After(time.Minute):
				t.Fatal("nothing changed")
			}
		}
	}
}

func TestG20_AListWhoseNextPageExpiresLosesNothing(t *testing.T) {
	next := mirrorNames(t, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("watch"):
			<-r.Context().Done()
		case query.Has("continue"):
			w.WriteHeader(http.StatusGone)
			fmt.Fprint(w, expired)
		case query.Has("limit"):
			page(w, "more", "a")
		default:
			page(w, "", "a", "b")
		}
	})
	if got := next(); got != "a b" {
		t.Errorf("the mirror has %q", got)
	}
}

func TestG20_AWatchThatExpiresIsMadeUpFor(t *testing.T) {
	for name, expire := range map[string]func(http.ResponseWriter){
		"as an event": func(w http.ResponseWriter) { fmt.Fprintf(w, `{"type": "ERROR", "object": %s}`, expired) },
		"as a status": func(w http.ResponseWriter) {
			w.WriteHeader(http.StatusGone)
			fmt.Fprint(w, expired)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var missed atomic.Bool
			seen := make(chan struct{})
			next := mirrorNames(t, func(w http.ResponseWriter, r *http.Request) {
				switch query := r.URL.Query(); {
				case query.Has("watch") && missed.Swap(true):
					<-r.Context().Done()
				case query.Has("watch"):
					<-seen
					expire(w)
				case missed.Load() && query.Get("resourceVersion") == "":
					page(w, "", "kept", "new")
				default: // as a cache that lags would
					page(w, "", "deleted", "kept")
				}
			})
			before := next()
			close(seen)
			if after := next(); before != "deleted kept" || after != "kept new" {
				t.Errorf("the mirror had %q, and then %q", before, after)
			}
		})
	}
}

func TestWatchesThatEndAtOnceCauseEverFewerLists(t *testing.T) {
	next := mirrorNames(t, func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("watch") {
			page(w, "", "a")
		}
	})
	start := time.Now()
	for range 3 {
		next()
	}
	if took := time.Since(start); took < (2+4)*soonest {
		t.Errorf("three lists within %v", took)
	}
}
