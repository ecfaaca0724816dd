package offline

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/attestgate/attestgate/policy"
)

// Over returns a live cluster as it would be with these files applied: an object
// or a GlobalContextEntry in the files stands in for the cluster's own.
func (c *Cluster) Over(live policy.Cluster) policy.Cluster { return overlay{live, c} }

type overlay struct {
	policy.Cluster
	files *Cluster
}

func (o overlay) Get(ctx context.Context, apiVersion, kind, namespace, name string) (policy.Object, error) {
	given, labels := o.files.Values.namespace(name)
	if o.files.find(apiVersion, kind, namespace, name) != nil || kind == "Namespace" && (given != nil || labels != nil) {
		return o.files.Get(ctx, apiVersion, kind, namespace, name)
	}
	return o.Cluster.Get(ctx, apiVersion, kind, namespace, name)
}

// Roles are those of the user info file, since the requester is made up.
func (o overlay) Roles(ctx context.Context, user authenticationv1.UserInfo) (roles, clusterRoles []string, err error) {
	return o.files.Roles(ctx, user)
}

func (o overlay) Global(ctx context.Context, name string) (any, error) {
	return o.files.global(ctx, o, name)
}
