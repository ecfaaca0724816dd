package work

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

func pods(t *testing.T, serve http.HandlerFunc) Client {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	c := &cluster.Cluster{REST: discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient()}
	return In(c, cluster.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("pods"), Kind: "Pod", Namespaced: true}, "shop")
}

func reply(w http.ResponseWriter, code int, body string) {
	if w.Header().Set("Content-Type", "text/plain"); strings.HasPrefix(body, "{") {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(code)
	fmt.Fprint(w, body)
}

func TestOnlyA404ThatNamesTheObjectMeansGone(t *testing.T) {
	const status = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404, "details": %s}`
	for body, gone := range map[string]bool{
		fmt.Sprintf(status, `{"name": "web", "kind": "pods"}`): true,
		fmt.Sprintf(status, `{}`):                              false,
		"404 page not found":                                   false,
		`{"message": "no route"}`:                              false,
		"":                                                     false,
	} {
		client := pods(t, func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusNotFound, body) })
		if pod, err := Get[corev1.Pod](t.Context(), client, "web"); pod != nil || (err == nil) != gone {
			t.Errorf("%q: Get gives %v, %v", body, pod, err)
		}
		if err := client.Delete(t.Context(), "web", metav1.Preconditions{}); (err == nil) != gone {
			t.Errorf("%q: Delete gives %v", body, err)
		}
	}
}

func TestAListOutlastsItsSnapshotButNoOtherError(t *testing.T) {
	const page = `{"metadata": {"continue": %q}, "items": [{"metadata": {"name": %q, "managedFields": [{"manager": "helm"}]}, "spec": {"priority": 1}}]}`
	client := pods(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("continue") {
		case "":
			reply(w, http.StatusOK, fmt.Sprintf(page, "expired", "a"))
		case "expired":
			reply(w, http.StatusGone, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410, "metadata": {"continue": "newer"}}`)
		case "newer":
			reply(w, http.StatusOK, fmt.Sprintf(page, "broken", "b"))
		default:
			reply(w, http.StatusInternalServerError, "")
		}
	})
	for managedFields, fields := range map[bool]string{false: "", true: "managedFields:[map[manager:helm]] "} {
		var got []policy.Object
		err := client.Each(t.Context(), managedFields, func(pod policy.Object) { got = append(got, pod) })
		pod := "map[apiVersion:v1 kind:Pod metadata:map[" + fields + "name:%s] spec:map[priority:1]]"
		if err == nil || fmt.Sprint(got) != fmt.Sprintf("["+pod+" "+pod+"]", "a", "b") {
			t.Errorf("%v, after %v", err, got)
		}
	}
}
