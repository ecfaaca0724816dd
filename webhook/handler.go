// Package webhook answers the API server's AdmissionReviews with the verdicts of
// the policy engine. The packages under it run that in a cluster.
//
// Start with [Handler], which judges objects, and [Checker], which judges policies.
package webhook

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/attestgate/attestgate/policy"
)

const (
	// defaultTimeout is the API server's, for a caller that names none.
	defaultTimeout = 10 * time.Second
	// maxPhaseTime keeps both phases together within the 30 s that clients commonly wait.
	maxPhaseTime = 14 * time.Second
)

// Handler serves both phases of admission, at the paths that [Path] gives.
// Each call evaluates every policy, whichever webhook it came through.
type Handler struct {
	Engine *policy.Engine
	// Policies returns the current policies.
	Policies func() *policy.Set

	// Await, if set, returns nil once Policies is no older than the stamp in a call's path.
	Await func(ctx context.Context, stamp string) error
	// Prepare, if set, completes a request with what only the cluster knows.
	// routedBy is what the API server found true of the request's namespace.
	Prepare func(ctx context.Context, request *policy.Request, routedBy labels.Selector) context.Context
	// Commit, if set, is called before a request that is not a dry run is finally allowed. An error refuses it.
	Commit func(context.Context, Admission) error
	// Observe, if set, is told of each answer that was not a dry run. It must not block.
	Observe func(Admission)
	// Log, if set, gets one line for each denial.
	Log *slog.Logger
}

// Admission is one phase of one request, as answered. Nobody may write to it.
// The API server may still refuse a request that was allowed.
type Admission struct {
	Phase   Phase
	Request *policy.Request
	Set     *policy.Set
	Results []policy.Result
	Allowed bool
}

// ServeHTTP answers one review. When it cannot, it replies with an HTTP error,
// which the API server settles by the webhook's failure policy.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	phase, routedBy, stamp := parsePath(r.URL.Path)
	if phase != Mutate && phase != Validate {
		http.NotFound(w, r)
		return
	}
	ctx, cancel := withDeadline(r)
	defer cancel()
	if h.Await != nil {
		if err := h.Await(ctx, stamp); err != nil {
			// The API server then calls again on another connection, which may lead to another replica.
			w.Header().Set("Retry-After", "0")
			w.Header().Set("Connection", "close")
			// Closing with the review unread would reset the connection before this answer is seen.
			_, _ = io.CopyN(io.Discard, r.Body, maxReviewBytes)
			http.Error(w, err.Error(), http.StatusInternalServerError) // the user is not shown the text of a 503
			return
		}
	}
	set := h.Policies()
	serveReview(ctx, w, r, set.ReadsManagedFields(), func(ctx context.Context, request *policy.Request) (response, error) {
		if h.Prepare != nil {
			ctx = h.Prepare(ctx, request, routedBy)
		}
		admission := Admission{Phase: phase, Request: request, Set: set}
		answer, err := h.judge(ctx, &admission)
		h.record(ctx, admission, time.Since(start))
		return answer, err
	})
}

// judge fills in the admission's results and verdict.
func (h *Handler) judge(ctx context.Context, a *Admission) (answer response, err error) {
	var patched policy.Object
	if a.Phase == Mutate {
		patched, a.Results = h.Engine.Mutate(ctx, a.Set, a.Request)
	} else {
		a.Results = h.Engine.Validate(ctx, a.Set, a.Request)
	}
	answer = verdict(a.Request, a.Results)
	a.Allowed = answer.Allowed
	if a.Allowed && a.Phase == Validate && !a.Request.DryRun && h.Commit != nil {
		if err := h.Commit(ctx, *a); err != nil {
			answer = denied(clip(err.Error(), maxMessageBytes))
		}
	}
	if a.Allowed = answer.Allowed; !a.Allowed || patched == nil {
		return answer, nil
	}
	if patch := policy.Diff(a.Request.Object, patched); len(patch) > 0 {
		answer.PatchType = "JSONPatch"
		answer.Patch, err = json.Marshal(patch)
	}
	return answer, err
}

// withDeadline ends a tenth before the API server stops waiting, so that an
// answer that names what stalled arrives instead of a timeout.
func withDeadline(r *http.Request) (context.Context, context.CancelFunc) {
	timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err != nil || timeout <= 0 {
		timeout = defaultTimeout
	}
	return context.WithTimeout(r.Context(), min(timeout-timeout/10, maxPhaseTime))
}
