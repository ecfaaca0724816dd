package generate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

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
)

// serveRecord serves a trigger that was written down, and deletes it when nothing is left to do.
func (t *term) serveRecord(ctx context.Context, name string) error {
	var record trigger
	secret, err := t.load(ctx, name, &record)
	if err != nil || secret.UID == "" {
		return err
	}
	young := time.Since(record.At) < requestTime
	object, current, err := t.confirm(ctx, &record)
	if err == nil && !record.Confirmed && young {
		return work.ErrLater
	}
	if err == nil && current {
		if record.Operation == admissionv1.Create {
			t.ledger.see(record.Trigger.UID)
		}
		// Another replica may have known a policy sooner.
		if rules := t.current(); young && slices.ContainsFunc(record.Tasks, func(k task) bool { return rules[k.ruleName] == nil }) && t.queue.NumRequeues(name) < 8 {
			return work.ErrLater
		}
		if record.FromGate && t.ledger.loops(record.Trigger.UID) {
			work.Dropped.WithLabelValues("trigger").Inc()
		} else if err = t.serve(ctx, &record, object); err != nil {
			err = errors.Join(err, t.save(ctx, secret, record))
		}
	}
	if err != nil {
		if t.queue.NumRequeues(name) < maxTries && (!record.Confirmed || t.waiting() <= maxWaiting) {
			return err
		}
		work.Dropped.WithLabelValues("trigger").Inc()
	}
	return t.remove(ctx, secret)
}

func (t *term) waiting() (triggers int) {
	t.records.Each(func(name types.NamespacedName, _ work.Version) {
		if strings.HasPrefix(name.Name, triggerPrefix) {
			triggers++
		}
	})
	return triggers
}

// confirm looks for the request's effect in the cluster. It returns the trigger as it
// is now, and whether it is to be served: one that is on its way out again is not.
func (t *term) confirm(ctx context.Context, record *trigger) (object policy.Object, current bool, err error) {
	if record.Object != nil {
		return nil, true, nil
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
	rules := t.current()
	var left []task
	var applied *rule
	for _, k := range record.Tasks {
		r := rules[k.ruleName]
		if r == nil || applied != nil && applied.Policy == r.Policy && applied.Type == r.Type && r.Policy.AppliesOne() {
			continue
		}
		apply := t.generate
		if r.Type == policy.MutateExistingRule {
			apply = t.mutate
		}
		if passed, err := apply(ctx, r, &k, &record.cause, object); err != nil {
			if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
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
			if uid := work.Reference(target.Original).UID; !slices.Contains(k.Patched, uid) {
				if err := t.patch(ctx, target); err == nil || apierrors.IsNotFound(err) {
					k.Patched = append(k.Patched, uid)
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
func (t *term) patch(ctx context.Context, target policy.Target) error {
	named, metadata := work.Reference(target.Original), target.Original["metadata"].(policy.Object)
	client, err := t.clientFor(named)
	if err != nil {
		return err
	}
	// Naming the version makes the API server answer Conflict, where a failed test would read as Invalid.
	patch, err := json.Marshal(append(policy.Diff(target.Original, target.Patched), jsonpatch.NewOperation("add", "/metadata/resourceVersion", metadata["resourceVersion"])))
	if err != nil {
		return err
	}
	var subResources []string
	if target.SubResource != "" {
		subResources = []string{target.SubResource}
	}
	work.Writes.WithLabelValues("mutated").Inc()
	_, err = client.Patch(ctx, named.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: cluster.FieldManager}, subResources...)
	return err
}

// generate creates what a rule asks for, or binds a synchronized rule to its trigger.
func (t *term) generate(ctx context.Context, r *rule, k *task, c *cause, object policy.Object) (passed bool, err error) {
	v := t.newView(r, c)
	result := v.evaluate(ctx, object)
	if passed = result.Status == policy.Pass; !passed && (result.Status != policy.Error || k.Claim && !k.Adopt) {
		return false, nil
	}
	if !r.synchronizes() || !c.lasts() {
		errs := errorOf(result)
		for _, want := range v.wanted(result) {
			_, err := t.create(ctx, r, want)
			if !apierrors.IsAlreadyExists(err) {
				errs = errors.Join(errs, err)
			}
		}
		return passed, errs
	}

	b := binding{cause: *c, ruleName: r.name, Orphan: r.Spec.Generate.OrphanDownstreamOnPolicyDelete}
	var old binding
	secret, err := t.load(ctx, bindingPrefix+work.Sum(r.name, c.Trigger.UID), &old)
	if err != nil {
		return false, err
	}
	if b.Objects, b.Inputs = old.Objects, old.Inputs; secret.UID != "" && c.Scan {
		b.cause = old.cause
	}
	if k.Claim || k.Adopt {
		for _, want := range v.wanted(result) {
			live, err := v.read(ctx, want.ObjectReference)
			if err != nil {
				return false, err
			}
			if live != nil && (t.owns(&b, want.made, live) || k.Adopt && t.adoptable(want, live)) {
				b.entry(want.made).UID = live.GetUID()
			}
		}
		if k.Claim && b.Objects == nil {
			return false, errorOf(result)
		}
	}
	// The record's watch takes it from here, also after an error.
	return passed, t.save(ctx, secret, b)
}

func errorOf(result policy.Result) error {
	if result.Status == policy.Error {
		return errors.New(result.Message)
	}
	return nil
}
