package generate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// sweep is one pass over the existing objects that one policy's rules select.
type sweep struct {
	*term
	stored cluster.Stored
	rules  []*rule
	// created is when the policy was. It is fresh if this generation was never swept, and known if any was.
	created             time.Time
	fresh, known, adopt bool
	// starting marks the first pass of a term, and periodic one at the interval.
	starting, periodic bool
	// done holds the resources, triggers and rules that another try must not repeat. It is nil once all are.
	done sets.Set[any]
}

// sweepAll serves existing triggers when a policy comes or changes, when a term starts and at the interval.
func (t *term) sweepAll(ctx context.Context, periodic bool) (errs error) {
	if periodic {
		t.queueAll()
	}
	sweeps, caughtUp := map[string]*sweep{}, true
	for _, stored := range t.Policies.Stored() {
		s := t.sweeps[stored.Policy.Key()]
		unfinished := s != nil && s.done != nil
		if s == nil || s.stored.Policy != stored.Policy || periodic && !unfinished {
			s = &sweep{term: t, stored: stored, starting: t.sweeps == nil || unfinished && s.starting, periodic: periodic, done: sets.New[any]()}
		}
		if sweeps[stored.Policy.Key()] = s; s.done == nil {
			continue
		}
		if err := s.run(ctx); err != nil {
			errs, caughtUp = errors.Join(errs, fmt.Errorf("existing triggers of %s: %w", stored.Policy.Key(), err)), caughtUp && !s.starting
		} else {
			s.done, s.rules = nil, nil
		}
	}
	t.sweeps = sweeps
	t.ledger.edit(func(p *progress) {
		t.ledger.caughtUp = caughtUp
		maps.DeleteFunc(p.Swept, func(key, _ string) bool { return sweeps[key] == nil })
		maps.DeleteFunc(p.Adopting, func(key string, _ bool) bool { return sweeps[key] == nil })
	})
	return errs
}

func (s *sweep) run(ctx context.Context) error {
	key, generation, rules := s.stored.Policy.Key(), fmt.Sprint(s.stored.UID, "/", s.stored.Generation), s.current()
	s.rules = nil
	for _, r := range s.stored.Policy.Rules {
		// Nobody sent a request for an existing object, so a rule about the requester waits for one.
		if writes(r) && !r.ReadsUser {
			indexed := rules[ruleName{key, r.Name}]
			if indexed == nil || indexed.Rule != r {
				return work.ErrLater // the next Set has it
			}
			s.rules = append(s.rules, indexed)
		}
	}
	s.ledger.edit(func(p *progress) {
		s.fresh, s.known, s.adopt = p.Swept[key] != generation, p.Swept[key] != "", p.Adopting[key]
	})
	if s.rules == nil || !s.fresh && !s.starting && !s.periodic {
		return nil
	}
	live, err := s.policyMetadata(ctx, key)
	if live == nil {
		return err
	}
	s.created = live.CreationTimestamp.Time
	if err := s.visitAll(ctx); err != nil {
		return err
	}
	s.ledger.edit(func(p *progress) {
		p.Swept[key] = generation
		delete(p.Adopting, key)
	})
	return nil
}

func (s *sweep) visitAll(ctx context.Context) (errs error) {
	resources := map[schema.GroupVersionResource]cluster.Resource{}
	for _, r := range s.rules {
		for _, route := range r.Routes() {
			if work.Creates(route) && (s.starting || !s.known || s.servesAll(r) || s.fresh && r.synchronizes()) {
				if route.Group != "*" && s.Cluster.Kinds.Unsure(route.Group) {
					errs = fmt.Errorf("the API group %s does not answer", route.Group)
				}
				for _, resource := range work.Resources(s.Cluster.Kinds, route) {
					resources[resource.GroupVersionResource] = resource
				}
			}
		}
	}
	for name, resource := range resources {
		if s.done.Has(name) {
			continue
		}
		var failed error
		err := work.In(s.Cluster, resource, s.stored.Policy.Namespace).Each(ctx, false, func(object policy.Object) {
			failed = cmp.Or(work.Guarded(ctx, object, func(ctx context.Context, object policy.Object) error { return s.visit(ctx, name, object) }), failed)
		})
		if errs = errors.Join(errs, err, failed); err == nil && failed == nil {
			s.done.Insert(name)
		}
	}
	return errs
}

// servesAll reports whether every existing object is a trigger in this pass. What is
// generated without synchronize may be deleted for good, so only a new generation makes it again.
func (s *sweep) servesAll(r *rule) bool {
	return r.Existing && (s.fresh || r.synchronizes() || s.periodic && r.Type == policy.MutateExistingRule)
}

func (s *sweep) visit(ctx context.Context, resource schema.GroupVersionResource, object policy.Object) error {
	live := &unstructured.Unstructured{Object: object}
	if s.done.Has(live.GetUID()) || live.GetDeletionTimestamp() != nil || !s.Judges(ctx, object) {
		return nil
	}
	created := live.GetCreationTimestamp().Time
	// An object from the second in which a new policy was created counts as older, now and later.
	older := created.Before(s.created) || created.Equal(s.created) && !s.known
	missed := !older && (s.starting || !s.known) && s.ledger.missed(live.GetUID(), created)
	if older && created.Equal(s.created) {
		s.ledger.see(live.GetUID())
	}
	record := trigger{Confirmed: true, cause: cause{Trigger: work.Reference(object), Operation: admissionv1.Create, Resource: resource, Scan: true}}
	for _, r := range s.rules {
		generated := s.sealed(live) && r.Type == policy.GenerateRule && (r.Spec.SkipBackgroundRequests == nil || *r.Spec.SkipBackgroundRequests)
		serves := s.servesAll(r) || missed && r.Policy.Admission && (s.starting || r.Type == policy.GenerateRule)
		if generated || s.done.Has(r.name) || !serves && (!s.fresh || !r.synchronizes()) {
			continue
		}
		if selected, err := s.Engine.Selects(ctx, r.Rule, record.request(object)); selected || err != nil {
			record.Tasks = append(record.Tasks, task{ruleName: r.name, Claim: !serves, Adopt: s.adopt})
			// A rule that reads nothing of its trigger does the same to its targets for each.
			if r.Type == policy.MutateExistingRule && err == nil && !slices.ContainsFunc([]string{"request", "images", "celPreconditions"}, r.mentions) {
				s.done.Insert(r.name)
			}
		}
	}
	if record.Tasks == nil {
		return nil
	}
	if s.serve(ctx, &record, object) != nil {
		// What failed is tried again like any other trigger, also if it used up its time.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTime)
		defer cancel()
		if err := s.save(ctx, newSecret(triggerPrefix+work.Sum(record.Trigger, record.Tasks)), record); err != nil && !apierrors.IsAlreadyExists(err) {
			for _, k := range record.Tasks {
				s.done.Delete(k.ruleName)
			}
			return err
		}
	}
	s.done.Insert(live.GetUID())
	return nil
}
