package policy

import (
	"errors"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Object is a Kubernetes object as a JSON tree whose numbers are all float64.
// Nothing writes to one: a change gives a new Object that shares the rest.
type Object = map[string]any

// Decode parses a JSON object. Empty input and null give a nil Object.
func Decode(data []byte) (Object, error) {
	if len(data) == 0 {
		return nil, nil
	}
	node, err := tree.Decode(data)
	object, ok := node.(Object)
	if err == nil && !ok && node != nil {
		err = errors.New("not a JSON object")
	}
	return object, err
}

// Request is one question to the [Engine], from the webhook, a scan or the command line.
type Request struct {
	UID       string
	Operation admissionv1.Operation
	// Kind is the kind of Object: for a subresource it may be Scale or PodExecOptions.
	Kind        schema.GroupVersionKind
	Resource    schema.GroupVersionResource
	SubResource string
	// SentKind and SentResource are what the client sent. They are set only if the API server converted that.
	SentKind     schema.GroupVersionKind
	SentResource schema.GroupVersionResource
	// ParentKind is the kind that Resource holds. It is read only with a SubResource.
	ParentKind schema.GroupVersionKind
	// Namespace is empty for an object at cluster scope. For a Namespace it may be its name.
	Namespace string
	Name      string
	User      authenticationv1.UserInfo
	DryRun    bool
	// Options is the request's CreateOptions, DeleteOptions or the like, as JSON.
	Options []byte

	// Object is nil in a DELETE.
	Object Object
	// OldObject is nil in a CREATE. It is called only if a rule needs it, once per evaluation.
	OldObject func() (Object, error)
	// NamespaceObject, if set, stands in for the Cluster's copy of the request's namespace.
	NamespaceObject Object

	// Source decides which policies take part.
	Source Source
	// FromGate marks the gate's own writes, which rules with skipBackgroundRequests pass over.
	FromGate bool
	// Values, if set, supplies variables for a rule, as values files do.
	Values func(*Rule) Values
}

// Source is where a request comes from.
type Source int

const (
	// Admission runs the policies with admission: true.
	Admission Source = iota
	// Scan runs the policies with background: true on an existing object. Its
	// images are verified as they stand, and nothing is pinned.
	Scan
	// Offline runs every policy.
	Offline
)

// Values are variables given from outside, by dotted name such as
// request.namespace. A context entry whose name they supply is not loaded.
type Values struct {
	// OfRule go on top of Named. What Named says of request.object counts only through [Values.Over].
	Named, OfRule map[string]any
	// PerElement gives a variable one value for each foreach element, in order.
	PerElement map[string][]any
}

const objectPrefix = "request.object."

// Over returns object with the fields that Named gives for request.object, so that match and patterns see them too.
func (v Values) Over(object Object) Object {
	for _, name := range slices.Sorted(maps.Keys(v.Named)) {
		if field, inObject := strings.CutPrefix(name, objectPrefix); inObject {
			object = tree.Map(tree.With(object, splitName(field), v.Named[name]))
		}
	}
	return object
}

// NewRequest returns the request that creates object.
func NewRequest(object Object) *Request {
	return &Request{
		Operation: admissionv1.Create,
		Kind:      schema.FromAPIVersionAndKind(tree.String(object, "apiVersion"), tree.String(object, "kind")),
		Namespace: tree.String(object, "metadata", "namespace"),
		Name:      tree.String(object, "metadata", "name"),
		Object:    object,
	}
}
