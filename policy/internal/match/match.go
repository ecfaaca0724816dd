// Package match decides which requests and images a rule or an exception
// selects. Start with [Compile] and [CompileImages].
package match

import (
	"reflect"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/meter"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Target is a request as filters see it.
type Target struct {
	Kind, ParentKind                        schema.GroupVersionKind
	SubResource, Operation, Namespace, Name string
	Object                                  map[string]any
	// User is nil if the sender is unknown, as in a scan.
	User  *authenticationv1.UserInfo
	Meter *meter.Meter
	// Lookups is asked only by a filter that needs it.
	Lookups interface {
		NamespaceLabels() (map[string]any, error)
		Roles() (roles, clusterRoles []string, err error)
	}
}

// Block is a compiled match or exclude.
type Block struct {
	Filters []*Filter
	// All demands every filter instead of any.
	All bool
}

// Filter selects a request if every part that is set does.
type Filter struct {
	api.ResourceFilter
	Kinds             []Kind
	NamespaceSelector *Selector
	selector          *Selector
	names             []string
}

// Compile returns an empty block, which selects nothing, for nil.
func Compile(written *api.MatchResources, path *field.Path) (*Block, field.ErrorList) {
	block := &Block{}
	if written == nil {
		return block, nil
	}
	var errs field.ErrorList
	forms := 0
	for name, filters := range map[string][]api.ResourceFilter{"any": written.Any, "all": written.All, "": {written.ResourceFilter}} {
		before := len(block.Filters)
		for i, filter := range filters {
			if reflect.ValueOf(filter).IsZero() {
				continue
			}
			at := path
			if name != "" {
				at = path.Child(name).Index(i)
			}
			compiled, problems := compileFilter(filter, at)
			block.Filters, errs = append(block.Filters, compiled), append(errs, problems...)
		}
		if len(block.Filters) > before {
			forms, block.All = forms+1, name == "all"
		}
	}
	if forms > 1 {
		return block, field.ErrorList{field.Forbidden(path, "takes only one of any, all and a bare filter")}
	}
	return block, errs
}

func compileFilter(written api.ResourceFilter, path *field.Path) (*Filter, field.ErrorList) {
	f, r := &Filter{ResourceFilter: written}, written.Resources
	var errs field.ErrorList
	check := func(name string, err error) {
		if err != nil {
			errs = append(errs, field.Invalid(path.Child("resources", name), field.OmitValueType{}, err.Error()))
		}
	}
	for _, name := range r.Kinds {
		kind, err := ParseKind(name)
		f.Kinds = append(f.Kinds, kind)
		check("kinds", err)
	}
	if f.names = r.Names; r.Name != "" {
		f.names = append([]string{r.Name}, r.Names...)
	}
	var err error
	f.selector, err = CompileSelector(r.Selector)
	check("selector", err)
	f.NamespaceSelector, err = CompileSelector(r.NamespaceSelector)
	check("namespaceSelector", err)
	f.Resources.Operations = nil
	for _, operation := range r.Operations {
		known := []string{"CREATE", "UPDATE", "DELETE", "CONNECT"}
		if !slices.Contains(known, strings.ToUpper(operation)) {
			errs = append(errs, field.NotSupported(path.Child("resources", "operations"), operation, known))
		}
		f.Resources.Operations = append(f.Resources.Operations, strings.ToUpper(operation))
	}
	for i, subject := range written.Subjects {
		if known := []string{rbacv1.UserKind, rbacv1.GroupKind, rbacv1.ServiceAccountKind}; !slices.Contains(known, subject.Kind) {
			errs = append(errs, field.NotSupported(path.Child("subjects").Index(i).Child("kind"), subject.Kind, known))
		}
	}
	if node, _ := tree.From(written); strings.Contains(tree.Text(node), "{{") {
		errs = append(errs, field.Forbidden(path, "variables are not allowed here: use preconditions"))
	}
	return f, errs
}

// ReadsUser reports whether the filter depends on who sent the request.
func (f *Filter) ReadsUser() bool { return len(f.Subjects)+len(f.Roles)+len(f.ClusterRoles) > 0 }

// ReadsUser reports whether any filter depends on who sent the request.
func (b *Block) ReadsUser() bool { return slices.ContainsFunc(b.Filters, (*Filter).ReadsUser) }

// namesOperations reports whether any filter lists operations.
func (b *Block) namesOperations() bool {
	return slices.ContainsFunc(b.Filters, func(f *Filter) bool { return len(f.Resources.Operations) > 0 })
}

// NamesVersion reports whether any filter has a kind in exactly this version.
func (b *Block) NamesVersion(version string) bool {
	return slices.ContainsFunc(b.Filters, func(f *Filter) bool {
		return slices.ContainsFunc(f.Kinds, func(k Kind) bool { return k.Version == version })
	})
}

// NamesKind reports whether any filter selects t's kind without a wildcard for it.
func (b *Block) NamesKind(t *Target) bool {
	return slices.ContainsFunc(b.Filters, func(f *Filter) bool {
		return slices.ContainsFunc(f.Kinds, func(k Kind) bool { return !glob.Has(k.Kind) && k.selects(t) })
	})
}

// Defaults fill in what a filter or a request leaves open.
type Defaults struct {
	// Operations stand in for a filter's own. Nil means all.
	Operations []string
	// UnknownUser is the answer of a filter on the sender when nobody knows who that is.
	UnknownUser bool
}

// Selects reports whether the block selects t. A failed look-up is an error, not a miss.
func (b *Block) Selects(t *Target, defaults Defaults) (bool, error) {
	if b.All && b.namesOperations() {
		defaults.Operations = nil
	}
	for _, f := range b.Filters {
		if selected, err := f.selects(t, defaults); err != nil || selected != b.All {
			return selected, err
		}
	}
	return b.All, nil
}

func (f *Filter) selects(t *Target, defaults Defaults) (bool, error) {
	r := &f.Resources
	operations := r.Operations
	if len(operations) == 0 {
		operations = defaults.Operations
	}
	isNamespace, namespace := t.Kind.Kind == "Namespace" && t.Kind.Group == "", t.Namespace
	if isNamespace {
		namespace = t.Name
	}
	if len(operations) > 0 && !slices.Contains(operations, t.Operation) ||
		len(f.Kinds) > 0 && !slices.ContainsFunc(f.Kinds, func(k Kind) bool { return k.selects(t) }) ||
		len(f.names) > 0 && !glob.MatchAny(f.names, t.Name) ||
		len(r.Namespaces) > 0 && !glob.MatchAny(r.Namespaces, namespace) ||
		len(r.Annotations) > 0 && !hasAll(t.Meter, r.Annotations, tree.Map(t.Object, "metadata", "annotations")) ||
		f.selector != nil && !f.selector.Matches(tree.Map(t.Object, "metadata", "labels")) ||
		f.NamespaceSelector != nil && isNamespace {
		return false, nil
	}
	if f.NamespaceSelector != nil {
		labels, err := t.Lookups.NamespaceLabels()
		if err != nil || !f.NamespaceSelector.Matches(labels) {
			return false, err
		}
	}
	if !f.ReadsUser() {
		return true, nil
	}
	if t.User == nil {
		return defaults.UnknownUser, nil
	}
	return f.selectsUser(t)
}

func (f *Filter) selectsUser(t *Target) (bool, error) {
	if len(f.Subjects) > 0 && !slices.ContainsFunc(f.Subjects, func(s rbacv1.Subject) bool { return isSubject(s, t.User) }) {
		return false, nil
	}
	if len(f.Roles)+len(f.ClusterRoles) == 0 {
		return true, nil
	}
	roles, clusterRoles, err := t.Lookups.Roles()
	return err == nil && (len(f.Roles) == 0 || intersects(f.Roles, roles)) &&
		(len(f.ClusterRoles) == 0 || intersects(f.ClusterRoles, clusterRoles)), err
}

func isSubject(s rbacv1.Subject, user *authenticationv1.UserInfo) bool {
	switch s.Kind {
	case rbacv1.GroupKind:
		return intersects([]string{s.Name}, user.Groups)
	case rbacv1.ServiceAccountKind:
		return glob.Match("system:serviceaccount:"+s.Namespace+":"+s.Name, user.Username)
	}
	return glob.Match(s.Name, user.Username)
}
