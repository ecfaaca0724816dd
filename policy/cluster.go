package policy

import (
	"context"
	"errors"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Cluster is the engine's one view of Kubernetes, live or from files. It must
// be safe for concurrent use, and nobody may write to what it returns.
type Cluster interface {
	// Get returns an object, or nil and no error if there is none. Namespaces,
	// and the Secrets, ConfigMaps and ServiceAccounts that rules name, are read on
	// every request, so they should come from memory and be current within seconds.
	// An empty apiVersion means the kind's preferred one. The namespace is ignored
	// for a kind at cluster scope.
	Get(ctx context.Context, apiVersion, kind, namespace, name string) (Object, error)
	// List returns the objects that selector picks in a namespace, or in all if it is empty.
	List(ctx context.Context, apiVersion, kind, namespace string, selector labels.Selector) ([]Object, error)
	// Namespaced reports whether objects of a kind live in namespaces.
	Namespaced(apiVersion, kind string) (bool, error)
	// Call makes a context entry's request and returns the reply as a tree. The
	// engine has checked its path, which must be sent exactly as it is.
	Call(ctx context.Context, call Call) (any, error)
	// Roles returns the Roles, as namespace:name, and the ClusterRoles bound to a user.
	Roles(ctx context.Context, user authenticationv1.UserInfo) (roles, clusterRoles []string, err error)
	// Global returns the data of a GlobalContextEntry, or for name.projection of that projection.
	Global(ctx context.Context, name string) (any, error)
}

// Call is a request to the API server or to another service.
type Call struct {
	Method string
	// Path, with its query, is set for the API server, and URL for a service.
	Path, URL string
	// Body is JSON, or nil.
	Body []byte
	// Headers and CABundle are for a service, which never gets the gate's own token.
	Headers  map[string]string
	CABundle string
}

// cluster returns the engine's Cluster, or one that holds nothing.
func (ev *evaluation) cluster() Cluster {
	if ev.engine.Cluster == nil {
		return noCluster{}
	}
	return ev.engine.Cluster
}

type noCluster struct{}

var errNoCluster = errors.New("there is no cluster to ask")

func (noCluster) Get(context.Context, string, string, string, string) (Object, error) {
	return nil, nil
}
func (noCluster) Namespaced(string, string) (bool, error)     { return false, errNoCluster }
func (noCluster) Call(context.Context, Call) (any, error)     { return nil, errNoCluster }
func (noCluster) Global(context.Context, string) (any, error) { return nil, errNoCluster }

func (noCluster) List(context.Context, string, string, string, labels.Selector) ([]Object, error) {
	return nil, nil
}

func (noCluster) Roles(context.Context, authenticationv1.UserInfo) (_, _ []string, _ error) {
	return nil, nil, nil
}
