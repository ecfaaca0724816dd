package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/attestgate/attestgate/policy"
)

const (
	// CheckPath is where a [Checker] is served.
	CheckPath = "/check"
	// ProbePath is where [Probe] is served.
	ProbePath = "/probe"
	// ProbeAnswer is what Probe says.
	ProbeAnswer = "attestgate is reachable"
)

// Checker serves the admission of policies and exceptions themselves. The
// function returns remarks for the author, and an error to refuse the object.
type Checker func(context.Context, *policy.Request) (warnings []string, err error)

func (check Checker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := withDeadline(r)
	defer cancel()
	serveReview(ctx, w, r, false, func(ctx context.Context, request *policy.Request) (response, error) {
		answer := response{Allowed: true}
		warnings, err := check(ctx, request)
		if err != nil {
			answer = denied(clip(fmt.Sprintf("%s %s: %v", request.Kind.Kind, request.Name, err), maxDenialBytes))
		}
		for _, text := range warnings[:min(len(warnings), maxWarnings)] {
			answer.Warnings = append(answer.Warnings, warning(text))
		}
		return answer, nil
	})
}

// Probe is a [Checker] that refuses every request with [ProbeAnswer], which tells the sender
// of a dry run that the API server has taken up a webhook configuration and can call it.
func Probe(context.Context, *policy.Request) ([]string, error) { return nil, errors.New(ProbeAnswer) }
