package policy

import (
	"cmp"
	"errors"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// generatedOverhead is about the memory of the smallest generated object.
const generatedOverhead = 1 << 10

// generator returns the objects that one generate pattern asks for.
type generator func(*scope) ([]Generated, error)

func (c *compiler) generateRule(rule *Rule, path *field.Path) {
	g := rule.Spec.Generate
	rule.Type = GenerateRule
	rule.Existing = ptr.Deref(g.GenerateExisting, c.spec.GenerateExisting || ptr.Deref(c.spec.GenerateExistingOnPolicyUpdate, false))
	var generators []generator
	if len(g.ForEach) == 0 {
		generators = append(generators, c.generator(rule, g.GeneratePattern, path))
	} else if len(tree.Map(c.tree(g.GeneratePattern, path))) > 0 {
		c.forbid(path.Child("foreach"), "each entry names its own object, so the rule itself must name none")
	}
	for i, entry := range g.ForEach {
		at := path.Child("foreach").Index(i)
		var each generator
		l := c.loop(entry.Loop, at, func() { each = c.generator(rule, entry.GeneratePattern, at) })
		generators = append(generators, func(s *scope) (all []Generated, _ error) {
			for inner, err := range l.elements(s) {
				var some []Generated
				if err == nil {
					some, err = each(inner)
				}
				for _, generated := range some {
					err = cmp.Or(err, s.produce(generatedOverhead+tree.Size(generated.Object, maxProducedBytes)))
				}
				if err != nil {
					return nil, err
				}
				all = append(all, some...)
			}
			return all, nil
		})
	}
	rule.body = func(s *scope) outcome {
		details := &Details{}
		for _, generate := range generators {
			some, err := generate(s)
			if err != nil {
				return errored(err)
			}
			details.Generated = append(details.Generated, some...)
		}
		return outcome{status: Pass, details: details}
	}
}

func (c *compiler) generator(rule *Rule, g api.GeneratePattern, path *field.Path) generator {
	c.checkGeneratePattern(g, path)
	rule.Access = append(rule.Access, accessOf(g)...)
	own := c.policy.Namespace
	g.Namespace, g.Clone.Namespace, g.CloneList.Namespace = cmp.Or(g.Namespace, own), cmp.Or(g.Clone.Namespace, own), cmp.Or(g.CloneList.Namespace, own)
	pattern := c.quoted(c.tree(g, path), generateSyntax, path)
	return func(s *scope) ([]Generated, error) {
		node, err := pattern.Eval(s)
		if err != nil {
			return nil, err
		}
		if len(g.CloneList.Kinds) > 0 {
			return s.cloneList(tree.Map(node, "cloneList"), scalarAt(node, "namespace"))
		}
		named := api.ResourceSpec{
			APIVersion: scalarAt(node, "apiVersion"), Kind: scalarAt(node, "kind"), Namespace: scalarAt(node, "namespace"), Name: scalarAt(node, "name"),
		}
		if err := s.confineKind(named.APIVersion, named.Kind, named.Namespace); err != nil {
			return nil, err
		}
		if named.Name == "" {
			return nil, errors.New("the generated object's name is empty")
		}
		if g.Clone.Name == "" {
			return []Generated{{Object: place(tree.Map(node, "data"), named)}}, nil
		}
		source, err := s.mustRead(rule.Policy, named.APIVersion, named.Kind, scalarAt(node, "clone", "namespace"), scalarAt(node, "clone", "name"))
		if err != nil {
			return nil, err
		}
		return cloneInto(nil, source, named.Namespace, named.Name), nil
	}
}

// scalarAt reads a name that a variable may have made a number.
func scalarAt(node any, path ...string) string {
	if value := tree.Get(node, path...); value != nil {
		return tree.Text(value)
	}
	return ""
}

func (c *compiler) checkGeneratePattern(g api.GeneratePattern, path *field.Path) {
	// An object with no content at all, such as a ServiceAccount, needs none of the three.
	if cloned, listed := g.Clone.Name != "", len(g.CloneList.Kinds) > 0; cloned || listed {
		c.oneOf(path, given{"data", g.Data != nil}, given{"clone", cloned}, given{"cloneList", listed})
	}
	if len(g.CloneList.Kinds) > 0 {
		if g.Name != "" || g.Kind != "" {
			c.forbid(path.Child("cloneList"), "each clone keeps its source's kind and name, so the rule must name neither")
		}
	} else if g.Kind == "" || g.Name == "" {
		c.errs = append(c.errs, field.Required(path, "needs kind and name"))
	}
	if g.UID != "" {
		c.forbid(path.Child("uid"), "the API server chooses a new object's uid")
	}
	for _, kind := range g.CloneList.Kinds {
		_, err := match.ParseKind(kind)
		c.check(path.Child("cloneList", "kinds"), err)
	}
	c.ownNamespace(g.Namespace, path.Child("namespace"))
	c.ownNamespace(g.Clone.Namespace, path.Child("clone", "namespace"))
	c.ownNamespace(g.CloneList.Namespace, path.Child("cloneList", "namespace"))
}

func accessOf(g api.GeneratePattern) (access []Access) {
	if kind := schema.FromAPIVersionAndKind(g.APIVersion, g.Kind); g.Kind != "" {
		access = append(access, Access{Kind: kind, Namespace: g.Namespace, Name: g.Name})
		if g.Clone.Name != "" {
			access = append(access, Access{Kind: kind, Namespace: g.Clone.Namespace, Name: g.Clone.Name, Source: true})
		}
	}
	for _, written := range g.CloneList.Kinds {
		kind := schema.FromAPIVersionAndKind(splitKind(written))
		access = append(access, Access{Kind: kind, Namespace: g.Namespace}, Access{Kind: kind, Namespace: g.CloneList.Namespace, Source: true})
	}
	return access
}

func splitKind(written string) (apiVersion, kind string) {
	i := strings.LastIndexByte(written, '/')
	return written[:max(i, 0)], written[i+1:]
}

func (s *scope) cloneList(list Object, namespace string) (clones []Generated, _ error) {
	selector, err := into[*metav1.LabelSelector](list["selector"])
	if err != nil {
		return nil, err
	}
	for _, written := range tree.List(list, "kinds") {
		query := objectQuery{api.ResourceSpec{Namespace: scalarAt(list, "namespace"), Name: "*"}, selector}
		query.APIVersion, query.Kind = splitKind(tree.Text(written))
		sources, err := s.lookUp(query)
		if err = cmp.Or(err, s.rule.Policy.confine(namespace)); err != nil {
			return nil, err
		}
		for _, source := range sources {
			clones = cloneInto(clones, source, namespace, tree.String(source, "metadata", "name"))
		}
	}
	return clones, nil
}

// cloneInto appends a copy of source without what belongs to that one object. A source is never its own clone.
func cloneInto(clones []Generated, source Object, namespace, name string) []Generated {
	if tree.String(source, "metadata", "namespace") == namespace && tree.String(source, "metadata", "name") == name {
		return clones
	}
	content, metadata := maps.Clone(source), Object{}
	for _, kept := range []string{"labels", "annotations"} {
		if value := tree.Get(source, "metadata", kept); value != nil {
			metadata[kept] = value
		}
	}
	content["metadata"] = metadata
	delete(content, "status")
	return append(clones, Generated{Object: place(content, api.ResourceSpec{Namespace: namespace, Name: name}), Source: source})
}

// place gives content the identity that the rule names, whatever the content itself says.
func place(content Object, named api.ResourceSpec) Object {
	object := tree.With(content, []string{"metadata", "name"}, named.Name).(Object)
	metadata := tree.Map(object, "metadata")
	if metadata["namespace"] = named.Namespace; named.Namespace == "" {
		delete(metadata, "namespace")
	}
	if named.Kind != "" {
		object["apiVersion"], object["kind"] = named.APIVersion, named.Kind
	}
	return object
}
