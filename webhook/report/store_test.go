package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

func TestG35_AReportThatIsTooLargeKeepsItsViolations(t *testing.T) {
	var entries []wgpolicy.Result
	for i := range 5000 {
		entries = append(entries, wgpolicy.Result{Policy: fmt.Sprint("a-", i), Result: wgpolicy.Pass, Message: strings.Repeat("m", 100)})
	}
	entries = fit(append(entries, wgpolicy.Result{Policy: "z", Result: wgpolicy.Fail}))
	text, _ := json.Marshal(entries)
	if len(text) > maxReportBytes || len(entries) < 1000 || !slices.ContainsFunc(entries, func(entry wgpolicy.Result) bool { return entry.Policy == "z" }) {
		t.Errorf("%d entries in %d bytes, ending with %v", len(entries), len(text), entries[len(entries)-1])
	}
}

func TestAStoredReportOpensWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/stored.yaml")
	var report wgpolicy.PolicyReport
	var want, written map[string]any
	if err := errors.Join(err, yaml.UnmarshalStrict(text, &report), yaml.Unmarshal(text, &want)); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &written)
		_ = json.NewEncoder(w).Encode(want)
	}))
	defer server.Close()
	c := &cluster.Cluster{REST: discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient()}
	reports := (&Reporter{Options: Options{Cluster: c, WriteRate: 1}}).newStore()

	after, err := reports.merge(t.Context(), *report.Scope, false, func(entries []wgpolicy.Result) []wgpolicy.Result { return entries })
	if err != nil || written != nil || !reflect.DeepEqual(after.entries, report.Results) {
		t.Fatalf("%v; it opens as %v, and was written as %v", err, after.entries, written)
	}
	_, err = reports.merge(t.Context(), *report.Scope, false, func(entries []wgpolicy.Result) []wgpolicy.Result {
		entries[1].Message = "new"
		return entries
	})
	want["results"].([]any)[1].(map[string]any)["message"] = "new"
	if err != nil || !reflect.DeepEqual(written, want) {
		t.Errorf("%v; with one message changed it is\n%v\nwant\n%v", err, written, want)
	}
}
