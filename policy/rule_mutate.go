package policy

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/patch"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// maxObjectBytes stops patches that copy an object into itself. It is several times what etcd stores.
const maxObjectBytes = 8 << 20

// checkEveryBytes of patches, a loop's object is measured. After each, the loop would take quadratic time.
const checkEveryBytes = 256 << 10

var errObjectTooLarge = fmt.Errorf("the patched object is larger than %d MiB, or nested too deep", maxObjectBytes>>20)

// sizedPatch is a patch and about how many bytes it has.
type sizedPatch struct {
	apply patch.Patch
	size  int
}

func sized(compile func(any) (patch.Patch, error)) func(any) (sizedPatch, error) {
	return func(node any) (sizedPatch, error) {
		apply, err := compile(node)
		return sizedPatch{apply, tree.Size(node, maxProducedBytes)}, err
	}
}

// mutation returns a changed object, or the same one.
type mutation func(*scope, Object) (Object, error)

func (c *compiler) mutateRule(rule *Rule, path *field.Path) {
	m := rule.Spec.Mutate
	if len(m.Targets) > 0 {
		rule.Type, rule.Existing = MutateExistingRule, ptr.Deref(m.MutateExistingOnPolicyUpdate, c.spec.MutateExistingOnPolicyUpdate)
		rule.body = c.mutateExisting(rule, path)
		return
	}
	if ptr.Deref(m.MutateExistingOnPolicyUpdate, false) {
		c.errs = append(c.errs, field.Required(path.Child("targets"), "mutateExistingOnPolicyUpdate needs targets"))
	}
	rule.Type, rule.action = MutateRule, failureAction{enforce: true}
	mutate := c.mutation(m.Patch, m.ForEach, path)
	rule.body = func(s *scope) outcome {
		patched, changed, err := mutate.run(s, s.object)
		switch {
		case err != nil:
			return errored(err)
		case !changed:
			return outcome{status: Skip, message: "no patches applied"}
		}
		return outcome{status: Pass, details: &Details{Patched: patched}}
	}
}

func (m mutation) run(s *scope, object Object) (patched Object, changed bool, err error) {
	if patched, err = m(s, object); err != nil {
		return nil, false, fmt.Errorf("failed to patch resource: %w", err)
	}
	if tree.Shared(object, patched) {
		return object, false, nil
	}
	if !tree.Fits(patched, maxObjectBytes) {
		return nil, false, errObjectTooLarge
	}
	return patched, !tree.Equal(object, patched), nil
}

func (c *compiler) mutation(written api.Patch, loops []api.ForEachMutation, path *field.Path) mutation {
	var compiled late[sizedPatch]
	form := c.oneOf(path, given{"patchStrategicMerge", written.PatchStrategicMerge != nil},
		given{"patchesJson6902", written.PatchesJSON6902 != ""}, given{"foreach", len(loops) > 0})
	switch at := path.Child(form); form {
	case "foreach":
		return c.mutateEach(loops, at)
	case "patchStrategicMerge":
		compiled = lateTree(c, c.decode(written.PatchStrategicMerge, at), patchSyntax, at, sized(patch.CompileMerge))
	case "patchesJson6902":
		compiled = c.operations(written.PatchesJSON6902, at)
	}
	return func(s *scope, object Object) (Object, error) {
		p, err := compiled(s.about(object))
		if err = cmp.Or(err, s.produce(p.size)); err != nil {
			return nil, err
		}
		if s.produced%checkEveryBytes < p.size && !tree.Fits(object, maxObjectBytes) {
			return nil, errObjectTooLarge
		}
		return p.apply(&s.meter, object)
	}
}

func (c *compiler) operations(text string, path *field.Path) late[sizedPatch] {
	operations, err := template.ParseYAML(text)
	if !c.check(path, err) {
		return nil
	}
	c.reads(path, operations)
	return buildLate(c, operations, path, sized(func(node any) (_ patch.Patch, err error) {
		// The whole patch may be one variable that holds YAML.
		if text, isText := node.(string); isText && !operations.Static() {
			if node, err = template.DecodeYAML(text); err != nil {
				return nil, errors.New("the variable holds no list of operations")
			}
		}
		return patch.CompileOperations(node)
	}))
}

func (c *compiler) mutateEach(entries []api.ForEachMutation, path *field.Path) mutation {
	loops, mutations := make([]*loop, len(entries)), make([]mutation, len(entries))
	for i, entry := range entries {
		at := path.Index(i)
		loops[i] = c.loop(entry.Loop, at, func() {
			mutations[i] = c.mutation(entry.Patch, nested[[]api.ForEachMutation](c, entry.ForEach, at.Child("foreach")), at)
		})
		// A merge moves each item it touches to the front, so going backwards keeps a list's order.
		usual := "Ascending"
		if entry.PatchStrategicMerge != nil {
			usual = "Descending"
		}
		loops[i].descending = c.choice(at.Child("order"), cmp.Or(entry.Order, usual), "Ascending", "Descending") == "Descending"
	}
	return func(s *scope, object Object) (Object, error) {
		for i, l := range loops {
			// Each loop reads what the one before it made.
			for inner, err := range l.elements(s.seeing(object)) {
				if err == nil {
					object, err = mutations[i](inner, object)
				}
				if err != nil {
					return nil, err
				}
			}
		}
		return object, nil
	}
}

// seeing returns a scope in which the object under mutation, the request's or a target, is as given.
func (s *scope) seeing(object Object) *scope {
	switch {
	case s.rule.Type == MutateExistingRule:
		return s.bind("target", object)
	case tree.Shared(object, s.object):
		return s
	}
	return s.define([]*contextEntry{{path: []string{"request", "object"}, computed: true, load: func(*scope) (any, error) { return object, nil }}})
}
