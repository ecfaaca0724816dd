package cluster

import (
	"cmp"
	"context"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// binding is what is kept of a RoleBinding or a ClusterRoleBinding.
type binding struct {
	role          string
	clusterRole   bool
	users, groups []string
}

func (c *Cluster) watchBindings(ctx context.Context) (mirrors [2]*Mirror[binding]) {
	for i, resource := range []string{"rolebindings", "clusterrolebindings"} {
		mirrors[i] = Watch(ctx, c, Source{Resource: rbacv1.SchemeGroupVersion.WithResource(resource)}, keepBinding, nil)
	}
	return mirrors
}

func keepBinding(object *unstructured.Unstructured, _ binding) binding {
	var stored rbacv1.RoleBinding
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &stored) // the API server has checked it
	b := binding{role: stored.RoleRef.Name, clusterRole: stored.RoleRef.Kind == "ClusterRole"}
	if !b.clusterRole {
		b.role = stored.Namespace + ":" + b.role
	}
	for _, subject := range stored.Subjects {
		switch subject.Kind {
		case rbacv1.GroupKind:
			b.groups = append(b.groups, subject.Name)
		case rbacv1.UserKind:
			b.users = append(b.users, subject.Name)
		case rbacv1.ServiceAccountKind:
			b.users = append(b.users, "system:serviceaccount:"+cmp.Or(subject.Namespace, stored.Namespace)+":"+subject.Name)
		}
	}
	return b
}

// Roles implements [policy.Cluster]. Bindings are watched from the first call on.
func (c *Cluster) Roles(ctx context.Context, user authenticationv1.UserInfo) (roles, clusterRoles []string, err error) {
	member := func(group string) bool { return slices.Contains(user.Groups, group) }
	for _, mirror := range c.bindings() {
		if err := mirror.Wait(ctx); err != nil {
			return nil, nil, err
		}
		for _, b := range mirror.Values() {
			switch {
			case !slices.Contains(b.users, user.Username) && !slices.ContainsFunc(b.groups, member):
			case b.clusterRole:
				clusterRoles = append(clusterRoles, b.role)
			default:
				roles = append(roles, b.role)
			}
		}
	}
	slices.Sort(roles)
	slices.Sort(clusterRoles)
	return slices.Compact(roles), slices.Compact(clusterRoles), nil
}
