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
	Engine policy.Engine
	// Cluster is the engine's, and supplies the values, the user and the namespace of a resource that has none.
	Cluster    *Cluster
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

// stage is some policies that see the resource under one operation.
type stage struct {
	set       *policy.Set
	operation admissionv1.Operation
}

// Evaluate returns an outcome for each resource, in order.
func (r Run) Evaluate(ctx context.Context, resources []*Document) ([]Outcome, error) {
	r.Engine.Cluster = r.Cluster
	all := policy.NewSet(r.Policies, r.Exceptions)
	return parallel.Map(resources, func(d *Document) (Outcome, error) {
		if r.Done != nil {
			defer r.Done()
		}
		outcome := Outcome{Document: d, Object: r.Cluster.Place(d.Object)}
		if d.File == "" {
			outcome.Object = d.Object // it is from a real cluster
		}
		stages, err := r.applyValues(all, &outcome)
		if err != nil {
			return outcome, err
		}
		for _, s := range stages {
			patched, results := r.Engine.Mutate(ctx, s.set, r.request(&outcome, s.operation))
			if outcome.Results = append(outcome.Results, results...); patched != nil {
				outcome.Patched = patched
			}
		}
		for _, s := range stages {
			request := r.request(&outcome, s.operation)
			outcome.Results = slices.Concat(outcome.Results, r.Engine.Validate(ctx, s.set, request), r.Engine.Intents(ctx, s.set, request))
		}
		return outcome, context.Cause(ctx)
	})
}

// applyValues writes the values for request.object into the resource. There is one
// stage, unless they give the resource an operation for only some of the policies.
func (r *Run) applyValues(all *policy.Set, outcome *Outcome) (stages []stage, err error) {
	if outcome.Patched = outcome.Object; !r.Cluster.Values.hasVariables() || len(r.Policies) == 0 {
		return []stage{{all, admissionv1.Create}}, nil
	}
	stages = make([]stage, len(r.Policies))
	for i, p := range r.Policies {
		values := r.Cluster.Values.variables(p, nil, Reference(outcome.Object).Name)
		outcome.Patched = values.Over(outcome.Patched)
		if stages[i].operation, err = operationIn(values); err != nil {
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

func (r *Run) request(outcome *Outcome, operation admissionv1.Operation) *policy.Request {
	request, values := policy.NewRequest(outcome.Patched), &r.Cluster.Values
	request.Source, request.Operation, request.User = policy.Offline, operation, r.Cluster.User.User
	request.Resource = r.Cluster.kinds.resource(request.Kind)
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
