package offline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Cluster is a [policy.Cluster] made of files. Set its fields before its first use.
type Cluster struct {
	// Namespace is where an object that names none lives; "default" if empty.
	Namespace string
	// Values may describe namespaces, and User has the roles of whoever asks.
	Values Values
	User   UserInfo
	// Responses answer calls, and Globals stand in for GlobalContextEntries.
	Responses []Response
	Globals   map[string]*Global
	// Service makes the calls to services that no Response answers. Without it they are errors.
	Service func(context.Context, policy.Call) (any, error)
	// Live, if set, is a real cluster that answers whatever the files and values do not name.
	Live policy.Cluster

	kinds     kinds
	byName    map[objectKey][]*Document
	byKind    map[string][]*Document
	projected sync.Map
}

type objectKey struct{ kind, name string }

// NewCluster returns a cluster that holds some objects. Of two with one name, the later counts.
func NewCluster(documents ...[]*Document) *Cluster {
	c := &Cluster{kinds: kinds{}, byName: map[objectKey][]*Document{}, byKind: map[string][]*Document{}}
	for _, d := range slices.Concat(documents...) {
		c.kinds.learn(d.Object)
		ref := Reference(d.Object)
		key := objectKey{ref.Kind, ref.Name}
		c.byName[key], c.byKind[ref.Kind] = append(c.byName[key], d), append(c.byKind[ref.Kind], d)
	}
	return c
}

// Place returns an object with the namespace that it would have in the cluster.
func (c *Cluster) Place(object policy.Object) policy.Object {
	if tree.String(object, "metadata", "namespace") != "" || !c.kinds.namespaced(kindOf(object).GroupKind()) {
		return object
	}
	return tree.Map(tree.With(object, []string{"metadata", "namespace"}, c.namespaceOf(object)))
}

func (c *Cluster) namespaceOf(object policy.Object) string {
	if !c.kinds.namespaced(kindOf(object).GroupKind()) {
		return ""
	}
	return cmp.Or(tree.String(object, "metadata", "namespace"), c.Namespace, "default")
}

// holds ignores the version, as the API server would convert it.
func (c *Cluster) holds(d *Document, apiVersion, namespace string) bool {
	kind := kindOf(d.Object).GroupKind()
	if apiVersion != "" && kind.Group != schema.FromAPIVersionAndKind(apiVersion, "").Group {
		return false
	}
	// A parameter that is written without a namespace may well be at cluster scope.
	if d.lookup && c.kinds.scopeUnknown(kind) && Reference(d.Object).Namespace == "" {
		return true
	}
	own := c.namespaceOf(d.Object)
	return namespace == "" || own == "" || own == namespace
}

// Source returns the document that an object of the cluster was read from, or an empty one.
func (c *Cluster) Source(object policy.Object) *Document {
	ref := Reference(object)
	return cmp.Or(c.find(ref.APIVersion, ref.Kind, ref.Namespace, ref.Name), &Document{})
}

func (c *Cluster) find(apiVersion, kind, namespace, name string) *Document {
	for _, d := range slices.Backward(c.byName[objectKey{kind, name}]) {
		if c.holds(d, apiVersion, namespace) {
			return d
		}
	}
	return nil
}

// Get returns an object. Without a real cluster every namespace exists, with the labels that files and values give it.
func (c *Cluster) Get(ctx context.Context, apiVersion, kind, namespace, name string) (object policy.Object, err error) {
	if found := c.find(apiVersion, kind, namespace, name); found != nil {
		object = c.Place(found.Object)
	} else if c.Live != nil {
		object, err = c.Live.Get(ctx, apiVersion, kind, namespace, name)
	}
	if err != nil || kind != "Namespace" || apiVersion != "v1" && apiVersion != "" {
		return object, err
	}
	given, givenLabels := c.Values.namespace(name)
	if given != nil {
		object = given
	} else if c.Live != nil && object == nil && givenLabels == nil {
		return nil, nil
	}
	all := map[string]any{"kubernetes.io/metadata.name": name}
	maps.Copy(all, tree.Map(object, "metadata", "labels"))
	for key, value := range givenLabels {
		all[key] = value
	}
	complete := tree.With(tree.With(object, []string{"metadata", "labels"}, all), []string{"metadata", "name"}, name)
	tree.Map(complete)["apiVersion"], tree.Map(complete)["kind"] = "v1", kind
	return tree.Map(complete), nil
}

// List returns objects in the order of their files.
func (c *Cluster) List(ctx context.Context, apiVersion, kind, namespace string, selector labels.Selector) (found []policy.Object, err error) {
	if c.Live != nil {
		return c.Live.List(ctx, apiVersion, kind, namespace, selector)
	}
	seen := map[[3]string]bool{}
	for _, d := range slices.Backward(c.byKind[kind]) {
		object := d.Object
		if !c.holds(d, apiVersion, namespace) {
			continue
		}
		identity := [3]string{kindOf(object).Group, c.namespaceOf(object), Reference(object).Name}
		if !seen[identity] && (selector == nil || selector.Matches(labelsOf(object))) {
			found = append(found, c.Place(object))
		}
		seen[identity] = true
	}
	slices.Reverse(found)
	return found, nil
}

func labelsOf(object policy.Object) labels.Set {
	set := labels.Set{}
	for key, value := range tree.Map(object, "metadata", "labels") {
		set[key] = tree.Text(value)
	}
	return set
}

// Namespaced knows the kinds of Kubernetes and those that a file defines.
func (c *Cluster) Namespaced(apiVersion, kind string) (bool, error) {
	if c.Live != nil {
		return c.Live.Namespaced(apiVersion, kind)
	}
	if apiVersion == "" {
		for scoped := range clusterScoped {
			if strings.HasPrefix(scoped, kind+".") {
				return false, nil
			}
		}
	}
	return c.kinds.namespaced(schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()), nil
}

// Roles returns those of the user info, since the requester is made up.
func (c *Cluster) Roles(context.Context, authenticationv1.UserInfo) (roles, clusterRoles []string, err error) {
	return c.User.Roles, c.User.ClusterRoles, nil
}
