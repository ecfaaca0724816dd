// Package cluster is the gate's view of a live Kubernetes cluster: the objects
// that rules read, the kinds that are served, and the policies themselves.
//
// Start with [New], which gives the engine its [policy.Cluster], and [Cluster.WatchPolicies].
package cluster

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify/registry"
)

// FieldManager must be set on each of the gate's writes. Outside a cluster, where
// the gate may share its user with a person, it is what tells the two apart.
const FieldManager = "attestgate"

// Cluster is a live [policy.Cluster].
type Cluster struct {
	// Metadata and REST share the Cluster's connection.
	Metadata metadata.Interface
	REST     rest.Interface
	// Kinds is what the API server serves.
	Kinds *Kinds
	// User is who the API server takes the gate for.
	User authenticationv1.UserInfo
	// Globals answers [Cluster.Global]. Set it before the first request.
	Globals func(ctx context.Context, name string) (any, error)

	dynamic  dynamic.Interface
	server   *url.URL
	api      *http.Client
	services *Services
	// recent and last hold objects by their API path.
	recent, last *cache.Cache[string, policy.Object]
	namespaces   *Mirror[namespace]
	bindings     func() [2]*Mirror[binding]
}

// New connects to the API server for as long as ctx lasts. Service calls stay inside fence, if there is one.
func New(ctx context.Context, config *rest.Config, fence *registry.Fence) (*Cluster, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		// A redirect would carry the gate's token to wherever it points.
		api:        &http.Client{Transport: client.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		services:   NewServices(fence),
		namespaces: &Mirror[namespace]{},
		recent:     cache.New[string, policy.Object](readLimits),
		last:       cache.New[string, policy.Object](readLimits),
	}
	if c.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if c.Metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	c.Kinds = newKinds(discovery.NewDiscoveryClientForConfigOrDie(config))
	plain, err := discovery.NewDiscoveryClientForConfigAndClient(config, client)
	if err != nil {
		return nil, err
	}
	c.REST = plain.RESTClient()

	var group errgroup.Group
	group.Go(c.Kinds.Refresh)
	group.Go(func() error {
		review, err := authenticationclient.NewForConfigOrDie(config).SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil {
			c.User = review.Status.UserInfo
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("reach the API server: %w", err)
	}
	c.bindings = sync.OnceValue(func() [2]*Mirror[binding] { return c.watchBindings(ctx) })
	return c, nil
}

// Follow watches namespaces and kinds until ctx ends, as a server should. Call it before the first request.
func (c *Cluster) Follow(ctx context.Context) {
	c.namespaces = Watch(ctx, c, Source{Resource: namespaces}, keepNamespace, nil)
	go c.followKinds(ctx)
}

// Prepare completes an admission request. If the copy of its namespace does not
// satisfy what the API server routed it by, the namespace is read live.
func (c *Cluster) Prepare(ctx context.Context, request *policy.Request, routedBy labels.Selector) context.Context {
	if request.SubResource != "" {
		request.ParentKind = request.Resource.GroupVersion().WithKind(c.Kinds.kindOf(request.Resource))
	}
	request.FromGate = request.User.Username == c.User.Username &&
		(strings.HasPrefix(c.User.Username, "system:serviceaccount:") || bytes.Contains(request.Options, []byte(`"fieldManager":"`+FieldManager+`"`)))

	if request.Namespace == "" || request.Resource == namespaces || routedBy.Empty() {
		return ctx
	}
	if known, ok := c.namespaces.Get("", request.Namespace); ok && routedBy.Matches(known.labels) {
		request.NamespaceObject = known.object
		return ctx
	}
	// The read is left to the engine, so that a failure is an error of the rules that needed it.
	return context.WithValue(ctx, laggingNamespace{}, request.Namespace)
}

// Global implements [policy.Cluster].
func (c *Cluster) Global(ctx context.Context, name string) (any, error) {
	if c.Globals == nil {
		return nil, fmt.Errorf("there is no GlobalContextEntry %q", name)
	}
	return c.Globals(ctx, name)
}
