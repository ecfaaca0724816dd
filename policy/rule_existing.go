package policy

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// target is one entry of a mutate rule's targets.
type target struct {
	query         late[objectQuery]
	context       []*contextEntry
	preconditions *cond.Conditions
}

func (c *compiler) mutateExisting(rule *Rule, path *field.Path) body {
	m := rule.Spec.Mutate
	c.variables.defined = append(c.variables.defined, "target")
	c.variables.origins["target"] = template.FromCluster
	targets := make([]target, len(m.Targets))
	for i, t := range m.Targets {
		at := path.Child("targets").Index(i)
		if t.Kind == "" {
			c.errs = append(c.errs, field.Required(at.Child("kind"), ""))
		}
		c.ownNamespace(t.Namespace, at.Child("namespace"))
		kind, subResource, _ := strings.Cut(t.Kind, "/")
		rule.Access = append(rule.Access, Access{
			Kind: schema.FromAPIVersionAndKind(t.APIVersion, kind), SubResource: subResource, Namespace: t.Namespace, Name: t.Name,
		})
		// A name that is left out means every object. One whose variable turns out empty means none.
		query := objectQuery{t.ResourceSpec, t.Selector}
		query.Name, query.Namespace = cmp.Or(t.Name, "*"), cmp.Or(t.Namespace, c.policy.Namespace, "*")
		targets[i] = target{
			lateTree(c, c.tree(query, at), querySyntax, at, into[objectQuery]),
			c.context(t.Context, at.Child("context")),
			c.conditions(t.Preconditions, at.Child("preconditions")),
		}
	}
	mutate := c.mutation(m.Patch, m.ForEach, path)
	return func(s *scope) outcome {
		changes := targetChanges{at: map[[5]string]int{}}
		for _, t := range targets {
			if err := t.mutate(s, mutate, &changes); err != nil {
				return errored(err)
			}
		}
		if len(changes.all) == 0 {
			return outcome{status: Skip, message: "no patches applied"}
		}
		return outcome{status: Pass, details: &Details{Targets: changes.all}}
	}
}

// targetChanges has one entry for each object, however many targets select it.
type targetChanges struct {
	all []Target
	at  map[[5]string]int
}

func (t target) mutate(s *scope, mutate mutation, changes *targetChanges) error {
	query, err := t.query(s)
	if err != nil {
		return err
	}
	var subResource string
	query.Kind, subResource, _ = strings.Cut(query.Kind, "/")
	objects, err := s.lookUp(query)
	if err != nil {
		return err
	}
	for _, object := range objects {
		name := tree.String(object, "metadata", "name")
		identity := [5]string{tree.String(object, "apiVersion"), query.Kind, subResource, tree.String(object, "metadata", "namespace"), name}
		earlier, again := changes.at[identity]
		if again {
			object = changes.all[earlier].Patched
		}
		inner := s.bind("target", object).define(t.context)
		if result, err := inner.meets(t.preconditions); err != nil {
			return err
		} else if !result.Holds {
			continue
		}
		switch patched, changed, err := mutate.run(inner, object); {
		case err != nil:
			return fmt.Errorf("%s %s: %w", query.Kind, name, err)
		case again:
			changes.all[earlier].Patched = patched
		case changed:
			changes.at[identity] = len(changes.all)
			changes.all = append(changes.all, Target{Original: object, Patched: patched, SubResource: subResource})
		}
	}
	return nil
}
