// Package report keeps one PolicyReport for each object, and tells of violations in events.
//
// Start with [New]. Each replica records what only admission can know with
// [Reporter.Observe], and the leader judges existing objects with [Reporter.Scan].
package report

import (
	"context"
	"slices"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	workers = 4
	// settleTime lets a request reach storage, and a burst of them become one write.
	settleTime = 250 * time.Millisecond
)

// Options configures a Reporter.
type Options struct {
	Cluster  *cluster.Cluster
	Policies *cluster.Policies
	Engine   *policy.Engine
	// Judges reports whether an object is in a namespace that the gate judges.
	Judges func(context.Context, policy.Object) bool
	// Interval is the time between scans of what did not change.
	Interval time.Duration
	// RegistryRate bounds a scan's requests to registries, and WriteRate each writer of reports, per second.
	RegistryRate, WriteRate float64
}

// Reporter writes reports and events.
type Reporter struct {
	Options
	events     *events
	rules      func(*policy.Set) *rules
	admissions *work.Queue[types.UID]
	running    sync.WaitGroup

	mu      sync.Mutex
	pending map[types.UID]pending
}

// New returns a Reporter that works until ctx ends.
func New(ctx context.Context, options Options) *Reporter {
	r := &Reporter{
		Options: options, events: newEvents(options), rules: work.PerSet(sortRules),
		admissions: work.NewQueue[types.UID]("admission-reports", settleTime), pending: map[types.UID]pending{},
	}
	r.running.Go(func() { r.events.run(ctx) })
	r.running.Go(func() { r.writeAdmissions(ctx) })
	return r
}

// Wait returns once the context of [New] has ended and the last results of admissions are written.
func (r *Reporter) Wait() { r.running.Wait() }

type ruleKey struct{ policy, rule string }

func keyOf(entry wgpolicy.Result) ruleKey { return ruleKey{entry.Policy, entry.Rule} }

func keyOfRule(rule *policy.Rule) ruleKey { return ruleKey{rule.Policy.Key(), rule.Name} }

// rules sorts a Set's rules by who reports their results, so that two writers never disagree over one entry.
type rules struct {
	// all are the rules that give results.
	all []*policy.Rule
	// admitted are those of them that no scan can run.
	admitted map[ruleKey]*policy.Rule
	// onUpdate are those of admitted that judge updates, by the kind they name.
	onUpdate map[string][]*policy.Rule
}

func sortRules(set *policy.Set) *rules {
	sorted := &rules{admitted: map[ruleKey]*policy.Rule{}, onUpdate: map[string][]*policy.Rule{}}
	for _, p := range set.Policies() {
		for _, rule := range p.Rules {
			if rule.Type != policy.ValidateRule && rule.Type != policy.ImageRule {
				continue
			}
			sorted.all = append(sorted.all, rule)
			if p.Background && slices.ContainsFunc(rule.Routes(), work.Creates) {
				continue
			}
			sorted.admitted[keyOfRule(rule)] = rule
			for _, route := range rule.Routes() {
				if slices.Contains(route.Operations, admissionv1.Update) {
					sorted.onUpdate[route.Kind] = append(sorted.onUpdate[route.Kind], rule)
				}
			}
		}
	}
	return sorted
}

// updating returns the admitted rules that judge updates of a kind.
func (r *rules) updating(kind string) []*policy.Rule {
	return slices.Concat(r.onUpdate[kind], r.onUpdate["*"])
}
