package install

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
)

func selects(t *testing.T, requirements []requirement, namespace labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: requirements})
	if err != nil {
		t.Fatal(err)
	}
	return selector.Matches(namespace)
}

// Each namespace must be in exactly one cell if a need selects it, with no more and no
// less than its needs ask, and namespaces that share a cell must agree on every label selector.
func TestG20_CellsPartitionTheNamespaces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	keys, values := []string{"a", "b", corev1.LabelMetadataName}, []string{"x", "y", "z"}
	var namespaces []labels.Set
	for n := range 4 * 4 * 3 {
		namespace := labels.Set{}
		for k, choice := range []int{n % 4, n / 4 % 4, n / 16} {
			if choice < len(values) {
				namespace[keys[k]] = values[choice]
			}
		}
		namespaces = append(namespaces, namespace)
	}
	for range 150 {
		needs := make([]cell, 1+random.IntN(4))
		for n := range needs {
			needs[n].service = service{timeout: 1 + random.Int32N(3), fail: random.IntN(2) == 0}
			for range random.IntN(3) {
				r := requirement{Key: keys[random.IntN(3)], Operator: metav1.LabelSelectorOpExists}
				if random.IntN(2) == 0 {
					r.Operator, r.Values = metav1.LabelSelectorOpIn, values[random.IntN(2):2]
				}
				if random.IntN(2) == 0 {
					r = negate(r)
				}
				needs[n].requirements = append(needs[n].requirements, r)
			}
		}
		cells, labelsMet := partition(nil, needs), map[string]string{}
		for _, namespace := range namespaces {
			var want service
			met := ""
			for n, need := range needs {
				if selects(t, need.requirements, namespace) {
					if want = want.with(need.service); slices.ContainsFunc(need.requirements, isLabel) {
						met += fmt.Sprint(n)
					}
				}
			}
			in := slices.DeleteFunc(slices.Clone(cells), func(c cell) bool { return !selects(t, c.requirements, namespace) })
			if len(in) == 0 && want.timeout == 0 {
				continue
			}
			if len(in) != 1 || in[0].timeout != want.timeout || in[0].fail != want.fail {
				t.Fatalf("needs %v: %v is in %v, want one cell with %v", needs, namespace, in, want)
			}
			if other, seen := labelsMet[fmt.Sprint(in[0])]; seen && other != met {
				t.Fatalf("needs %v: the cell %v mixes selectors", needs, in[0])
			}
			labelsMet[fmt.Sprint(in[0])] = met
		}
	}
}

// describe plans for policies, each given as "settings | resources | action" and for a Policy a last "|",
// and lists each webhook on a line.
func describe(t *testing.T, phase webhook.Phase, specs ...string) (lines []string) {
	var policies []*policy.Policy
	for n, spec := range specs {
		parts := strings.Split(spec, "|")
		var object policy.Object
		kind := "ClusterPolicy"
		if len(parts) > 3 {
			kind = "Policy"
		}
		err := yaml.Unmarshal(fmt.Appendf(nil, `{kind: %s, metadata: {name: p%d, annotations: {pod-policies.kyverno.io/autogen-controllers: none}},
			spec: {%s rules: [{name: r, match: {any: [{resources: {%s}}]}, %s}]}}`, kind, n, parts[0], parts[1], parts[2]), &object)
		if err != nil {
			t.Fatal(err)
		}
		compiled, err := cluster.CompilePolicy(object)
		if err != nil {
			t.Fatal(err)
		}
		policies = append(policies, compiled)
	}
	match := func(route policy.Route) (matched []cluster.Resource) {
		if route.Kind == "Policy" || route.Resource == "policies" || route.Kind == "node" {
			return nil
		}
		for _, version := range []string{"v1", "v2"} {
			if (version == "v1" || route.Kind == "Scaler") && (route.Version == "*" || route.Version == version) {
				resource := schema.GroupVersionResource{Version: version, Resource: strings.ToLower(route.Kind) + "s"}
				matched = append(matched, cluster.Resource{GroupVersionResource: resource, Kind: route.Kind, Namespaced: route.Kind != "Namespace"})
			}
		}
		return matched
	}
	for _, h := range (planner{phase: phase, match: match, Options: Options{ExcludedNamespaces: []string{"kube-system"}}}).plan(policy.NewSet(policies, nil)) {
		selector := metav1.FormatLabelSelector(&metav1.LabelSelector{MatchExpressions: h.requirements[1:]})
		for _, rule := range h.rules {
			if rule.APIVersions[0] != "*" {
				rule.Resources = append(rule.Resources, rule.APIVersions...)
			}
			lines = append(lines, fmt.Sprintf("%v %v %s fail=%v %ds conditions=%d live=%v", rule.Resources, rule.Operations, selector,
				h.fail, h.timeout, len(h.conditions), h.path == webhook.Path(phase, webhook.UnknownSelector, "")))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestWebhooksAskForNoMoreThanPoliciesNeed(t *testing.T) {
	const (
		enforce   = "validate: {failureAction: Enforce, deny: {}}"
		audit     = "validate: {failureAction: Audit, deny: {}}"
		images    = "verifyImages: [{imageReferences: ['*'], failureAction: Enforce}]"
		pods      = "kinds: [Pod], operations: [CREATE]"
		labelled  = ", namespaceSelector: {matchExpressions: [{key: app, operator: Exists}]}"
		condition = "webhookConfiguration: {matchConditions: [{name: c, expression: 'true'}]},"
	)
	var manySelectors, manyNames, tenants []string
	for n := range 200 {
		manySelectors = append(manySelectors, condition+fmt.Sprintf("|%s, namespaceSelector: {matchLabels: {k%d: v}}|%s", pods, n%8, enforce))
		tenants = append(tenants, fmt.Sprintf("|%s, namespaceSelector: {matchLabels: {k%d: v}}|%s|", pods, n%8, enforce))
		manyNames = append(manyNames, fmt.Sprintf("|%s, namespaces: [n%d]|%s", pods, n%3, enforce))
	}
	for name, c := range map[string]struct {
		phase       webhook.Phase
		specs, want []string
	}{
		"an audit fails open beside a gate": {webhook.Validate, []string{"|" + pods + "|" + audit, "|" + pods + labelled + "|" + enforce},
			[]string{"[pods] [CREATE] !app fail=false 10s conditions=0 live=false", "[pods] [CREATE] app fail=true 10s conditions=0 live=false"}},
		"Ignore keeps its kinds": {webhook.Validate,
			[]string{"failurePolicy: Ignore, webhookTimeoutSeconds: 3,|kinds: [Pod, Secret], operations: [CREATE]|" + enforce, "|" + pods + "|" + enforce},
			[]string{"[pods] [CREATE] <none> fail=true 10s conditions=0 live=false", "[secrets] [CREATE] <none> fail=false 3s conditions=0 live=false"}},
		"image rules see no deletion": {webhook.Validate, []string{"|kinds: [Pod]|" + images},
			[]string{"[pods] [CREATE UPDATE] <none> fail=true 10s conditions=0 live=false"}},
		"only pins and mutations need the first phase": {webhook.Mutate, []string{"|" + pods + "|" + enforce,
			"|" + pods + "|verifyImages: [{imageReferences: ['*']}]", "|" + pods + "|" + strings.Replace(images, "}", ", mutateDigest: false}", 1)}, nil},
		"scan-only policies need none": {webhook.Validate, []string{"admission: false,|" + pods + "|" + enforce}, nil},
		"a Namespace is seen as it loses a label": {webhook.Validate, []string{"|kinds: [Namespace], operations: [UPDATE]" + labelled + "|" + enforce},
			[]string{"[namespaces] [UPDATE] <none> fail=true 10s conditions=0 live=false"}},
		"conditions are kept only if shared": {webhook.Validate, []string{condition + "|" + pods + "|" + enforce, "|" + pods + labelled + "|" + enforce},
			[]string{"[pods] [CREATE] !app fail=true 10s conditions=1 live=false", "[pods] [CREATE] app fail=true 10s conditions=0 live=false"}},
		"names share a webhook": {webhook.Validate, manyNames,
			[]string{"[pods] [CREATE] kubernetes.io/metadata.name in (n0,n1,n2) fail=true 10s conditions=0 live=false"}},
		"too many selectors widen it":               {webhook.Validate, manySelectors, []string{"[pods] [CREATE] <none> fail=true 10s conditions=0 live=true"}},
		"a Policy reaches nothing at cluster scope": {webhook.Validate, []string{condition + "|kinds: [Namespace]|" + enforce + "|"}, nil},
		"a Policy's selectors stay in its namespace": {webhook.Validate, append(tenants, "|"+pods+labelled+"|"+enforce), []string{
			"[pods] [CREATE] app,kubernetes.io/metadata.name in (default) fail=true 10s conditions=0 live=true",
			"[pods] [CREATE] app,kubernetes.io/metadata.name notin (default) fail=true 10s conditions=0 live=false",
			"[pods] [CREATE] !app,kubernetes.io/metadata.name in (default) fail=true 10s conditions=0 live=true",
		}},
		"what is too large is not copied": {webhook.Validate, []string{strings.Replace(condition, "true", strings.Repeat(" ", 5000)+"true", 1) + "|" + pods +
			", namespaceSelector: {matchExpressions: [{key: a, operator: In, values: [" + strings.Repeat("value,", 1000) + "]}]}|" + enforce},
			[]string{"[pods] [CREATE] <none> fail=true 10s conditions=0 live=true"}},
		"an exclusion by label gets a webhook of its own": {webhook.Validate,
			[]string{"|" + pods + labelled + "|exclude: {any: [{resources: {namespaceSelector: {matchLabels: {old: x}}}}]}, " + enforce},
			[]string{"[pods] [CREATE] app,old in (x) fail=true 10s conditions=0 live=false", "[pods] [CREATE] app,old notin (x) fail=true 10s conditions=0 live=false"}},
		"a wildcard in a label is looked up live": {webhook.Validate, []string{"|" + pods + ", namespaceSelector: {matchLabels: {app: 'shop-*'}}|" + enforce},
			[]string{"[pods] [CREATE] <none> fail=true 10s conditions=0 live=true"}},
		"a kind is expected before it is served, unless misspelt": {webhook.Validate, []string{"|kinds: [Policy, node], operations: [CREATE]|" + enforce},
			[]string{"[policies] [CREATE] <none> fail=true 10s conditions=0 live=false"}},
		"a Policy expects no kind": {webhook.Validate, []string{"|kinds: [Policy]|" + enforce + "|"}, nil},
		"the only version needs no webhook of its own": {webhook.Validate, []string{"|" + pods + "|" + enforce, "|kinds: [v1/Pod], operations: [CREATE]|" + enforce},
			[]string{"[pods] [CREATE] <none> fail=true 10s conditions=0 live=false"}},
		"a version that one policy names changes nothing for another": {webhook.Validate, []string{
			"|kinds: [Scaler], operations: [CREATE]|" + enforce, "|kinds: [v2/Scaler], operations: [CREATE]|" + enforce, "|kinds: [v1/Scaler], operations: [CREATE]|" + enforce + "|",
		}, []string{
			"[scalers v1] [CREATE] kubernetes.io/metadata.name in (default) fail=true 10s conditions=0 live=false",
			"[scalers v2] [CREATE] <none> fail=true 10s conditions=0 live=false", "[scalers] [CREATE] <none> fail=true 10s conditions=0 live=false",
		}},
	} {
		if got := describe(t, c.phase, c.specs...); !slices.Equal(got, slices.Sorted(slices.Values(c.want))) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, c.want)
		}
	}
}
