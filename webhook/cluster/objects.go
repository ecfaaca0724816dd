package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/internal/memory"
)

const (
	// recentFor is how long a read of a Secret or a ServiceAccount is reused. Reading
	// again by name needs only the verb get, where a watch would need list.
	recentFor = 2 * time.Second
	// outageGrace is how long the last read of a login stands in while the API server cannot be reached.
	outageGrace = 5 * time.Minute
)

var (
	namespaces = corev1.SchemeGroupVersion.WithResource("namespaces")
	readLimits = cache.Options{MaxEntries: 4096, MaxBytes: 16 << 20, LoadTimeout: 5 * time.Second}
)

type namespace struct {
	object policy.Object
	labels labels.Set
}

func keepNamespace(object *unstructured.Unstructured, _ namespace) namespace {
	return namespace{labels: object.GetLabels(), object: ToObject(object)}
}

type (
	laggingNamespace struct{}
	allowRecent      struct{}
)

// AllowRecent lets each Get under ctx reuse a read of the last two seconds, as a scan of many objects should.
func AllowRecent(ctx context.Context) context.Context {
	return context.WithValue(ctx, allowRecent{}, true)
}

// Get implements [policy.Cluster]. Namespaces are watched, Secrets and ServiceAccounts
// are at most two seconds old, and everything else is read live.
func (c *Cluster) Get(ctx context.Context, apiVersion, kind, namespace, name string) (policy.Object, error) {
	core := apiVersion == "v1" || apiVersion == ""
	if core && kind == "Namespace" {
		if known, ok := c.namespaces.Get("", name); ok && ctx.Value(laggingNamespace{}) != name {
			return known.object, nil
		}
	}
	resource, err := c.Kinds.Find(apiVersion, kind)
	if err != nil {
		return nil, err
	}
	if resource.Namespaced && !isSegment(namespace) || !isSegment(name) {
		return nil, fmt.Errorf("%q in namespace %q is not the name of a %s", name, namespace, kind)
	}
	path := collectionPath(resource, namespace) + "/" + url.PathEscape(name)
	mayReuse := core && (kind == "Secret" || kind == "ServiceAccount") || ctx.Value(allowRecent{}) != nil
	if !mayReuse {
		object, _, err := c.read(ctx, path)
		return object, err
	}
	if object, ok := c.recent.Peek(path); ok {
		return object, nil
	}
	object, err := c.recent.Get(ctx, path, func(ctx context.Context) (cache.Entry[policy.Object], error) { return c.readOrLast(ctx, path) })
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("GET %s: %w", path, errNoAnswer)
	}
	return object, err
}

func (c *Cluster) readOrLast(ctx context.Context, path string) (cache.Entry[policy.Object], error) {
	object, size, err := c.read(memory.Unclaimed(ctx), path)
	entry := cache.Entry[policy.Object]{Value: object, Size: int64(size), TTL: recentFor, RefreshAfter: recentFor / 2}
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil && mayGoStale(object):
		c.last.Put(path, cache.Entry[policy.Object]{Value: object, Size: entry.Size, TTL: outageGrace})
	case err == nil, answered && refusal.Status().Code < http.StatusTooManyRequests:
		c.last.Remove(path)
	default:
		if last, ok := c.last.Peek(path); ok {
			entry.Value, err = last, nil
		}
	}
	return entry, err
}

// mayGoStale reports whether an object only says how to sign in to a registry. Any other
// may hold a key that has since been withdrawn.
func mayGoStale(object policy.Object) bool {
	return object == nil || object["kind"] == "ServiceAccount" ||
		object["type"] == string(corev1.SecretTypeDockerConfigJson) || object["type"] == string(corev1.SecretTypeDockercfg)
}

// read returns the object at an API path, or nil if there is none, and the size of its text.
func (c *Cluster) read(ctx context.Context, path string) (policy.Object, int, error) {
	body, err := c.callAPI(ctx, http.MethodGet, path, nil)
	if apierrors.IsNotFound(err) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	object, err := policy.Decode(body)
	return object, len(body), err
}

// List implements [policy.Cluster], with a live read.
func (c *Cluster) List(ctx context.Context, apiVersion, kind, namespace string, selector labels.Selector) ([]policy.Object, error) {
	resource, err := c.Kinds.Find(apiVersion, kind)
	if err != nil {
		return nil, err
	}
	if namespace != "" && !isSegment(namespace) {
		return nil, fmt.Errorf("%q is not the name of a namespace", namespace)
	}
	query := url.Values{"limit": {"500"}}
	if selector != nil {
		if labels.MatchesNothing(selector) {
			return nil, nil
		}
		query.Set("labelSelector", selector.String())
	}
	var objects []policy.Object
	for {
		page, _, err := c.read(ctx, collectionPath(resource, namespace)+"?"+query.Encode())
		if err != nil {
			return nil, err
		}
		items, _ := page["items"].([]any)
		for _, item := range items {
			if object, ok := item.(policy.Object); ok {
				// The items of a built-in list do not say what they are.
				object["apiVersion"], object["kind"] = resource.GroupVersion().String(), kind
				objects = append(objects, object)
			}
		}
		next, _, _ := unstructured.NestedString(page, "metadata", "continue")
		if next == "" {
			return objects, nil
		}
		query.Set("continue", next)
	}
}

// Namespaced implements [policy.Cluster].
func (c *Cluster) Namespaced(apiVersion, kind string) (bool, error) {
	resource, err := c.Kinds.Find(apiVersion, kind)
	return resource.Namespaced, err
}

func isSegment(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/%")
}

func collectionPath(resource Resource, namespace string) string {
	path := "/apis/" + resource.Group + "/" + resource.Version
	if resource.Group == "" {
		path = "/api/" + resource.Version
	}
	if resource.Namespaced && namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	return path + "/" + resource.Resource
}

// ToObject makes an engine's object, without managedFields, out of a client's, which it takes over.
func ToObject(object *unstructured.Unstructured) policy.Object {
	object.SetManagedFields(nil)
	return toFloats(object.Object).(policy.Object)
}

func toFloats(node any) any {
	switch node := node.(type) {
	case int64:
		return float64(node)
	case map[string]any:
		for key, value := range node {
			node[key] = toFloats(value)
		}
	case []any:
		for i, value := range node {
			node[i] = toFloats(value)
		}
	}
	return node
}
