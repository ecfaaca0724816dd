package report

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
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

type events struct {
	Options
	limiters map[string]*rate.Limiter
	told     *cache.Cache[violation, bool]
	outbox   func() chan<- func()
	ctx      context.Context
}

func newEvents(ctx context.Context, options Options) *events {
	e := &events{Options: options, ctx: ctx, limiters: map[string]*rate.Limiter{}, told: cache.New[violation, bool](cache.Options{MaxEntries: 2048})}
	for _, source := range []string{fromAdmission, fromScan, fromGenerate} {
		e.limiters[source] = rate.NewLimiter(eventRate, eventBurst)
	}
	e.outbox = sync.OnceValue(func() chan<- func() {
		outbox := make(chan func(), len(e.limiters)*eventBurst)
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case send := <-outbox:
					send()
				}
			}
		}()
		return outbox
	})
	return e
}

// Failed tells of a generate or mutate-existing rule that could not do its work for a trigger.
func (r *Reporter) Failed(rule *policy.Rule, trigger corev1.ObjectReference, err error) {
	r.events.tell(fromGenerate, violation{ruleKey{rule.Policy.Key(), rule.Name}, trigger, wgpolicy.Error, err.Error(), false})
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
			if !e.tell(fromAdmission, violation{ruleKey{result.Rule.Policy.Key(), result.Rule.Name}, object, result.Outcome(), result.Message, !a.Allowed}) {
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
		case e.outbox() <- func() { e.send(source, v) }:
			return true
		default:
		}
	}
	work.Dropped.WithLabelValues("event").Inc()
	return false
}

func (e *events) send(source string, v violation) {
	event := corev1.Event{
		Type: corev1.EventTypeWarning, Reason: "PolicyViolation", Action: "Resource Passed", Count: 1, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(),
		Source: corev1.EventSource{Component: source}, ReportingController: source,
	}
	if v.outcome == wgpolicy.Error {
		event.Reason = "PolicyError"
	}
	outcome := string(v.outcome)
	if v.blocked {
		event.Action, outcome = "Resource Blocked", outcome+" (blocked)"
	} else if v.object.UID != "" {
		e.create(event, v.object, fmt.Sprintf("policy %s/%s %s: %s", v.policy, v.rule, outcome, v.message))
	}
	event.Related = &v.object
	for _, stored := range e.Policies.Stored() {
		if p := stored.Policy; p.Key() == v.policy {
			e.create(event, corev1.ObjectReference{APIVersion: api.Policies.GroupVersion().String(), Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, UID: stored.UID},
				fmt.Sprintf("%s %s: [%s] %s; %s", v.object.Kind, path.Join(v.object.Namespace, v.object.Name), v.rule, outcome, v.message))
		}
	}
}

func (e *events) create(event corev1.Event, on corev1.ObjectReference, message string) {
	ctx, cancel := context.WithTimeout(e.ctx, 10*time.Second)
	defer cancel()
	event.APIVersion, event.Kind, event.Namespace = "v1", "Event", cmp.Or(on.Namespace, metav1.NamespaceDefault)
	event.Name = fmt.Sprintf("%s.%x", on.UID, time.Now().UnixNano())
	event.InvolvedObject, event.Message = on, strings.ToValidUTF8(message[:min(len(message), maxEventBytes)], "")
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&event)
	if err == nil {
		work.Writes.WithLabelValues("event").Inc()
		_, err = e.Cluster.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("events")).Namespace(event.Namespace).
			Create(ctx, &unstructured.Unstructured{Object: object}, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	}
	if err != nil && e.ctx.Err() == nil {
		slog.Warn("cannot write an event", "error", err)
	}
}
