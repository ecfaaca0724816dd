package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/attestgate/attestgate/webhook/webhooktest"
)

func TestG15_MovedTagIsRefused(t *testing.T) {
	f := newFixture(t, imagePolicy)
	first := f.release("web:v1")
	wantAdmitted(t, webhooktest.Admit(f, pod(byTag(first))), first.String())

	f.registry.PushImage("web:v1")
	wantWords(t, webhooktest.Admit(f, pod(byTag(first))).Denial, ": unsigned")

	third := f.release("web:v1")
	wantAdmitted(t, webhooktest.Admit(f, pod(byTag(first))), third.String())
}

func TestAPinnedImageCostsNoRegistryRequest(t *testing.T) {
	f := newFixture(t, imagePolicy)
	image := f.release("web:v1")
	wantAdmitted(t, webhooktest.Admit(f, pod(byTag(image))))
	f.registry.Requests()

	outcome := webhooktest.Admit(f, pod(image.String()))
	wantAdmitted(t, outcome)
	if requests := f.registry.Requests(); len(requests) > 0 || outcome.Patch != nil {
		t.Errorf("requests %v and patch %s, want neither", requests, outcome.Patch)
	}
}

func TestG1_ATagThatMovesBetweenThePhasesChangesNothing(t *testing.T) {
	f := newFixture(t, imagePolicy, strings.Replace(imagePolicy, "name: gate", "name: second", 1))
	signed := f.release("web:v1")
	var lookups atomic.Int32
	f.registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/manifests/v1") {
			lookups.Add(1)
		}
		return false
	})
	moving := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.ServeHTTP(w, r)
		f.registry.PushImage("web:v1")
	})
	outcome := webhooktest.Admit(moving, pod(byTag(signed), byTag(signed)))
	wantAdmitted(t, outcome)
	if pins := strings.Count(string(outcome.Object), signed.Digest); pins != 2 || lookups.Load() != 1 {
		t.Errorf("%d pins after %d look-ups, want 2 after 1", pins, lookups.Load())
	}
}

func TestG5_TheValidatingPhaseTrustsNothingOnTheObject(t *testing.T) {
	f := newFixture(t, imagePolicy)
	signed, unsigned := f.release("web:v1"), f.registry.PushImage("sidecar:v1")
	annotated := func(image string) *admissionv1.AdmissionRequest {
		return webhooktest.NewRequest(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {containers: [{name: c0, image: %q}]},
			metadata: {name: web, annotations: {kyverno.io/verify-images: '{%q: "pass"}'}}}`, image, unsigned.String()))
	}
	for image, reason := range map[string]string{unsigned.String(): ": unsigned", byTag(signed): ": not pinned"} {
		response := webhooktest.Call(f, "/validate", annotated(image))
		if response.Allowed {
			t.Fatalf("%s was admitted", image)
		}
		wantWords(t, response.Result.Message, reason)
	}
	if response := webhooktest.Call(f, "/validate", annotated(signed.String())); !response.Allowed {
		t.Errorf("a signed image was refused: %s", response.Result.Message)
	}
}

func TestG20_FailurePolicySettlesOnlyErrors(t *testing.T) {
	for _, failurePolicy := range []string{"Fail", "Ignore"} {
		f := newFixture(t, with(imagePolicy, "failurePolicy: "+failurePolicy))
		broken, unsigned := f.release("broken:v1"), f.registry.PushImage("unsigned:v1")
		f.registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, "/broken/") {
				return false
			}
			http.Error(w, "<html>secret-page</html>", http.StatusForbidden)
			return true
		})
		outcome := webhooktest.Admit(f, pod(byTag(broken)))
		told := outcome.Denial
		if failurePolicy == "Ignore" {
			wantAdmitted(t, outcome)
			told = strings.Join(outcome.Warnings, "\n")
			wantWords(t, told, "policy gate.signed: ")
		}
		if wantWords(t, told, ": could not check"); strings.Contains(told, "secret-page") {
			t.Errorf("the registry's page was repeated: %s", told)
		}
		wantWords(t, webhooktest.Admit(f, pod(byTag(broken), byTag(unsigned))).Denial, ": unsigned")
	}
}

func TestG21_AStalledRegistryIsNamedBeforeTheTimeout(t *testing.T) {
	f := newFixture(t, imagePolicy)
	stalled, bystander := f.release("stalled:v1"), f.release("web:v1")
	reached, released := make(chan struct{}, 100), make(chan struct{})
	defer close(released)
	f.registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/stalled/") {
			reached <- struct{}{}
			<-released
		}
		return false
	})
	start, answered := time.Now(), make(chan *admissionv1.AdmissionResponse, 1)
	go func() { answered <- webhooktest.Call(f, "/validate?timeout=2s", pod(byTag(stalled))) }()
	<-reached
	wantAdmitted(t, webhooktest.Admit(f, pod(byTag(bystander))))
	if len(answered) > 0 {
		t.Error("the bystander waited for the stalled request")
	}
	wantWords(t, (<-answered).Result.Message, "could not check", "registry "+f.registry.Host)
	// The next limit that could end the wait is 9 s away.
	if took := time.Since(start); took > 6*time.Second {
		t.Errorf("answered after %v", took)
	}
}

func TestG21_TheDeadlineComesBeforeTheAPIServers(t *testing.T) {
	for query, want := range map[string]time.Duration{"": 9 * time.Second, "1s": 900 * time.Millisecond, "30s": 14 * time.Second, "-3s": 9 * time.Second} {
		before := time.Now()
		ctx, cancel := withDeadline(httptest.NewRequest(http.MethodPost, "/mutate?timeout="+query, nil))
		if deadline, _ := ctx.Deadline(); deadline.Before(before.Add(want)) || deadline.After(time.Now().Add(want)) {
			t.Errorf("timeout=%s: the deadline is in %v, want %v", query, deadline.Sub(before), want)
		}
		cancel()
	}
}

func TestG24_OneDenialListsEveryViolation(t *testing.T) {
	f := newFixture(t, labelPolicy, imagePolicy)
	var log bytes.Buffer
	f.Log = slog.New(slog.NewJSONHandler(&log, nil))
	image := byTag(f.registry.PushImage("web:v1"))
	response := webhooktest.Call(f, "/validate", pod(image))
	if response.Result.Code != http.StatusBadRequest || response.Result.Reason != "" {
		t.Errorf("status %+v, want 400 and no reason", response.Result)
	}
	denial := response.Result.Message
	wantWords(t, denial, "\n\nresource Pod/shop/web was blocked due to the following policies\n\ngate:\n  signed: ", "c0", image, ": unsigned",
		"\nlabels:\n  team: 'validation error: A team is required. rule team failed at path /metadata/labels/'\n")

	var line struct{ Rules, Images []string }
	must(t, json.Unmarshal(log.Bytes(), &line))
	if !slices.Equal(line.Rules, []string{"labels/team", "gate/signed"}) || !slices.Equal(line.Images, []string{image + ": unsigned"}) {
		t.Errorf("logged %s", &log)
	}
	if again := webhooktest.Admit(f, pod(image)).Denial; again != denial {
		t.Errorf("the second attempt reads %q, the first %q", again, denial)
	}
}

func TestG32_AuditAndDryRunAreHarmless(t *testing.T) {
	f := newFixture(t, audit(imagePolicy), audit(labelPolicy), with(audit(strings.Replace(labelPolicy, "labels}", "loud}", 1)), "emitWarning: true"))
	var observed []Admission
	f.Observe = func(a Admission) { observed = append(observed, a) }
	request := pod(byTag(f.release("web:v1")), byTag(f.registry.PushImage("unsigned:v1")))

	outcome := webhooktest.Admit(f, request)
	wantAdmitted(t, outcome)
	if outcome.Patch != nil || len(outcome.Warnings) != 2 || len(observed) != 2 || len(observed[1].Results) != 3 {
		t.Fatalf("patch %s, warnings %q, observed %+v", outcome.Patch, outcome.Warnings, observed)
	}
	wantWords(t, strings.Join(outcome.Warnings, "\n"), "policy loud.team: validation error", "policy gate.signed: ")

	request.DryRun = new(true)
	if dry := webhooktest.Admit(f, request); !slices.Equal(dry.Warnings, outcome.Warnings) || len(observed) != 2 {
		t.Errorf("a dry run warned %q and made the observations %d", dry.Warnings, len(observed))
	}
}

func TestAFailedMutationIsRefusedAtOnce(t *testing.T) {
	f := newFixture(t, `
metadata: {name: defaults}
spec:
  rules:
  - name: owner
    match: {any: [{resources: {kinds: [Pod]}}]}
    mutate: {patchStrategicMerge: {metadata: {labels: {owner: "{{ request.object.spec.owner }}"}}}}`)
	if response := webhooktest.Call(f, "/mutate", pod("nginx")); response.Allowed || response.Patch != nil {
		t.Errorf("answered %+v", response)
	}
}

func TestG32_ADryRunGetsTheRealVerdictAndPatch(t *testing.T) {
	f := newFixture(t, imagePolicy)
	f.Commit = func(context.Context, Admission) error { return errors.New("committed") }
	signed, unsigned := f.release("web:v1"), f.registry.PushImage("web:v2")
	dry := func(image string) webhooktest.Outcome {
		request := pod(image)
		request.DryRun = new(true)
		return webhooktest.Admit(f, request)
	}
	wantAdmitted(t, dry(byTag(signed)), signed.String())
	wantWords(t, dry(byTag(unsigned)).Denial, ": unsigned")
	wantWords(t, webhooktest.Admit(f, pod(byTag(signed))).Denial, "committed")
}

func TestG23_TheHandlerOutlivesARuleThatCannotBeEvaluated(t *testing.T) {
	f := newFixture(t, strings.Replace(labelPolicy, `pattern: {metadata: {labels: {team: "?*"}}}`,
		"deny: {conditions: [{key: '{{ divide(`1`, length(request.object.spec.containers)) }}', operator: Equals, value: 0}]}", 1))
	wantWords(t, webhooktest.Admit(f, pod()).Denial, "divide")
	wantAdmitted(t, webhooktest.Admit(f, pod("nginx")))
}
