package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// get returns nil for an object that does not exist.
func (ev *evaluation) get(apiVersion, kind, namespace, name string) (Object, error) {
	object, err := ev.cluster().Get(ev.ctx, apiVersion, kind, namespace, name)
	if err != nil {
		return nil, outage{fmt.Errorf("reading %s %s: %w", kind, path.Join(namespace, name), err)}
	}
	return object, nil
}

// outage marks a failure to reach something, which no default value may hide.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// read returns an object that a policy names, or nil if there is none.
func (ev *evaluation) read(p *Policy, apiVersion, kind, namespace, name string) (Object, error) {
	if err := p.confine(namespace); err != nil {
		return nil, err
	}
	if name == "" || len(content.IsPathSegmentName(name))+len(content.IsPathSegmentName(namespace)) > 0 {
		return nil, fmt.Errorf("%q in namespace %q cannot name a %s", tree.Brief(name), tree.Brief(namespace), kind)
	}
	return ev.get(apiVersion, kind, namespace, name)
}

func (ev *evaluation) mustRead(p *Policy, apiVersion, kind, namespace, name string) (Object, error) {
	object, err := ev.read(p, apiVersion, kind, namespace, name)
	if object == nil && err == nil {
		err = fmt.Errorf("%s %s/%s was not found", kind, namespace, name)
	}
	return object, err
}

// objectQuery selects existing objects. Its names may hold wildcards.
type objectQuery struct {
	api.ResourceSpec
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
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
		objects, err = s.cluster().List(s.ctx, query.APIVersion, query.Kind, glob.Unquote(namespace), selector.Server())
	} else {
		objects = make([]Object, 1)
		objects[0], err = s.read(s.rule.Policy, query.APIVersion, query.Kind, glob.Unquote(namespace), glob.Unquote(query.Name))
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
