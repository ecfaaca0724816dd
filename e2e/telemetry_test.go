//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

type traceCollector struct {
	collector.UnimplementedTraceServiceServer
	sawDenial atomic.Bool
}

func (c *traceCollector) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	if strings.Contains(request.String(), "attestation-gate/signed-with-provenance") {
		c.sawDenial.Store(true)
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

func TestADenialShowsInMetricsLogAndTraces(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	traces, server := &traceCollector{}, grpc.NewServer()
	collector.RegisterTraceServiceServer(server, traces)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	profiler := harness.FreeAddress(t)
	g := startGated(t, "--otlp-endpoint", "http://"+listener.Addr().String(), "--pprof-listen", profiler)

	harness.Must(t, askPod(t, g.Cluster, g.namespace, "good", byTag(g.release("web:v1"))))
	harness.Must(t, harness.Refused(askPod(t, g.Cluster, g.namespace, "bad", byTag(g.registry.PushImage("web:v2")))))
	for _, line := range []string{
		`attestgate_policy_results_total{policy="attestation-gate",reason="unsigned",result="fail"} 1`,
		`attestgate_policy_results_total{policy="attestation-gate",reason="",result="pass"} 1`,
		`attestgate_admission_duration_seconds_count{phase="mutate",verdict="allowed"} 2`,
		`attestgate_admission_duration_seconds_count{phase="validate",verdict="denied"} 1`,
		`attestgate_registry_request_duration_seconds_count{status="2xx"}`, `workqueue_depth{controller="install"`,
		"attestgate_cache_hits_total", "attestgate_certificate_expiry_timestamp_seconds 1.", "attestgate_policies 1", "attestgate_leader 1",
	} {
		harness.Must(t, hasMetric(g.gate, line))
	}
	response, err := http.Get("http://" + profiler + "/debug/pprof/heap")
	harness.Must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		t.Errorf("the profiler answered %s", response.Status)
	}

	_, err = g.Kubectl(t, "", "delete", "cpol", "attestation-gate")
	harness.Must(t, err)
	harness.Eventually(t, func() error {
		return harness.Refused(hasMetric(g.gate, "attestgate_policy_results_total"), "no metric")
	})
	g.gate.Stop()
	var denied []string
	for line := range strings.Lines(g.gate.Output()) {
		var entry struct{ Msg, Name, User string }
		if harness.Must(t, json.Unmarshal([]byte(line), &entry)); entry.Msg == "denied" {
			denied = append(denied, entry.User+" "+entry.Name)
		}
	}
	if fmt.Sprint(denied) != "[admin bad]" || !traces.sawDenial.Load() {
		t.Errorf("logged the denials %v; traced: %v", denied, traces.sawDenial.Load())
	}
}

func TestAdmissionOnlyEnforcesAndWritesNoStatus(t *testing.T) {
	c := harness.Shared(t)
	namespace := c.NewNamespace(t)
	watched, _ := c.Behind(t, func(_ http.ResponseWriter, r *http.Request) bool {
		own := strings.Contains(r.URL.Path, "/namespaces/attestgate/") || strings.Contains(r.URL.Path, "webhookconfigurations") || strings.HasSuffix(r.URL.Path, "reviews")
		if r.Method != http.MethodGet && !own {
			t.Errorf("the gate sent %s %s", r.Method, r.URL)
		}
		return false
	})
	watched.StartGate(t, "--admission-only")
	stored := c.Apply(t, enforcing("team", "kinds: [Pod]", needsTeam))[0]
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, namespace, "web"), "needs a team") })
	_, err := c.Create(t, harness.Pod(namespace, "web", "app.invalid/web"))
	harness.Must(t, errors.Join(harness.Refused(err, "needs a team"), c.Client.Get(t.Context(), client.ObjectKeyFromObject(stored), stored)))
	if status := stored.Object["status"]; status != nil {
		t.Errorf("status: %v", status)
	}
}
