package generate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// requestTime is how long the API server gives a request. One that has not taken effect by then was refused.
	requestTime = time.Minute
	// maxTries of a trigger whose rule fails span about an hour.
	maxTries = 24
	// With more than maxWaiting triggers written down, one whose rule fails is not tried again.
	maxWaiting = 2000
	// maxEchoes is how often in a minute the gate's own writes to one object may trigger rules.
	maxEchoes = 10
)

// serveRecord serves a trigger that was written down, and deletes it when nothing is left to do.
func (t *term) serveRecord(ctx context.Context, name string) error {
	var record trigger
	secret, err := t.load(ctx, name, &record)
	if err != nil || secret.UID == "" {
		return err
	}
	object, current, err := t.confirm(ctx, &record)
	if err == nil && !record.Confirmed && time.Since(record.At) < requestTime {
		return work.ErrLater
	}
	if err == nil && current {
		if record.Operation == admissionv1.Create {
			t.ledger.see(record.Trigger.UID)
		}
		if record.FromGate && t.loops(ctx, record.Trigger.UID) {
			work.Dropped.WithLabelValues("trigger").Inc()
		} else if err = t.serve(ctx, &record, object); err != nil {
			err = errors.Join(err, t.save(ctx, secret, record))
		}
	}
	if err != nil {
		if t.queue.NumRequeues(name) < maxTries && (!record.Confirmed || len(t.waiting()) <= maxWaiting) {
			return err
		}
		work.Dropped.WithLabelValues("trigger").Inc()
	}
	return t.remove(ctx, secret)
}

// waiting names the triggers that are written down.
func (t *term) waiting() (names []string) {
	for name := range t.records.All() {
		if strings.HasPrefix(name.Name, triggerPrefix) {
			names = append(names, name.Name)
		}
	}
	return names
}

// loops counts a trigger that the gate itself caused, and reports whether there have been too many.
func (t *term) loops(ctx context.Context, uid types.UID) bool {
	count, err := t.echoes.Get(ctx, uid, func(context.Context) (cache.Entry[*atomic.Int32], error) {
		return cache.Entry[*atomic.Int32]{Value: &atomic.Int32{}, TTL: time.Minute}, nil
	})
	return err == nil && count.Add(1) > maxEchoes
}

// confirm looks for the request's effect in the cluster. It returns the trigger as it
// is now, and whether it is to be served: one that is on its way out again is not.
func (t *term) confirm(ctx context.Context, record *trigger) (object policy.Object, current bool, err error) {
	if record.Object != nil {
		if !record.Confirmed {
			object, err = work.At(t.Cluster, record.Resource, record.Trigger.Namespace).Object(ctx, record.Trigger.Name, false)
			record.Confirmed = err == nil && stateOf(object) != record.Parent
		}
		return nil, record.Confirmed, err
	}
	live, err := t.newView(nil, &record.cause).read(ctx, record.Trigger)
	if err != nil {
		return nil, false, err
	}
	found := live != nil && live.GetUID() == record.Trigger.UID
	alive := found && live.GetDeletionTimestamp() == nil
	if record.Operation == admissionv1.Delete {
		record.Confirmed = record.Confirmed || !alive
		return nil, record.Confirmed, nil
	}
	if found {
		object = cluster.ToObject(live)
		record.Confirmed = record.Confirmed || record.Operation == admissionv1.Create || shows(object, record.Changes)
	}
	return object, record.Confirmed && alive, nil
}

// serve runs a trigger's tasks, and leaves those that failed in it.
func (t *term) serve(ctx context.Context, record *trigger, object policy.Object) (errs error) {
	set := t.Policies.Current().Set
	var left []task
	var applied *rule
	for _, k := range record.Tasks {
		r := t.rules(set)[k.ruleName]
		if r == nil {
			// Another replica may have known the policy sooner.
			if err := t.awaitPolicy(ctx, set, k.Policy); err != nil {
				left, errs = append(left, k), errors.Join(errs, err)
			}
			continue
		}
		if applied != nil && applied.Policy == r.Policy && applied.Type == r.Type && r.Policy.AppliesOne() {
			continue
		}
		apply := t.generate
		if r.Type == policy.MutateExistingRule {
			apply = t.mutate
		}
		if passed, err := apply(ctx, r, &k, &record.cause, object); err != nil {
			if !work.Raced(err) {
				t.Failed(r.Rule, record.Trigger, err)
			}
			left, errs = append(left, k), errors.Join(errs, fmt.Errorf("%s/%s: %w", k.Policy, k.Rule, err))
		} else if passed {
			applied = r
		}
	}
	record.Tasks = left
	return errs
}

// mutate patches a rule's targets. One that changed since it was read is read and judged again.
func (t *term) mutate(ctx context.Context, r *rule, k *task, c *cause, object policy.Object) (passed bool, err error) {
	err = retry.OnError(retry.DefaultBackoff, apierrors.IsConflict, func() (errs error) {
		result := t.newView(r, c).evaluate(ctx, object)
		if passed = result.Status == policy.Pass; !passed {
			return errorOf(result)
		}
		for _, target := range result.Details.Targets {
			named := work.Reference(target.Original)
			if id := named.UID + types.UID(target.SubResource); !slices.Contains(k.Patched, id) {
				if err := t.patch(ctx, named, target); err == nil || work.IsGone(err, named.Name) {
					k.Patched = append(k.Patched, id)
				} else if errs == nil || apierrors.IsConflict(err) {
					errs = err
				}
			}
		}
		return errs
	})
	return passed, err
}

// patch sends only what the rule changed, so that no other field passes through a float64.
func (t *term) patch(ctx context.Context, named corev1.ObjectReference, target policy.Target) error {
	client, err := work.For(t.Cluster, named)
	if err != nil {
		return err
	}
	// Naming the version makes the API server answer Conflict, where a failed test would read as Invalid.
	version := jsonpatch.NewOperation("add", "/metadata/resourceVersion", target.Original["metadata"].(policy.Object)["resourceVersion"])
	work.Writes.WithLabelValues("mutated").Inc()
	return client.Patch(ctx, named.Name, target.SubResource, types.JSONPatchType, append(policy.Diff(target.Original, target.Patched), version), nil)
}

// generate creates what a rule asks for, or binds a synchronized rule to its trigger.
func (t *term) generate(ctx context.Context, r *rule, k *task, c *cause, object policy.Object) (passed bool, err error) {
	v := t.newView(r, c)
	result := v.evaluate(ctx, object)
	if passed = result.Status == policy.Pass; !passed && (result.Status != policy.Error || k.Claim && !k.Adopt) {
		return false, nil
	}
	if r.synchronizes() && c.lasts() {
		return passed, t.bind(ctx, v, k, result)
	}
	errs := errorOf(result)
	for _, want := range v.wanted(result) {
		if _, err := t.create(ctx, r, want); !apierrors.IsAlreadyExists(err) {
			errs = errors.Join(errs, err)
		}
	}
	return passed, errs
}

// bind writes a binding down. The record's watch takes it from there, also if the rule gave an error.
func (t *term) bind(ctx context.Context, v *view, k *task, result policy.Result) error {
	b := &binding{ruleName: v.rule.name}
	secret, err := t.load(ctx, bindingName(b.ruleName, v.cause.Trigger.UID), b)
	if err != nil {
		return err
	}
	if b.Orphan = v.rule.Spec.Generate.OrphanDownstreamOnPolicyDelete; secret.UID == "" || !v.cause.Scan && !k.Claim {
		b.cause = *v.cause
	}
	taken := sets.New[place]()
	if k.Claim || k.Adopt {
		for _, want := range v.wanted(result) {
			live, err := v.read(ctx, want.ObjectReference)
			if err != nil {
				return err
			}
			if live != nil && (t.owns(b, live) || k.Adopt && t.adoptable(want, live) || k.from != nil && t.owns(k.from, live)) {
				b.entry(want.made).UID = live.GetUID()
				taken.Insert(want.place())
			}
		}
	}
	if k.Claim && len(taken) == 0 {
		return errorOf(result)
	}
	if err = t.save(ctx, secret, b); err == nil && k.from != nil {
		k.from.Objects = slices.DeleteFunc(k.from.Objects, func(m made) bool { return taken.Has(m.place()) })
	}
	return err
}

func errorOf(result policy.Result) error {
	if result.Status == policy.Error {
		return errors.New(result.Message)
	}
	return nil
}
