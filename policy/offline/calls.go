package offline

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Response is a made-up reply to a call.
type Response struct {
	// URL is a service's address or a path of the API server. URLPath is another name for it.
	URL     string `json:"url"`
	URLPath string `json:"urlPath"`
	// Method is empty for any.
	Method string `json:"method"`
	Reply  struct {
		StatusCode int `json:"statusCode"`
		Body       any `json:"body"`
	} `json:"response"`
}

// Call answers from the Responses, or else as an API server that held the cluster's objects would.
func (c *Cluster) Call(ctx context.Context, call policy.Call) (any, error) {
	address, method := cmp.Or(call.URL, call.Path), cmp.Or(call.Method, http.MethodGet)
	for _, wanted := range []string{method, ""} {
		for _, r := range c.Responses {
			if cmp.Or(r.URL, r.URLPath) != address || !strings.EqualFold(r.Method, wanted) {
				continue
			}
			if status := cmp.Or(r.Reply.StatusCode, http.StatusOK); status/100 != 2 {
				return nil, fmt.Errorf("%s answered %d %s", address, status, http.StatusText(status))
			}
			return r.Reply.Body, nil
		}
	}
	switch {
	case c.Live != nil:
		return c.Live.Call(ctx, call)
	case call.URL != "" && c.Service != nil:
		return c.Service(ctx, call)
	case call.URL == "" && method == http.MethodGet:
		return c.read(ctx, call.Path)
	}
	return nil, fmt.Errorf("%s %s has no answer offline; give the variable a value", method, address)
}

var apiPaths = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// read serves one object or a list of them.
func (c *Cluster) read(ctx context.Context, address string) (any, error) {
	target, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	info, err := apiPaths.NewRequestInfo(&http.Request{Method: http.MethodGet, URL: &url.URL{Path: target.Path}})
	if err != nil || info.Resource == "" || info.Subresource != "" {
		return nil, fmt.Errorf("GET %s has no answer offline; give the variable a value", address)
	}
	version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
	kind := c.kindFor(version.WithResource(info.Resource))
	if info.Name == "" {
		items, err := c.query(ctx, version.String(), kind, info.Namespace, target.Query())
		return policy.Object{"apiVersion": version.String(), "kind": kind + "List", "metadata": policy.Object{}, "items": items}, err
	}
	if object, _ := c.Get(ctx, version.String(), kind, info.Namespace, info.Name); object != nil {
		return object, nil
	}
	return nil, fmt.Errorf("%s %q not found in the files given", info.Resource, info.Name)
}

// kindFor returns "" for a resource of which the cluster holds nothing.
func (c *Cluster) kindFor(resource schema.GroupVersionResource) string {
	for kind := range c.byKind {
		if c.kinds.resource(resource.GroupVersion().WithKind(kind)) == resource {
			return kind
		}
	}
	if resource.GroupResource().String() == "namespaces" {
		return "Namespace"
	}
	return ""
}

func (c *Cluster) query(ctx context.Context, apiVersion, kind, namespace string, query url.Values) ([]any, error) {
	byLabel, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	byField, err := fields.ParseSelector(query.Get("fieldSelector"))
	if err != nil {
		return nil, err
	}
	objects, err := c.List(ctx, apiVersion, kind, namespace, byLabel)
	items := []any{}
	for _, object := range objects {
		values := fields.Set{}
		for _, requirement := range byField.Requirements() {
			if value := tree.Get(object, strings.Split(requirement.Field, ".")...); value != nil {
				values[requirement.Field] = tree.Text(value)
			}
		}
		if byField.Matches(values) {
			items = append(items, object)
		}
	}
	return items, err
}
