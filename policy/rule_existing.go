package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// target is one entry of a mutate rule's targets.
type target struct {
	query         late[objectQuery]
	context       []*contextEntry
	preconditions *cond.Conditions
}

// objectQuery selects existing objects. Its names may hold wildcards.
type objectQuery struct {
	api.ResourceSpec
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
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
			lateTree(c, c.tree(query, at), at, into[objectQuery]),
			c.context(t.Context, at.Child("context")),
			c.conditions(t.Preconditions, at.Child("preconditions")),
		}
	}
	mutate := c.mutation(m.Patch, m.ForEach, path)
	return func(s *scope) outcome {
		var changes []Target
		for _, t := range targets {
			var err error
			if changes, err = t.mutate(s, mutate, changes); err != nil {
				return errored(err)
			}
		}
		if len(changes) == 0 {
			return outcome{status: Skip, message: "no patches applied"}
		}
		return outcome{status: Pass, details: &Details{Targets: changes}}
	}
}

func into[T any](node any) (typed T, err error) {
	err = tree.Into(node, &typed)
	return typed, err
}

func (t target) mutate(s *scope, mutate mutation, changes []Target) ([]Target, error) {
	query, err := t.query(s)
	if err != nil {
		return nil, err
	}
	var subResource string
	query.Kind, subResource, _ = strings.Cut(query.Kind, "/")
	objects, err := s.lookUp(query)
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		inner := s.bind("target", object).define(t.context)
		if result, err := inner.meets(t.preconditions); err != nil {
			return nil, err
		} else if !result.Holds {
			continue
		}
		patched, changed, err := mutate.run(inner, object)
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", query.Kind, tree.String(object, "metadata", "name"), err)
		}
		if changed {
			changes = append(changes, Target{Original: object, Patched: patched, SubResource: subResource})
		}
	}
	return changes, nil
}

// confineKind keeps a namespaced policy to namespaced objects in its own namespace.
func (s *scope) confineKind(apiVersion, kind, namespace string) error {
	p := s.rule.Policy
	if p.Namespace == "" {
		return nil
	}
	namespaced, err := s.cluster().Namespaced(apiVersion, kind)
	if err == nil && !namespaced {
		err = fmt.Errorf("a Policy cannot reach %s, which is at cluster scope", tree.Brief(kind))
	}
	return cmp.Or(p.confine(namespace), err)
}

// lookUp returns the objects that a query selects, by namespace and name.
func (s *scope) lookUp(query objectQuery) ([]Object, error) {
	selector, err := match.CompileSelector(query.Selector)
	if err = cmp.Or(err, s.confineKind(query.APIVersion, query.Kind, query.Namespace)); err != nil || query.Name == "" {
		return nil, err
	}
	var objects []Object
	if namespace := query.Namespace; glob.Has(query.Name + namespace) {
		if glob.Has(namespace) {
			namespace = ""
		}
		objects, err = s.cluster().List(s.ctx, query.APIVersion, query.Kind, namespace, selector.Server())
	} else {
		objects = make([]Object, 1)
		objects[0], err = s.read(s.rule.Policy, query.APIVersion, query.Kind, namespace, query.Name)
	}
	objects = slices.DeleteFunc(slices.Clone(objects), func(object Object) bool {
		metadata := tree.Map(object, "metadata")
		namespace := tree.String(metadata, "namespace")
		return object == nil || !glob.Match(query.Name, tree.String(metadata, "name")) ||
			namespace != "" && !glob.Match(query.Namespace, namespace) ||
			query.UID != "" && query.UID != tree.String(metadata, "uid") || !selector.Matches(tree.Map(metadata, "labels"))
	})
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(tree.String(a, "metadata", "namespace"), tree.String(b, "metadata", "namespace")),
			cmp.Compare(tree.String(a, "metadata", "name"), tree.String(b, "metadata", "name")))
	})
	return objects, err
}
