package install

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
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
				kind := [4]string{route.Group, route.Version, route.Kind, route.SubResource}
				if _, ok := matched[kind]; !ok {
					matched[kind] = p.resources(route)
				}
				for _, need := range needsOf(rule, route) {
					p.add(rule, need, route.Operations, matched[kind])
				}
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
	if served == nil {
		return p.expected(route)
	}
	for i, r := range named {
		if route.Version != r.Version || !slices.ContainsFunc(served, func(other cluster.Resource) bool {
			return other.GroupResource() == r.GroupResource() && other.Version != r.Version
		}) {
			named[i].Version = "*"
		}
	}
	return named
}

// expected guesses the resource of a kind that is not served yet, so that the objects
// that come right after its CRD are judged too. It is taken for namespaced, and has no Kind.
func (p *planner) expected(route policy.Route) []cluster.Resource {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: route.Group, Version: "*", Kind: route.Kind})
	if strings.ContainsAny(route.Group, "*?") {
		plural.Group = "*"
	}
	// A misspelt kind, such as node, must not route the real one.
	taken := p.match(policy.Route{Group: plural.Group, Version: "*", Kind: "*", Resource: plural.Resource})
	if taken != nil || route.SubResource != "" || validation.IsDNS1035Label(plural.Resource) != nil {
		return nil
	}
	return []cluster.Resource{{GroupVersionResource: plural, Namespaced: true}}
}

func (p *planner) add(rule *policy.Rule, need cell, operations []admissionv1.Operation, resources []cluster.Resource) {
	selectorText := fmt.Sprint(need.requirements)
	for _, r := range resources {
		if rule.Policy.Namespace != "" && (!r.Namespaced || r.Kind == "") {
			continue // a Policy selects nothing at cluster scope, and its failure policy and conditions would reach it all
		}
		resource := schema.GroupResource{Group: r.Group, Resource: strings.TrimSuffix(r.Resource+"/"+r.SubResource, "/")}
		for _, operation := range operations {
			need, key := need, selectorText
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
			if !r.Namespaced || need.requirements == nil {
				need.requirements, key = nil, ""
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
