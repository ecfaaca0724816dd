package install

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
)

const (
	defaultTimeout = 10 * time.Second
	// maxCopiedBytes of a policy's selector or conditions go into webhooks. With more, one
	// policy could make the configurations too large to store, and so hold up all the others.
	maxCopiedBytes = 4 << 10
)

// hook is a webhook of either phase, before it is given an address.
type hook struct {
	cell
	name, path string
	rules      []admissionregistrationv1.RuleWithOperations
}

// target is one operation on one resource, which is written "pods" or "pods/exec".
type target struct {
	resource schema.GroupResource
	// version is "*", or the one that the API server is to convert the others to.
	version    string
	operation  admissionv1.Operation
	namespaced bool
}

// planner derives the webhooks of one phase from policies.
type planner struct {
	Options
	phase webhook.Phase
	match func(policy.Route) []cluster.Resource
	stamp string

	needs map[target]map[string]cell
}

func (p planner) plan(set *policy.Set) []hook {
	p.needs = map[target]map[string]cell{}
	matched := map[[4]string][]cluster.Resource{}
	for _, each := range set.Policies() {
		for _, rule := range each.Rules {
			for _, route := range p.routes(rule) {
				kind := kindOf(route)
				if _, ok := matched[kind]; !ok {
					matched[kind] = p.resources(route)
				}
				p.add(rule, route, matched[kind])
			}
		}
	}
	return p.hooks()
}

// resources returns what a route covers. Each has the version "*", unless the route names one of several.
func (p *planner) resources(route policy.Route) []cluster.Resource {
	named, everyVersion := p.match(route), route
	everyVersion.Version = "*"
	served := p.match(everyVersion)
	for i, r := range named {
		if route.Version != r.Version || !slices.ContainsFunc(served, func(other cluster.Resource) bool {
			return other.GroupResource() == r.GroupResource() && other.Version != r.Version
		}) {
			named[i].Version = "*"
		}
	}
	return named
}

func kindOf(route policy.Route) [4]string {
	return [4]string{route.Group, route.Version, route.Kind, route.SubResource}
}

// routes returns the requests that a rule must see in this phase.
func (p *planner) routes(rule *policy.Rule) (routes []policy.Route) {
	needed := p.phase == webhook.Validate
	switch rule.Type {
	case policy.MutateRule:
		needed = !needed
	case policy.ImageRule:
		needed = needed || rule.Enforces() && pins(rule)
	case policy.GenerateRule, policy.MutateExistingRule:
		needed = needed && !p.AdmissionOnly
	}
	if !needed || !rule.Policy.Admission {
		return nil
	}
	for _, route := range rule.Routes() {
		if rule.Type == policy.MutateRule || rule.Type == policy.ImageRule {
			route.Operations = slices.DeleteFunc(slices.Clone(route.Operations), func(operation admissionv1.Operation) bool {
				return operation == admissionv1.Delete || operation == admissionv1.Connect
			})
		}
		routes = append(routes, route)
	}
	return routes
}

func pins(rule *policy.Rule) bool {
	return rule.Spec == nil || slices.ContainsFunc(rule.Spec.VerifyImages, func(entry api.ImageVerification) bool {
		return entry.MutateDigest == nil || *entry.MutateDigest
	})
}

func (p *planner) add(rule *policy.Rule, route policy.Route, resources []cluster.Resource) {
	// A rule that only audits refuses nothing, so neither does its webhook when the gate is down.
	audits := (rule.Type == policy.ValidateRule || rule.Type == policy.ImageRule) && !rule.Enforces()
	asked := service{
		timeout:    int32(cmp.Or(rule.Policy.Timeout, defaultTimeout) / time.Second),
		fail:       !audits && !rule.Policy.IgnoreErrors,
		conditions: rule.Policy.MatchConditions,
	}
	if len(asked.conditions) > 0 && len(fmt.Sprint(asked.conditions)) > maxCopiedBytes {
		asked.conditions = nil
	}
	selected := requirementsOf(route.NamespaceSelector)
	selectorText := fmt.Sprint(selected)
	if own := rule.Policy.Namespace; own != "" {
		// A tenant's selectors must not shape the webhooks of other namespaces.
		asked.live = slices.ContainsFunc(selected, isLabel)
		selected = []requirement{{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: []string{own}}}
	} else if len(selectorText) > maxCopiedBytes && slices.ContainsFunc(selected, isLabel) {
		asked.live, selected = true, nil
	}
	for _, r := range resources {
		resource := schema.GroupResource{Group: r.Group, Resource: strings.TrimSuffix(r.Resource+"/"+r.SubResource, "/")}
		if rule.Policy.Namespace != "" && !r.Namespaced {
			continue // a Policy selects none, and its failure policy and conditions would reach every one
		}
		for _, operation := range route.Operations {
			need, key := cell{service: asked}, ""
			if r.Group == api.Group && operation == admissionv1.Delete {
				need.fail = false // deleting a policy is the way out when the gate is down
			}
			if r.Group == rbacv1.GroupName && !r.Namespaced && operation == admissionv1.Delete && p.Owner != "" {
				// An uninstall deletes the gate's roles after its Pods, and the webhooks go only with the owner.
				need.conditions = []admissionregistrationv1.MatchCondition{{
					Name: "not-the-gates-own", Expression: fmt.Sprintf("!(oldObject.metadata.name + ':').startsWith(%q)", p.Owner+":"),
				}}
			}
			// Every selector matches an object at cluster scope, and a Namespace must also be seen as it loses a label.
			if r.Namespaced && selected != nil {
				need.requirements, key = selected, "labels "+selectorText
			}
			p.merge(target{resource, r.Version, operation, r.Namespaced}, key, need)
		}
	}
}

// merge records a need. Those that only name namespaces become one, however many Policies there are.
func (p *planner) merge(t target, key string, need cell) {
	if p.needs[t] == nil {
		p.needs[t] = map[string]cell{}
	}
	if r := need.requirements; len(r) == 1 && r[0].Key == corev1.LabelMetadataName && r[0].Operator == metav1.LabelSelectorOpIn {
		key = fmt.Sprint("names ", !need.fail, need.live)
		names := r[0]
		names.Values = nil
		if earlier := p.needs[t][key].requirements; earlier != nil {
			names = earlier[0]
		}
		for _, name := range r[0].Values {
			if i, found := slices.BinarySearch(names.Values, name); !found {
				names.Values = slices.Insert(names.Values, i, name)
			}
		}
		need.requirements = []requirement{names}
	}
	need.service = p.needs[t][key].with(need.service)
	p.needs[t][key] = need
}

// hooks partitions each target's namespaces, and gives the targets that share a cell one webhook.
// Each named version gets its own, since a webhook that lists a request's version gets it unconverted.
func (p *planner) hooks() (hooks []hook) {
	partitions, cells, targets := map[string][]cell{}, map[string]cell{}, map[string][]target{}
	for t, byKey := range p.needs {
		var needs []cell
		for _, key := range slices.Sorted(maps.Keys(byKey)) {
			needs = append(needs, byKey[key])
		}
		within := []requirement{{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: p.ExcludedNamespaces}}
		if t.namespaced {
			within = append(within, requirementsOf(p.NamespaceSelector)...)
		}
		same := fmt.Sprint(within, needs)
		if _, ok := partitions[same]; !ok {
			partitions[same] = partition(within, needs)
		}
		for _, c := range partitions[same] {
			key := fmt.Sprint(c, t.version)
			cells[key], targets[key] = c, append(targets[key], t)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(cells)) {
		c, selector := cells[key], webhook.UnknownSelector
		labels := slices.DeleteFunc(slices.Clone(c.requirements), func(r requirement) bool { return !isLabel(r) })
		if parsed, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: labels}); err == nil && !c.live {
			selector = parsed.String()
		}
		hooks = append(hooks, hook{cell: c, name: string(p.phase) + "-" + cluster.Fingerprint("%s", key)[:10], path: webhook.Path(p.phase, selector, p.stamp), rules: rulesFor(targets[key])})
	}
	return hooks
}

// rulesFor lists targets of one version, with one rule for each group and operations.
func rulesFor(targets []target) (rules []admissionregistrationv1.RuleWithOperations) {
	operations := map[schema.GroupResource][]admissionregistrationv1.OperationType{}
	for _, t := range targets {
		operations[t.resource] = append(operations[t.resource], admissionregistrationv1.OperationType(t.operation))
	}
	for _, resource := range slices.SortedFunc(maps.Keys(operations), func(a, b schema.GroupResource) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Resource, b.Resource))
	}) {
		slices.Sort(operations[resource])
		rule := newRule(resource.Group, []string{resource.Resource}, operations[resource]...)
		rule.APIVersions[0] = targets[0].version
		if i := slices.IndexFunc(rules, func(r admissionregistrationv1.RuleWithOperations) bool {
			return r.APIGroups[0] == resource.Group && slices.Equal(r.Operations, rule.Operations)
		}); i >= 0 {
			rules[i].Resources = append(rules[i].Resources, resource.Resource)
		} else {
			rules = append(rules, rule)
		}
	}
	return rules
}

func newRule(group string, resources []string, operations ...admissionregistrationv1.OperationType) admissionregistrationv1.RuleWithOperations {
	return admissionregistrationv1.RuleWithOperations{Operations: operations, Rule: admissionregistrationv1.Rule{
		APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: resources, Scope: new(admissionregistrationv1.AllScopes),
	}}
}
