package offline

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/parallel"
)

// Run evaluates resources as if each were sent to a cluster with the gate in it.
type Run struct {
	// Engine's Cluster defaults to Files.
	Engine policy.Engine
	// Files supplies the values, the user and the namespace of a resource that has none.
	Files      *Cluster
	Policies   []*policy.Policy
	Exceptions []*policy.Exception
	// Done, if set, is called as each resource is finished, from any goroutine.
	Done func()
}

// Outcome is what the policies made of one resource.
type Outcome struct {
	Document *Document
	// Object is the resource in its namespace, and Patched the same after values, mutation and pinning.
	Object, Patched policy.Object
	// Results are those of mutate rules, then of validate and image rules, then of the rest.
	Results []policy.Result
}

// Evaluate returns an outcome for each resource, in order.
func (r Run) Evaluate(ctx context.Context, resources []*Document) ([]Outcome, error) {
	if r.Engine.Cluster == nil {
		r.Engine.Cluster = r.Files
	}
	all := policy.NewSet(r.Policies, r.Exceptions)
	return parallel.Map(resources, func(d *Document) (Outcome, error) {
		if r.Done != nil {
			defer r.Done()
		}
		stages, err := r.stages(all, Reference(d.Object).Name)
		if err != nil {
			return Outcome{}, err
		}
		return r.evaluate(ctx, stages, d), context.Cause(ctx)
	})
}

// stage is some policies that see the resource under one operation.
type stage struct {
	set       *policy.Set
	operation admissionv1.Operation
}

// stages is a single one unless values give the resource an operation for only some policies.
func (r *Run) stages(all *policy.Set, resource string) ([]stage, error) {
	if !r.Files.Values.hasVariables() || len(r.Policies) == 0 {
		return []stage{{all, admissionv1.Create}}, nil
	}
	stages := make([]stage, len(r.Policies))
	for i, p := range r.Policies {
		var err error
		if stages[i].operation, err = r.Files.Values.operation(p, resource); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(stages, func(s stage) bool { return s.operation != stages[0].operation }) {
		return []stage{{all, stages[0].operation}}, nil
	}
	for i := range stages {
		stages[i].set = policy.NewSet(r.Policies[i:i+1], r.Exceptions)
	}
	return stages, nil
}

func (r *Run) evaluate(ctx context.Context, stages []stage, d *Document) Outcome {
	outcome := Outcome{Document: d, Object: d.Object}
	if d.File != "" {
		outcome.Object = r.Files.Place(d.Object)
	}
	outcome.Patched = outcome.Object
	if values := r.Files.Values; values.hasVariables() {
		for _, p := range r.Policies {
			outcome.Patched = values.variables(p, nil, Reference(d.Object).Name).Over(outcome.Patched)
		}
	}
	for _, s := range stages {
		patched, results := r.Engine.Mutate(ctx, s.set, r.request(&outcome, s.operation))
		if outcome.Results = append(outcome.Results, results...); patched != nil {
			outcome.Patched = patched
		}
	}
	for _, s := range stages {
		request := r.request(&outcome, s.operation)
		outcome.Results = append(outcome.Results, r.Engine.Validate(ctx, s.set, request)...)
		outcome.Results = append(outcome.Results, r.Engine.Intents(ctx, s.set, request)...)
	}
	return outcome
}

func (r *Run) request(outcome *Outcome, operation admissionv1.Operation) *policy.Request {
	request, values := policy.NewRequest(outcome.Patched), r.Files.Values
	request.Source, request.Operation, request.User = policy.Offline, operation, r.Files.User.User
	request.Resource = r.Files.kinds.resource(request.Kind)
	values.route(request)
	if operation == admissionv1.Update {
		request.OldObject = func() (policy.Object, error) { return outcome.Object, nil }
	}
	if operation == admissionv1.Delete {
		deleted := request.Object
		request.Object, request.OldObject = nil, func() (policy.Object, error) { return deleted, nil }
	}
	if name := Reference(outcome.Object).Name; values.hasVariables() {
		request.Values = func(rule *policy.Rule) policy.Values { return values.variables(rule.Policy, rule, name) }
	}
	return request
}

// Flatten returns the results with one for each target of a mutate-existing rule.
func (o Outcome) Flatten() []policy.Result {
	var results []policy.Result
	for _, result := range o.Results {
		if result.Details == nil || len(result.Details.Targets) < 2 {
			results = append(results, result)
			continue
		}
		for _, target := range result.Details.Targets {
			each := result
			each.Details = &policy.Details{Targets: []policy.Target{target}, Properties: result.Details.Properties}
			results = append(results, each)
		}
	}
	return results
}
