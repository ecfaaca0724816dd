package generate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// retrySweepAfter is the wait after existing triggers could not be listed.
const retrySweepAfter = 15 * time.Second

// sweep is one pass over the existing objects that one policy's rules select.
type sweep struct {
	*term
	rules []*rule
	// created is when the policy was. It is fresh if this generation was never swept, and known if any was.
	created             time.Time
	fresh, known, adopt bool
	// starting marks the first pass of a term, and periodic one at the interval.
	starting, periodic bool
	// ran are the rules that need no second trigger.
	ran map[*rule]bool
}

// followPolicies serves existing triggers when a policy comes or changes, when a term starts and at the interval.
func (t *term) followPolicies(ctx context.Context) {
	interval := time.NewTicker(t.Interval)
	defer interval.Stop()
	var last map[ruleName]*rule
	for starting, periodic := true, false; ctx.Err() == nil; {
		snapshot := t.Policies.Current()
		rules := t.rules(snapshot.Set)
		if periodic || !maps.EqualFunc(last, rules, func(a, b *rule) bool { return a.Rule == b.Rule }) {
			t.records.Each(func(name types.NamespacedName, _ work.Version) { t.queue.Add(name.Name) })
		}
		var again <-chan time.Time
		if err := t.sweepAll(ctx, snapshot.Set, starting, periodic); err == nil {
			starting = false
			t.ledger.edit(func(*progress) { t.ledger.caughtUp = true })
		} else if again = time.After(retrySweepAfter); ctx.Err() == nil {
			slog.Warn("cannot serve existing triggers", "error", err)
		}
		last, periodic = rules, false
		select {
		case <-ctx.Done():
		case <-snapshot.Stale:
		case <-again:
		case <-interval.C:
			periodic = true
		}
	}
}

func (t *term) sweepAll(ctx context.Context, set *policy.Set, starting, periodic bool) (errs error) {
	rules, present := t.rules(set), map[string]bool{}
	for _, stored := range t.Policies.Stored() {
		key, generation := stored.Policy.Key(), fmt.Sprint(stored.UID, "/", stored.Generation)
		s := &sweep{term: t, starting: starting, periodic: periodic, ran: map[*rule]bool{}}
		for _, r := range stored.Policy.Rules {
			// Nobody sent a request for an existing object, so a rule about the requester waits for one.
			if indexed := rules[ruleName{key, r.Name}]; indexed != nil && indexed.Rule == r && !r.ReadsUser {
				s.rules = append(s.rules, indexed)
			}
		}
		if present[key] = true; s.rules == nil {
			continue
		}
		t.ledger.edit(func(p *progress) {
			s.fresh, s.known, s.adopt = p.Swept[key] != generation, p.Swept[key] != "", p.Adopting[key]
		})
		if !s.fresh && !starting && !periodic {
			continue
		}
		live, err := t.policyMetadata(ctx, key)
		if err == nil {
			s.created = live.CreationTimestamp.Time
			err = s.run(ctx)
		}
		if errs = errors.Join(errs, client.IgnoreNotFound(err)); err == nil {
			t.ledger.edit(func(p *progress) {
				p.Swept[key] = generation
				delete(p.Adopting, key)
			})
		}
	}
	t.ledger.edit(func(p *progress) {
		maps.DeleteFunc(p.Swept, func(key, _ string) bool { return !present[key] })
		maps.DeleteFunc(p.Adopting, func(key string, _ bool) bool { return !present[key] })
	})
	return errs
}

func (s *sweep) run(ctx context.Context) (errs error) {
	resources := map[schema.GroupVersionResource]cluster.Resource{}
	for _, r := range s.rules {
		for _, route := range r.Routes() {
			if work.Creates(route) && (s.starting || !s.known || s.servesAll(r) || s.fresh && r.synchronizes()) {
				for _, resource := range work.Resources(s.Cluster.Kinds, route) {
					resources[resource.GroupVersionResource] = resource
				}
			}
		}
	}
	for _, resource := range resources {
		err := work.Pages(ctx, work.Client(s.Cluster, resource, s.rules[0].Policy.Namespace).List, "", func(page *unstructured.UnstructuredList) {
			for i := range page.Items {
				errs = errors.Join(errs, work.Guarded(ctx, &page.Items[i], func(ctx context.Context, live *unstructured.Unstructured) error {
					return s.visit(ctx, resource, live)
				}))
			}
		})
		errs = errors.Join(errs, err)
	}
	return errs
}

// servesAll reports whether every existing object is a trigger in this pass. What is
// generated without synchronize may be deleted for good, so only a new generation makes it again.
func (s *sweep) servesAll(r *rule) bool {
	return r.Existing && (s.fresh || r.synchronizes() || s.periodic && r.Type == policy.MutateExistingRule)
}

func (s *sweep) visit(ctx context.Context, resource cluster.Resource, live *unstructured.Unstructured) error {
	object, created := cluster.ToObject(live), live.GetCreationTimestamp().Time
	if ctx.Err() != nil || live.GetDeletionTimestamp() != nil || !s.Judges(ctx, object) {
		return nil
	}
	// An object from the second in which a new policy was created counts as older, now and later.
	older := created.Before(s.created) || created.Equal(s.created) && !s.known
	missed := !older && (s.starting || !s.known) && s.ledger.missed(live.GetUID(), created)
	if older && created.Equal(s.created) {
		s.ledger.see(live.GetUID())
	}
	record := trigger{Confirmed: true, cause: cause{Trigger: work.Reference(object), Operation: admissionv1.Create, Resource: resource.GroupVersionResource, Scan: true}}
	for _, r := range s.rules {
		generated := s.sealed(live) && r.Type == policy.GenerateRule && (r.Spec.SkipBackgroundRequests == nil || *r.Spec.SkipBackgroundRequests)
		serves := s.servesAll(r) || missed && r.Policy.Admission && (s.starting || r.Type == policy.GenerateRule)
		if generated || s.ran[r] || !serves && (!s.fresh || !r.synchronizes()) {
			continue
		}
		if selected, err := s.Engine.Selects(ctx, r.Rule, record.request(object)); selected || err != nil {
			record.Tasks = append(record.Tasks, task{ruleName: r.name, Claim: !serves, Adopt: s.adopt})
			// A rule that reads nothing of its trigger does the same to its targets for each.
			s.ran[r] = r.Type == policy.MutateExistingRule && !slices.ContainsFunc([]string{"request", "images", "celPreconditions"}, r.mentions)
		}
	}
	if s.serve(ctx, &record, object) == nil {
		return nil
	}
	// What failed is tried again like any other trigger, also if it used up its time.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return client.IgnoreAlreadyExists(s.save(ctx, s.newSecret(triggerPrefix+work.Sum(record.Trigger, record.Tasks)), record))
}
