package policy

import (
	"context"
	"time"

	"gomodules.xyz/jsonpatch/v2"

	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/patch"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify"
)

// maxMessageBytes keeps a denial readable whatever a variable puts in it.
const maxMessageBytes = 4096

// Engine evaluates requests. It is safe for concurrent use.
type Engine struct {
	// Cluster may be nil if no rule reads one: namespaces then have no labels.
	Cluster Cluster
	// Verifier may be nil if no rule reads a registry.
	Verifier *verify.Verifier
	// Namespace is the gate's own, where pull secrets without a namespace are.
	Namespace string
	// PullSecrets names Secrets in Namespace that every ClusterPolicy may sign in to registries with.
	PullSecrets []string
	// PinPodsOnly leaves controllers verified but as submitted.
	PinPodsOnly bool
	// Now defaults to time.Now.
	Now func() time.Time
}

// Mutate runs the mutate rules in order, each on the result of the last, and
// then pins the images that verify. Image rules give their Result in [Engine.Validate].
func (e *Engine) Mutate(ctx context.Context, set *Set, request *Request) (Object, []Result) {
	if request.Object == nil {
		return nil, nil
	}
	ev := e.begin(ctx, set, request)
	results := ev.run(MutateRule, nil)
	ev.verifyImages(pinning, nil)
	return ev.object, results
}

// Validate runs the validate and image rules on the final object.
func (e *Engine) Validate(ctx context.Context, set *Set, request *Request) []Result {
	ev := e.begin(ctx, set, request)
	results := make([]Result, 0, len(set.candidates(ValidateRule, request))+len(set.candidates(ImageRule, request)))
	return ev.verifyImages(deciding, ev.run(ValidateRule, results))
}

// VerifyImages runs only the image rules, and demands no digest of a tag.
func (e *Engine) VerifyImages(ctx context.Context, set *Set, request *Request) []Result {
	return e.begin(ctx, set, request).verifyImages(inspecting, nil)
}

// Intents runs the generate and mutate-existing rules, and writes nothing.
func (e *Engine) Intents(ctx context.Context, set *Set, request *Request) []Result {
	ev := e.begin(ctx, set, request)
	return ev.run(MutateExistingRule, ev.run(GenerateRule, nil))
}

// Selects reports whether a rule's match and exclude select the request.
func (e *Engine) Selects(ctx context.Context, rule *Rule, request *Request) (_ bool, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = faultOf(fault)
		}
	}()
	return e.begin(ctx, &Set{}, request).selects(rule)
}

// Diff returns the JSON patch from one object to another.
func Diff(from, to Object) []jsonpatch.Operation { return patch.Diff(from, to) }

// run appends the results of every rule of one type.
func (ev *evaluation) run(ruleType RuleType, results []Result) []Result {
	var done *Policy
	for _, rule := range ev.set.candidates(ruleType, ev.request) {
		if rule.Policy == done {
			continue
		}
		s, out := ev.apply(rule, rule.body)
		if out.status == "" {
			continue
		}
		enforce, err := rule.action.in(ev)
		if err != nil && out.status == Fail {
			out = errored(err)
		}
		if enforce && (out.status == Fail || out.status == Error) && ruleType == ValidateRule {
			out = ev.excuseUpdate(rule, out)
		}
		if out.status == Pass && ruleType == MutateRule {
			ev.setObject(out.details.Patched)
		}
		if rule.Policy.applyOne && (out.status == Pass || out.status == Fail) {
			done = rule.Policy
		}
		results = append(results, s.result(rule, out, enforce))
	}
	return results
}

// apply takes a rule through what every rule type shares: match, context,
// exceptions and preconditions. It runs then if they all let the request through.
func (ev *evaluation) apply(rule *Rule, then body) (s *scope, out outcome) {
	s = &ev.root
	ev.meter.NextRule()
	defer func() {
		if fault := recover(); fault != nil {
			out = errored(faultOf(fault))
		}
	}()
	if !ev.admits(rule) {
		return s, outcome{}
	}
	if selected, err := ev.selects(rule); err != nil {
		return s, errored(err)
	} else if !selected {
		return s, outcome{}
	}
	s = ev.enter(rule)
	if exceptions := s.exceptionsFor(rule, false); exceptions != nil {
		return s, excepted(exceptions)
	}
	if result, err := s.meets(rule.preconditions); err != nil {
		return s, errored(err)
	} else if !result.Holds {
		return s, outcome{status: Skip, message: joinMessages("preconditions not met", result.Message(s))}
	}
	if rule.celPreconditions != nil {
		if met, err := rule.celPreconditions(s); err != nil {
			return s, errored(err)
		} else if !met {
			return s, outcome{status: Skip, message: "cel preconditions not met"}
		}
	}
	return s, then(s)
}

// admits says whether a rule has any business with this kind of request.
func (ev *evaluation) admits(rule *Rule) bool {
	switch rule.Type {
	case GenerateRule, MutateExistingRule:
		// Whether existing objects trigger these is up to Rule.Existing, not to the policy's background.
		if ev.request.Source == Scan {
			return true
		}
		if ev.request.FromGate && (rule.Spec.SkipBackgroundRequests == nil || *rule.Spec.SkipBackgroundRequests) {
			return false
		}
	case MutateRule:
		if ev.mustStayAsIs(rule) {
			return false
		}
	}
	return rule.Policy.takesPartIn(ev.request.Source)
}

func (ev *evaluation) selects(rule *Rule) (bool, error) {
	if rule.selects != nil {
		return rule.selects(&ev.root)
	}
	if own := rule.Policy.Namespace; own != "" && (own != ev.request.Namespace || ev.isNamespace()) {
		return false, nil
	}
	if sent, is := ev.request.SentResource, ev.request.Resource; !sent.Empty() && sent.Group == is.Group && !rule.match.NamesVersion(is.Version) {
		return false, nil // it was converted for another rule, and this one sees it as it was sent
	}
	if ev.vital && !rule.match.NamesKind(&ev.target) {
		return false, nil // it was sent for another rule
	}
	selected, matchErr := rule.match.Selects(&ev.target, match.Defaults{Operations: rule.operations, UnknownUser: true})
	if !selected && matchErr == nil {
		return false, nil
	}
	if excluded, err := rule.exclude.Selects(&ev.target, match.Defaults{}); excluded || err != nil {
		return false, err
	}
	if matchErr != nil || rule.Policy.matches == nil {
		return selected, matchErr
	}
	return rule.Policy.matches(&ev.root)
}

func (s *scope) result(rule *Rule, out outcome, enforce bool) Result {
	if rule.properties != nil {
		if out.details == nil {
			out.details = &Details{}
		}
		if out.details.Properties == nil {
			out.details.Properties = map[string]string{}
		}
		// Like a message, a property that cannot be worked out does not change the verdict.
		properties, _ := rule.properties.Eval(s)
		for name, value := range tree.Map(properties) {
			out.details.Properties[name] = tree.Brief(value)
		}
	}
	return Result{Rule: rule, Status: out.status, Enforce: enforce, Message: tree.Clip(out.message, maxMessageBytes), Details: out.details}
}
