package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// Each source tells of eventRate violations a second after a burst, and of each once in repeatAfter.
	eventRate, eventBurst = 2, 100
	repeatAfter           = 10 * time.Minute
	maxEventBytes         = 1024

	// Alerts filter on these names.
	fromAdmission, fromScan, fromGenerate = "kyverno-admission", "kyverno-scan", "kyverno-generate"
)

// violation becomes an event on its policy, and one on its object unless that was refused.
type violation struct {
	ruleKey
	object  corev1.ObjectReference
	outcome wgpolicy.Outcome
	message string
	blocked bool
}

// notice is a violation and who tells of it.
type notice struct {
	violation
	source string
}

type events struct {
	Options
	limiters map[string]*rate.Limiter
	told     *cache.Cache[violation, bool]
	outbox   chan *notice
}

func newEvents(options Options) *events {
	limiters := map[string]*rate.Limiter{}
	for _, source := range []string{fromAdmission, fromScan, fromGenerate} {
		limiters[source] = rate.NewLimiter(eventRate, eventBurst)
	}
	return &events{options, limiters, cache.New[violation, bool](cache.Options{MaxEntries: 2048}), make(chan *notice, len(limiters)*eventBurst)}
}

func (e *events) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case n := <-e.outbox:
			if err := work.Guarded(ctx, n, e.send); err != nil && ctx.Err() == nil {
				slog.Warn("cannot write an event", "error", err)
			}
		}
	}
}

// Failed tells of a generate or mutate-existing rule that could not do its work for a trigger.
func (r *Reporter) Failed(rule *policy.Rule, trigger corev1.ObjectReference, err error) {
	r.events.tell(fromGenerate, violation{keyOfRule(rule), trigger, wgpolicy.Error, err.Error(), false})
}

func (e *events) admission(a webhook.Admission) {
	for _, result := range a.Results {
		// Of a refused request, only what refused it is worth telling.
		if violates(result.Outcome()) && (a.Allowed || result.Blocks()) {
			object := work.Reference(a.Request.Object)
			if object.Name == "" || object.UID == "" || !a.Allowed {
				object = corev1.ObjectReference{Namespace: a.Request.Namespace, Name: cmp.Or(a.Request.Name, object.Name)}
				object.SetGroupVersionKind(a.Request.Kind)
			}
			if !e.tell(fromAdmission, violation{keyOfRule(result.Rule), object, result.Outcome(), result.Message, !a.Allowed}) {
				return
			}
		}
	}
}

// tell never blocks. It reports whether the source is within its rate.
func (e *events) tell(source string, v violation) bool {
	if _, told := e.told.Peek(v); told || v.object.Kind == "Event" { // each event would get another
		return true
	}
	if e.limiters[source].Allow() {
		e.told.Put(v, cache.Entry[bool]{TTL: repeatAfter})
		select {
		case e.outbox <- &notice{v, source}:
			return true
		default:
		}
	}
	work.Dropped.WithLabelValues("event").Inc()
	return false
}

func (e *events) send(ctx context.Context, n *notice) (errs error) {
	event := corev1.Event{
		Type: corev1.EventTypeWarning, Reason: "PolicyViolation", Action: "Resource Passed", Count: 1, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(),
		Source: corev1.EventSource{Component: n.source}, ReportingController: n.source,
	}
	create := func(on corev1.ObjectReference, message string) {
		event.Namespace, event.Name = cmp.Or(on.Namespace, metav1.NamespaceDefault), fmt.Sprintf("%s.%x", on.UID, time.Now().UnixNano())
		event.InvolvedObject, event.Message = on, strings.ToValidUTF8(message[:min(len(message), maxEventBytes)], "")
		work.Writes.WithLabelValues("event").Inc()
		errs = errors.Join(errs, work.At(e.Cluster, corev1.SchemeGroupVersion.WithResource("events"), event.Namespace).Save(ctx, &event, nil))
	}
	if n.outcome == wgpolicy.Error {
		event.Reason = "PolicyError"
	}
	outcome := string(n.outcome)
	if n.blocked {
		event.Action, outcome = "Resource Blocked", outcome+" (blocked)"
	} else if n.object.UID != "" {
		create(n.object, fmt.Sprintf("policy %s/%s %s: %s", n.policy, n.rule, outcome, n.message))
	}
	event.Related = &n.object
	for _, stored := range e.Policies.Stored() {
		if p := stored.Policy; p.Key() == n.policy {
			create(corev1.ObjectReference{APIVersion: api.Policies.GroupVersion().String(), Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, UID: stored.UID},
				fmt.Sprintf("%s %s: [%s] %s; %s", n.object.Kind, path.Join(n.object.Namespace, n.object.Name), n.rule, outcome, n.message))
		}
	}
	return errs
}
