package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

var errNotSelected = errors.New("no image rule of the policy selects it, so nothing was verified")

// imagePolicyFlags are the flags of the commands that apply a policy's image rules.
type imagePolicyFlags struct {
	paths     []string
	namespace string
	labels    map[string]string
}

func (f *imagePolicyFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.paths, "policy", nil, "`file` or folder of policies, with any Secrets and ConfigMaps that they read")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "apply only the rules that match in this `namespace`, instead of every image rule")
	flags.StringToStringVar(&f.labels, "namespace-labels", nil, "that namespace's labels, as `KEY=VALUE`")
}

// imageGate applies image rules as the gate does, with files in place of a cluster.
type imageGate struct {
	engine   policy.Engine
	files    *offline.Cluster
	policies *policy.Set
	// elsewhere are the other namespaces with a Policy, where an object that names none may also end up.
	elsewhere []string
	mu        sync.Mutex
	queries   []verify.Query
}

// load compiles the policies. The resources join them in what rules can look up.
func (f *imagePolicyFlags) load(ctx context.Context, opts verify.Options, resources []*offline.Document) (*imageGate, error) {
	for _, path := range f.paths {
		if extension := filepath.Ext(path); extension == ".cue" || extension == ".rego" {
			return nil, fmt.Errorf("--policy %s: CUE and Rego policies are not supported; give a ClusterPolicy with verifyImages", path)
		}
	}
	if f.namespace == "" && len(f.labels) > 0 {
		return nil, errors.New("--namespace-labels needs --namespace")
	}
	documents, err := offline.ReadObjects(ctx, f.paths...)
	if err != nil {
		return nil, err
	}
	// Compiling the policies as written first refuses whatever the gate would.
	bundle, err := offline.Compile(documents)
	if err == nil && f.namespace == "" {
		for _, d := range documents {
			matchByKindAlone(d.Object)
		}
		bundle, err = offline.Compile(documents)
	}
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(bundle.Policies, hasImageRule) {
		return nil, fmt.Errorf("%s: no policy with a verifyImages rule was found", offline.Shown(f.paths...))
	}
	others := bundle.Others
	exceptions, err := offline.CompileExceptions(others)
	if err != nil {
		return nil, err
	}
	if len(f.labels) > 0 {
		labels := map[string]any{}
		for key, value := range f.labels {
			labels[key] = value
		}
		others = append(others, &offline.Document{Object: policy.Object{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": f.namespace, "labels": labels}}})
	}
	g := &imageGate{files: offline.NewCluster(resources, others), policies: policy.NewSet(bundle.Policies, exceptions)}
	g.files.Namespace = cmp.Or(f.namespace, bundle.Policies[0].Namespace)
	for _, p := range bundle.Policies {
		if f.namespace == "" && p.Namespace != "" && p.Namespace != cmp.Or(g.files.Namespace, "default") && !slices.Contains(g.elsewhere, p.Namespace) {
			g.elsewhere = append(g.elsewhere, p.Namespace)
		}
	}
	// One run gives each tag one digest.
	opts.Registry.TagTTL = time.Hour
	opts.OnQuery = func(q verify.Query) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if q.Recheck = false; !slices.Contains(g.queries, q) {
			g.queries = append(g.queries, q)
		}
	}
	g.engine = policy.Engine{Cluster: g.files, Namespace: "attestgate"}
	g.engine.Verifier, err = verify.New(opts)
	return g, err
}

func hasImageRule(p *policy.Policy) bool {
	return slices.ContainsFunc(p.Rules, func(rule *policy.Rule) bool { return rule.Type == policy.ImageRule })
}

// matchByKindAlone widens a policy's image rules to every object of their kinds and to its
// controllers, because a file or an image name does not say where it will be deployed.
func matchByKindAlone(document policy.Object) {
	field := func(value any, name string) any {
		object, _ := value.(map[string]any)
		return object[name]
	}
	list := func(value any) []any {
		items, _ := value.([]any)
		return items
	}
	for _, each := range list(field(document["spec"], "rules")) {
		rule, _ := each.(map[string]any)
		if rule["verifyImages"] == nil {
			continue
		}
		var kinds []any
		for _, filter := range slices.Concat(list(field(rule["match"], "any")), list(field(rule["match"], "all")), []any{rule["match"]}) {
			kinds = append(kinds, list(field(field(filter, "resources"), "kinds"))...)
		}
		if len(kinds) > 0 {
			rule["match"] = map[string]any{"any": []any{map[string]any{"resources": map[string]any{"kinds": kinds}}}}
			delete(rule, "exclude")
		}
		annotations, _ := field(document["metadata"], "annotations").(map[string]any)
		delete(annotations, "pod-policies.kyverno.io/autogen-controllers")
		webhook, _ := field(document["spec"], "webhookConfiguration").(map[string]any)
		delete(webhook, "matchConditions")
	}
}

// ruleVerdict is what one rule made of one image.
type ruleVerdict struct {
	policy.ImageVerdict
	rule string
}

func (v ruleVerdict) err() error {
	if v.Reason == "" {
		return nil
	}
	return errors.New(strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", v.rule, v.Reason, v.Detail), ": "))
}

// judge returns the verdicts on an object's images, from rules that enforce and that audit
// alike. The error is for the rules that failed as a whole.
func (g *imageGate) judge(ctx context.Context, object policy.Object) (verdicts []ruleVerdict, err error) {
	verifyIn := func(files *offline.Cluster) []policy.Result {
		request := policy.NewRequest(files.Place(object))
		request.Source = policy.Offline
		return g.engine.VerifyImages(ctx, g.policies, request)
	}
	results := verifyIn(g.files)
	if offline.Reference(object).Namespace == "" {
		isClusterWide := func(r policy.Result) bool { return r.Rule.Policy.Namespace == "" }
		for _, namespace := range g.elsewhere {
			results = append(results, slices.DeleteFunc(verifyIn(&offline.Cluster{Namespace: namespace}), isClusterWide)...)
		}
	}
	for _, result := range results {
		rule, explained := result.Rule.Policy.Key()+"/"+result.Rule.Origin, false
		for _, verdict := range cmp.Or(result.Details, &policy.Details{}).Images {
			verdicts, explained = append(verdicts, ruleVerdict{verdict, rule}), explained || verdict.Reason != ""
		}
		if !explained && (result.Status == policy.Fail || result.Status == policy.Error) {
			err = errors.Join(err, fmt.Errorf("%s: %s", rule, result.Message))
		}
	}
	return verdicts, err
}

// judgeImage judges a Pod with one image, and returns the queries that this took in a stable order.
func (g *imageGate) judgeImage(ctx context.Context, reference string) ([]ruleVerdict, []verify.Query, error) {
	image, err := registry.ParseImage(reference)
	if err != nil {
		return nil, nil, err
	}
	verdicts, err := g.judge(ctx, policy.Object{
		"apiVersion": "v1", "kind": "Pod", "metadata": map[string]any{"name": "image"},
		"spec": map[string]any{"containers": []any{map[string]any{"name": "image", "image": reference}}},
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	queries := slices.DeleteFunc(slices.Clone(g.queries), func(q verify.Query) bool { return q.Image.Name() != image.Name() })
	slices.SortFunc(queries, func(a, b verify.Query) int {
		return cmp.Or(cmp.Compare(a.Image.Digest, b.Image.Digest), cmp.Compare(a.PredicateType, b.PredicateType), cmp.Compare(a.Authority.String(), b.Authority.String()))
	})
	return verdicts, queries, err
}
