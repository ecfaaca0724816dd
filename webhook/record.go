package webhook

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/attestgate/attestgate/policy"
)

// No label takes its value from a request, so the series grow only with the policies.
var (
	admissionSeconds = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "attestgate_admission_duration_seconds",
		Help:    "Time taken to answer one phase of an admission, by phase and verdict.",
		Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
	}, []string{"phase", "verdict"})
	policyResults = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "attestgate_policy_results_total",
		Help: "Results of rules at admission, by policy, result and the reason an image was refused for.",
	}, []string{"policy", "result", "reason"})
)

// ForgetPolicy drops the metrics of a deleted policy, given by its key.
func ForgetPolicy(key string) {
	policyResults.DeletePartialMatch(prometheus.Labels{"policy": key})
}

// record tells the metrics, the trace, the log and the observer of an admission.
func (h *Handler) record(ctx context.Context, a Admission, took time.Duration) {
	outcome, request := "allowed", a.Request
	if !a.Allowed {
		outcome = "denied"
	}
	admissionSeconds.WithLabelValues(string(a.Phase), outcome).Observe(took.Seconds())
	// Messages stay out of the log: they may quote any part of an object.
	var rules, images []string
	for _, result := range a.Results {
		key, reason, blocks := result.Rule.Policy.Key(), "", result.Blocks()
		if blocks {
			rules = append(rules, key+"/"+result.Rule.Name)
		}
		for _, image := range imageVerdicts(result) {
			if reason == "" {
				reason = string(image.Reason)
			}
			if blocks && image.Reason != "" {
				images = append(images, clip(image.Image, maxWarningBytes)+": "+string(image.Reason))
			}
		}
		policyResults.WithLabelValues(key, string(result.Status), reason).Inc()
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetName(string(a.Phase))
		span.SetAttributes(
			attribute.String("admission.uid", request.UID), attribute.String("admission.operation", string(request.Operation)),
			attribute.String("admission.kind", request.Kind.Kind), attribute.String("admission.namespace", request.Namespace),
			attribute.String("admission.name", request.Name), attribute.String("admission.verdict", outcome),
			attribute.StringSlice("admission.rules", rules), attribute.StringSlice("admission.images", images))
	}
	if h.Log != nil && !a.Allowed {
		h.Log.LogAttrs(ctx, slog.LevelInfo, "denied",
			slog.String("uid", request.UID), slog.String("operation", string(request.Operation)),
			slog.String("kind", request.Kind.Kind), slog.String("namespace", request.Namespace), slog.String("name", request.Name),
			slog.String("user", request.User.Username), slog.Bool("dryRun", request.DryRun),
			slog.Any("rules", rules), slog.Any("images", images))
	}
	if h.Observe != nil && !request.DryRun {
		h.Observe(a)
	}
}

func imageVerdicts(result policy.Result) []policy.ImageVerdict {
	if result.Details == nil {
		return nil
	}
	return result.Details.Images
}
