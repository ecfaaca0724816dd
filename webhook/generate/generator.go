// Package generate carries out generate and mutate-existing rules.
//
// Start with [New]. The replica that admits a trigger writes it down with [Generator.Commit], and
// the leader's [Generator.Run] serves it once the cluster shows that the request took effect.
// What a synchronized rule made is listed in a record of the gate's own, since anyone can write labels.
package generate

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	workers = 4
	// wakeDelay makes one pass of a burst of changes, and bounds a fight with another controller.
	wakeDelay = 200 * time.Millisecond
	// maxNotes bounds the rules and the objects that a term remembers something of.
	maxNotes = 4096
)

// Options configures a Generator.
type Options struct {
	Cluster  *cluster.Cluster
	Policies *cluster.Policies
	Engine   *policy.Engine
	// Namespace is the gate's own, where the records are.
	Namespace string
	// Judges reports whether an object is in a namespace that the gate judges.
	Judges func(context.Context, policy.Object) bool
	// Interval is the time between passes over what did not change.
	Interval time.Duration
	// Failed is told of a rule that could not do its work. It must not block.
	Failed func(rule *policy.Rule, trigger corev1.ObjectReference, err error)
}

// Generator applies the rules that write other objects than the one admitted.
type Generator struct {
	Options
	secrets work.Client
	rules   func(*policy.Set) map[ruleName]*rule
	// inherited are the policies that were there when the process started.
	inherited map[string]bool
}

// New returns a Generator, which starts nothing.
func New(options Options) *Generator {
	g := &Generator{
		Options: options, secrets: work.At(options.Cluster, corev1.SchemeGroupVersion.WithResource("secrets"), options.Namespace),
		rules: work.PerSet(indexRules), inherited: map[string]bool{},
	}
	for name := range g.current() {
		g.inherited[name.Policy] = true
	}
	return g
}

func (g *Generator) current() map[ruleName]*rule { return g.rules(g.Policies.Current().Set) }

// ruleName is a policy's key and the name of one of its rules.
type ruleName struct{ Policy, Rule string }

// rule is a generate or mutate-existing rule, with a Set that runs it alone.
type rule struct {
	*policy.Rule
	name ruleName
	set  *policy.Set
	text string
}

func indexRules(set *policy.Set) map[ruleName]*rule {
	rules := map[ruleName]*rule{}
	for _, p := range set.Policies() {
		for _, r := range p.Rules {
			if writes(r) {
				text, _ := json.Marshal(r.Spec)
				name := ruleName{p.Key(), r.Name}
				rules[name] = &rule{r, name, set.Only(r), string(text)}
			}
		}
	}
	return rules
}

func writes(r *policy.Rule) bool {
	return r.Type == policy.GenerateRule || r.Type == policy.MutateExistingRule
}

// mentions is true of every rule that reads a variable with the word in its path, and of some others.
func (r *rule) mentions(word string) bool {
	return strings.Contains(r.text, word) || strings.Contains(fmt.Sprint(r.Policy.MatchConditions), word)
}

func (r *rule) synchronizes() bool {
	return r.Type == policy.GenerateRule && r.Spec.Generate.Synchronize
}

// term is one term of the leader's work.
type term struct {
	*Generator
	queue   *work.Queue[string] // of records' names
	records *cluster.Mirror[work.Version]
	inputs  *inputs
	ledger  *ledger
	// notes are on the rules of the last hour, which may go before each binding has seen their last edit.
	notes *cache.Cache[ruleName, note]
	// echoes counts, for a minute, the triggers that the gate's own writes to an object caused.
	echoes *cache.Cache[types.UID, *atomic.Int32]
	// sweeps has the latest sweep of each policy. It is nil until the term's first.
	sweeps map[string]*sweep
}

// Run serves triggers and keeps synchronized objects in step until ctx ends.
func (g *Generator) Run(ctx context.Context) error {
	var left metav1.PartialObjectMetadataList
	if err := g.secrets.List(ctx, recordLabel, 1, &left); err != nil || len(left.Items) == 0 {
		work.Follow(ctx, g.Cluster.Kinds, g.Policies, func(set *policy.Set) bool { return len(g.rules(set)) == 0 })
	}
	t := g.newTerm(ctx)
	defer t.queue.ShutDown()
	for err := t.open(ctx); err != nil; err = t.open(ctx) {
		if ctx.Err() == nil {
			slog.Error("generate and mutate-existing rules wait for their records", "error", err)
		}
		if !work.Sleep(ctx, 5*time.Second) {
			return nil
		}
	}
	sweeps := work.NewChore()
	t.ledger.savedDuring(ctx,
		func() { t.queue.Run(ctx, workers, t.handle) },
		func() { t.followRules(ctx, sweeps) },
		func() {
			sweeps.Run(ctx, slog.With("queue", "generate"), g.Interval, func(periodic bool) error { return t.sweepAll(ctx, periodic) })
		})
	return nil
}

func (g *Generator) newTerm(ctx context.Context) *term {
	t := &term{
		Generator: g, queue: work.NewQueue[string]("generate", 25*time.Millisecond),
		notes: cache.New[ruleName, note](cache.Options{MaxEntries: maxNotes}), echoes: cache.New[types.UID, *atomic.Int32](cache.Options{MaxEntries: maxNotes}),
	}
	t.inputs = newInputs(ctx, g.Cluster, func(record string) { t.queue.AddAfter(record, wakeDelay) })
	source := cluster.Source{Resource: g.secrets.GroupVersionResource, Namespace: g.Namespace, Selector: recordLabel}
	t.records = work.Watch(ctx, g.Cluster, source, func(name types.NamespacedName, _, _ work.Version) {
		t.queue.Forget(name.Name) // a request that is sent again starts afresh
		t.queue.Add(name.Name)
	})
	return t
}

// open reads the ledger. What is written down is served from its record, and not a second time as missed.
func (t *term) open(ctx context.Context) (err error) {
	if err := t.records.Wait(ctx); err != nil {
		return err
	}
	if t.ledger, err = t.openLedger(ctx); err != nil {
		return err
	}
	for _, name := range t.waiting() {
		var record trigger
		if secret, err := t.load(ctx, name, &record); secret == nil {
			return err
		} else if record.Operation == admissionv1.Create {
			t.ledger.see(record.Trigger.UID)
		}
	}
	return nil
}

func (t *term) handle(ctx context.Context, name string) error {
	if strings.HasPrefix(name, triggerPrefix) {
		return t.serveRecord(ctx, name)
	}
	return t.synchronize(ctx, name)
}

// followRules looks over every record when a rule changes, and leaves existing objects to the sweeps.
func (t *term) followRules(ctx context.Context, sweeps work.Chore) {
	var last map[ruleName]*rule
	work.Follow(ctx, t.Cluster.Kinds, t.Policies, func(set *policy.Set) bool {
		rules := t.rules(set)
		if !maps.EqualFunc(last, rules, func(a, b *rule) bool { return a.Rule == b.Rule }) {
			for name, r := range rules {
				t.note(name, note{spares: !r.synchronizes() || r.Spec.Generate.OrphanDownstreamOnPolicyDelete})
			}
			t.queueAll()
		}
		last = rules
		sweeps.Poke()
		return true
	})
}

func (t *term) queueAll() {
	for name := range t.records.All() {
		t.queue.Add(name.Name)
	}
}
