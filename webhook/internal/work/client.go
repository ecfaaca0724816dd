package work

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strconv"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

const (
	// pageSize bounds how many objects of a list are in memory at once.
	pageSize = "100"
	// requestTimeout is the API server's own limit.
	requestTimeout = time.Minute
)

// ErrUnserved says that the cluster serves a kind in no version, and that this is not for want of an answer.
var ErrUnserved = errors.New("the cluster does not serve the kind")

// Client reads and writes one resource as plain JSON. The dynamic client would
// build several trees of each object, and collecting them delays admissions.
type Client struct {
	cluster.Resource
	rest      rest.Interface
	namespace string
}

// At returns the client for a resource that the gate knows by heart, in a namespace or in none.
func At(c *cluster.Cluster, resource schema.GroupVersionResource, namespace string) Client {
	return In(c, cluster.Resource{GroupVersionResource: resource, Namespaced: true}, namespace)
}

// In returns the client for a resource in a namespace, which is ignored at cluster scope.
func In(c *cluster.Cluster, resource cluster.Resource, namespace string) Client {
	if !resource.Namespaced {
		namespace = ""
	}
	return Client{resource, c.REST, namespace}
}

// For returns the client for an object in exactly its version.
func For(c *cluster.Cluster, named corev1.ObjectReference) (Client, error) {
	resource, err := c.Kinds.Find(named.APIVersion, named.Kind)
	return In(c, resource, named.Namespace), err
}

// Locate is [For] an object that was noted earlier, whose kind may have moved on to another version.
func Locate(c *cluster.Cluster, named corev1.ObjectReference) (Client, error) {
	client, err := For(c, named)
	if err == nil {
		return client, nil
	}
	group := named.GroupVersionKind().Group
	unsure := c.Kinds.Unsure(group)
	if others := Resources(c.Kinds, policy.Route{Group: group, Version: "*", Kind: named.Kind}); len(others) > 0 {
		return In(c, others[0], named.Namespace), nil
	} else if unsure {
		return client, fmt.Errorf("cannot find the kind %s: its API group does not answer", path.Join(group, named.Kind))
	}
	return client, fmt.Errorf("%w %s", ErrUnserved, path.Join(group, named.Kind))
}

// Key is what a watch of the resource calls an object.
func (c Client) Key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: c.namespace, Name: name}
}

// IsGone reports whether an error says that there is no such object. A 404 that does
// not name the object comes from a proxy, or is about a version that is not served.
func IsGone(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// Raced reports whether a write lost to another, and is worth making again from a new read.
func Raced(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// Get reads an object live. It returns nil if there is none.
func Get[T any](ctx context.Context, c Client, name string) (*T, error) {
	object := new(T)
	if err := send(ctx, c.request(http.MethodGet).Name(name), nil, object); IsGone(err, name) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

// Object is [Get] for the engine, which needs metadata.managedFields only if a policy reads them.
func (c Client) Object(ctx context.Context, name string, managedFields bool) (policy.Object, error) {
	found, err := Get[item](ctx, c, name)
	if found == nil {
		return nil, err
	}
	return found.object(c.Resource, managedFields), nil
}

// List reads what a label selector picks, as of one moment. A limit of 0 is none.
func (c Client) List(ctx context.Context, selector string, limit int, list any) error {
	return send(ctx, c.request(http.MethodGet).Param("labelSelector", selector).Param("limit", strconv.Itoa(limit)), nil, list)
}

// Each visits every object, a page at a time, until ctx ends. A list that outlasts its snapshot goes on from a newer one.
func (c Client) Each(ctx context.Context, managedFields bool, visit func(policy.Object)) error {
	for next := ""; ; {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []item          `json:"items"`
		}
		err := send(ctx, c.request(http.MethodGet).Param("limit", pageSize).Param("continue", next), nil, &page)
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Continue != "" {
			next = status.ErrStatus.Continue
			continue
		}
		for i := 0; err == nil && i < len(page.Items); i++ {
			visit(page.Items[i].object(c.Resource, managedFields))
			err = ctx.Err()
		}
		if next = page.Metadata.Continue; next == "" || err != nil {
			return err
		}
	}
}

// Save creates an object, or replaces it if it has a version. reply, if not nil, gets what was stored.
func (c Client) Save(ctx context.Context, object metav1.Object, reply any) error {
	request := c.request(http.MethodPost)
	if object.GetResourceVersion() != "" {
		request = c.request(http.MethodPut).Name(object.GetName())
	}
	return send(ctx, request.Param("fieldManager", cluster.FieldManager), object, reply)
}

// Patch changes an object or one of its subresources. Server-side apply takes fields from other managers.
func (c Client) Patch(ctx context.Context, name, subResource string, patchType types.PatchType, patch, reply any) error {
	request := c.request(http.MethodPatch).Name(name).SubResource(subResource).SetHeader("Content-Type", string(patchType))
	if patchType == types.ApplyPatchType {
		request.Param("force", "true")
	}
	return send(ctx, request.Param("fieldManager", cluster.FieldManager), patch, reply)
}

// Delete deletes an object, and what it owns, if it is still there and meets the preconditions.
func (c Client) Delete(ctx context.Context, name string, only metav1.Preconditions) error {
	options := metav1.DeleteOptions{Preconditions: &only, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if err := send(ctx, c.request(http.MethodDelete).Name(name), options, nil); !IsGone(err, name) {
		return err
	}
	return nil
}

func (c Client) request(method string) *rest.Request {
	root := "/apis"
	if c.Group == "" {
		root = "/api"
	}
	return c.rest.Verb(method).AbsPath(root, c.Group, c.Version).NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.Resource.Resource).
		SetHeader("Accept", runtime.ContentTypeJSON).SetHeader("Content-Type", runtime.ContentTypeJSON)
}

func send(ctx context.Context, request *rest.Request, body, reply any) error {
	if body != nil {
		text, err := json.Marshal(body)
		if err != nil {
			return err
		}
		request.Body(text)
	}
	if _, partial := reply.(*metav1.PartialObjectMetadata); partial {
		request.SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json")
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	if reply == nil {
		_, _ = io.Copy(io.Discard, stream) // the write is made, and this only frees the connection
		return nil
	}
	return jsonv2.UnmarshalRead(stream, reply, jsontext.AllowInvalidUTF8(true))
}

// item is an object whose managedFields, often half of it, are still text.
type item struct {
	Metadata struct {
		ManagedFields jsontext.Value `json:"managedFields"`
		Rest          policy.Object  `json:",embed"` //nolint:staticcheck // an option of json/v2
	} `json:"metadata"`
	Rest policy.Object `json:",embed"` //nolint:staticcheck // an option of json/v2
}

func (i *item) object(resource cluster.Resource, managedFields bool) policy.Object {
	if managedFields && i.Metadata.ManagedFields != nil {
		var fields any
		_ = jsonv2.Unmarshal(i.Metadata.ManagedFields, &fields) // it was parsed once already
		i.Metadata.Rest["managedFields"] = fields
	}
	// The items of a built-in list do not say what they are.
	object := policy.Object{"apiVersion": resource.GroupVersion().String(), "kind": resource.Kind, "metadata": i.Metadata.Rest}
	maps.Copy(object, i.Rest)
	return object
}
