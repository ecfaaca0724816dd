package policy

import (
	"slices"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// excuseUpdate lets through the updates that keep or wind down an object which
// predates a rule. It returns out, the rule's failure or error, for any other request.
func (ev *evaluation) excuseUpdate(rule *Rule, out outcome) outcome {
	old := ev.updated()
	if old == nil {
		return out
	}
	if rule.derived() && scalesDown(old, ev.object) {
		return outcome{status: Skip, message: "the update scales down and leaves the Pod template alone"}
	}
	if rule.aboutState && (removesOnlyFinalizers(old, ev.object) && ev.statusOf(rule, old) == out.status ||
		rule.allowExisting && out.status == Fail && ev.addsNoDenial(rule, old)) {
		return outcome{status: Skip, message: "skipping modified resource as validation results have not changed"}
	}
	return out
}

// mustStayAsIs marks the requests in which a mutation would cause a rollout or stop an object from going away.
func (ev *evaluation) mustStayAsIs(rule *Rule) bool {
	if rule.derived() && (ev.ownedByDeployment() || scalesDown(ev.updated(), ev.request.Object)) {
		return true
	}
	return tree.Get(ev.request.Object, "metadata", "deletionTimestamp") != nil && removesOnlyFinalizers(ev.updated(), ev.request.Object)
}

// updated returns the object that an admitted update replaces. Without it, nothing is excused.
func (ev *evaluation) updated() Object {
	if ev.request.Source != Admission || ev.request.Operation != admissionv1.Update {
		return nil
	}
	old, _ := ev.oldObject()
	return old
}

// addsNoDenial reports whether the old object failed the rule too, in
// every way that the new one does: one old violation must not cover for new ones.
func (ev *evaluation) addsNoDenial(rule *Rule, old Object) bool {
	if slices.ContainsFunc(rule.opaqueReads, func(path []string) bool { return !tree.Equal(tree.Get(old, path...), tree.Get(ev.object, path...)) }) {
		return false
	}
	before, after := map[pattern.Place]int{}, map[pattern.Place]int{}
	if ev.again(rule, ev.creationOf(old), before) != Fail || ev.again(rule, ev.request, after) == Error {
		return false
	}
	for denial, times := range after {
		if times > before[denial] {
			return false
		}
	}
	return true
}

// noteDenials counts the places at which one check of the rule fails, within the current foreach elements.
func (s *scope) noteDenials(check string, places ...pattern.Place) {
	within := pattern.Named(check)
	for link := s; link != nil; link = link.parent {
		if link.element != nil {
			within = within.Under(pattern.OfItem(link.element.value()))
		}
	}
	for _, place := range places {
		s.denials[place.Under(within)]++
	}
}

// statusOf judges an object as if it were being created.
func (ev *evaluation) statusOf(rule *Rule, object Object) Status {
	return ev.again(rule, ev.creationOf(object), nil)
}

func (ev *evaluation) creationOf(object Object) *Request {
	creation := *ev.request
	creation.Operation, creation.Object, creation.OldObject = admissionv1.Create, object, nil
	return &creation
}

// again runs one rule on a request at the same instant, counting its denials if asked to.
func (ev *evaluation) again(rule *Rule, request *Request, denials map[pattern.Place]int) Status {
	other := ev.engine.begin(ev.ctx, ev.set, request)
	other.now, other.denials = ev.Now(), denials
	_, out := other.apply(rule, rule.body)
	return out.status
}

func scalesDown(old, updated Object) bool {
	before, hadReplicas := tree.Get(old, "spec", "replicas").(float64)
	after, hasReplicas := tree.Get(updated, "spec", "replicas").(float64)
	return hadReplicas && hasReplicas && after < before && tree.Equal(tree.Get(old, templatePath...), tree.Get(updated, templatePath...))
}

func removesOnlyFinalizers(old, updated Object) bool {
	before, after := tree.List(old, "metadata", "finalizers"), tree.List(updated, "metadata", "finalizers")
	if len(after) >= len(before) || slices.ContainsFunc(after, func(kept any) bool {
		return !slices.ContainsFunc(before, func(had any) bool { return tree.Equal(had, kept) })
	}) {
		return false
	}
	var a, b any = old, updated
	for _, name := range []string{"finalizers", "managedFields", "resourceVersion", "generation"} {
		a, b = tree.With(a, []string{"metadata", name}, nil), tree.With(b, []string{"metadata", name}, nil)
	}
	return tree.Equal(a, b)
}
