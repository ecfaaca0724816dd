package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

var (
	register = promauto.With(metrics.Registry)
	leading  = register.NewGauge(prometheus.GaugeOpts{Name: "attestgate_leader", Help: "1 on the replica that writes."})
	// A registry's host is no label, since whoever creates a Pod chooses it.
	registrySeconds = register.NewHistogramVec(prometheus.HistogramOpts{
		Name: "attestgate_registry_request_duration_seconds", Help: "Time taken by requests to registries, by status: 2xx to 5xx, 429, or none.",
	}, []string{"status"})
)

func countRegistryRequest(_ string, status int, took time.Duration) {
	class := strconv.Itoa(status/100) + "xx"
	switch status {
	case 0:
		class = "none"
	case http.StatusTooManyRequests:
		class = "429"
	}
	registrySeconds.WithLabelValues(class).Observe(took.Seconds())
}

func (g *gate) addMetricsServer() error {
	if err := g.manager.Add(manager.RunnableFunc(g.forgetDeletedPolicies)); err != nil || g.MetricsListen == "" {
		return err
	}
	listener, err := net.Listen("tcp", g.MetricsListen)
	if err != nil && g.MetricsOptional {
		slog.Warn("serving no metrics: choose a free address with --metrics-listen", "error", err)
		return nil
	} else if err != nil {
		return fmt.Errorf("--metrics-listen: %w", err)
	}
	stats := g.engine.Verifier.CacheStats
	counter := func(name, help string, value func() uint64) {
		register.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge := func(name, help string, value func() int64) {
		register.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	counter("attestgate_cache_hits_total", "Verifications answered from the cache.", func() uint64 { return stats().Hits })
	counter("attestgate_cache_misses_total", "Verifications that the cache could not answer.", func() uint64 { return stats().Misses })
	gauge("attestgate_cache_entries", "Verifications in the cache.", func() int64 { return int64(stats().Entries) })
	gauge("attestgate_cache_bytes", "Size of the verifications in the cache.", func() int64 { return stats().Bytes })
	gauge("attestgate_policies", "Policies loaded.", func() int64 { return int64(len(g.policies.Current().Set.Policies())) })
	gauge("attestgate_broken_policies", "Stored policies that do not compile.", func() (broken int64) {
		for _, stored := range g.policies.Stored() {
			if stored.Err != nil {
				broken++
			}
		}
		return broken
	})
	gauge("attestgate_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", func() int64 {
		certificate, _ := g.certificates.GetCertificate(nil)
		return certificate.Leaf.NotAfter.Unix()
	})
	mux := g.healthMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	return g.addServer("metrics", listener, mux)
}

// forgetDeletedPolicies keeps the number of series in step with the number of policies.
func (g *gate) forgetDeletedPolicies(ctx context.Context) error {
	known := sets.New[string]()
	work.Follow(ctx, g.cluster.Kinds, g.policies, func(set *policy.Set) bool {
		keys := sets.New[string]()
		for _, p := range set.Policies() {
			keys.Insert(p.Key())
		}
		for key := range known.Difference(keys) {
			webhook.ForgetPolicy(key)
		}
		known = keys
		return true
	})
	return nil
}

// traced gives each admission a span, under the API server's own if it sends one.
func (g *gate) traced(ctx context.Context, handler http.Handler) (http.Handler, error) {
	if g.OTLPEndpoint == "" {
		return handler, nil
	}
	exporter, err := otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(g.OTLPEndpoint))
	if err != nil {
		return nil, fmt.Errorf("--otlp-endpoint: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", "attestgate"))))
	err = g.manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = provider.Shutdown(ctx) // the last spans are not worth a failed exit
		return nil
	}))
	return otelhttp.NewHandler(handler, "admission", otelhttp.WithTracerProvider(provider), otelhttp.WithPropagators(propagation.TraceContext{})), err
}
