// Package generate carries out generate and mutate-existing rules.
//
// Start with [New]. The replica that admits a trigger writes it down with [Generator.Commit], and
// the leader's [Generator.Run] serves it once the cluster shows that the request took effect.
// What a synchronized rule made is listed in a record of the gate's own, since anyone can write labels.
package generate

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	workers = 4
	// wakeDelay makes one pass of a burst of changes, and bounds a fight with another controller.
	wakeDelay = 200 * time.Millisecond
)

// Options configures a Generator.
type Options struct {
	Cluster  *cluster.Cluster
	Policies *cluster.Policies
	Engine   *policy.Engine
	// Client keeps the records in Namespace, the gate's own.
	Client    client.Client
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
	rules func(*policy.Set) map[ruleName]*rule
	// inherited are the policies that were there when the process started.
	inherited sets.Set[string]
	// sparing holds the rules last seen to leave their objects behind, which may go before each binding has noted that.
	sparing sync.Map
}

// New returns a Generator, which starts nothing.
func New(options Options) *Generator {
	g := &Generator{Options: options, inherited: sets.New[string]()}
	g.rules = work.PerSet(g.indexRules)
	for name := range g.current() {
		g.inherited.Insert(name.Policy)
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

func (g *Generator) indexRules(set *policy.Set) map[ruleName]*rule {
	rules := map[ruleName]*rule{}
	for _, p := range set.Policies() {
		for _, r := range p.Rules {
			if r.Type == policy.GenerateRule || r.Type == policy.MutateExistingRule {
				text, _ := json.Marshal(r.Spec)
				name := ruleName{p.Key(), r.Name}
				rules[name] = &rule{r, name, set.Only(r), string(text)}
				if r.Type == policy.GenerateRule && (r.Spec.Generate.OrphanDownstreamOnPolicyDelete || !r.Spec.Generate.Synchronize) {
					g.sparing.Store(name, true)
				} else {
					g.sparing.Delete(name)
				}
			}
		}
	}
	return rules
}

// mentions is true of every rule that reads a variable with the word in its path, and of some others.
func (r *rule) mentions(word string) bool { return strings.Contains(r.text, word) }

func (r *rule) synchronizes() bool {
	return r.Type == policy.GenerateRule && r.Spec.Generate.Synchronize
}

// term is one term of the leader's work.
type term struct {
	*Generator
	queue   *work.Queue[string] // of records' names
	records *work.Watcher
	inputs  *inputs
	ledger  *ledger
}

// Run serves triggers and keeps synchronized objects in step until ctx ends.
func (g *Generator) Run(ctx context.Context) error {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	snapshot := g.Policies.Current()
	if left, err := g.Cluster.Metadata.Resource(secrets).Namespace(g.Namespace).List(ctx, metav1.ListOptions{Limit: 1, LabelSelector: recordLabel}); err != nil || len(left.Items) == 0 {
		for ; len(g.rules(snapshot.Set)) == 0; snapshot = g.Policies.Current() {
			select {
			case <-ctx.Done():
				return nil
			case <-snapshot.Stale:
			}
		}
	}
	t := &term{Generator: g, queue: work.NewQueue[string]("generate", 25*time.Millisecond), ledger: g.openLedger(ctx)}
	if t.ledger == nil {
		return nil
	}
	t.inputs = newInputs(ctx, g.Cluster, func(record string) { t.queue.AddAfter(record, wakeDelay) })
	t.records = work.Watch(ctx, g.Cluster, secrets, g.Namespace, recordLabel, func(change work.Change) {
		t.queue.Forget(change.Name) // a request that is sent again starts afresh
		t.queue.Add(change.Name)
	})
	t.records.Wait()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { t.ledger.keepSaved(ctx) })
	running.Go(func() {
		t.queue.Run(ctx, workers, func(ctx context.Context, name string) error {
			if strings.HasPrefix(name, triggerPrefix) {
				return t.serveRecord(ctx, name)
			}
			return t.synchronize(ctx, name)
		})
	})
	t.followPolicies(ctx)
	return nil
}
