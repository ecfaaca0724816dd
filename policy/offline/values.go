package offline

import (
	"context"
	"fmt"
	"maps"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Header is what each of the command line's own files may start with.
type Header struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
}

// Values is a values file: what a cluster and a request would otherwise tell.
type Values struct {
	Header   `json:",inline"`
	Global   map[string]any `json:"globalValues"`
	Policies []struct {
		Name      string `json:"name"`
		Resources []struct {
			Name   string         `json:"name"`
			Values map[string]any `json:"values"`
		} `json:"resources"`
		Rules []struct {
			Name       string           `json:"name"`
			Values     map[string]any   `json:"values"`
			PerElement map[string][]any `json:"foreachValues"`
		} `json:"rules"`
	} `json:"policies"`
	NamespaceLabels []struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
	} `json:"namespaceSelector"`
	Namespaces   []policy.Object `json:"namespaces"`
	Subresources []struct {
		Subresource metav1.APIResource `json:"subresource"`
		Parent      metav1.APIResource `json:"parentResource"`
	} `json:"subresources"`
	// Overrides come from the command line and win over the file.
	Overrides map[string]any `json:"-"`
}

// UserInfo is a user info file: who sends the requests.
type UserInfo struct {
	Header       `json:",inline"`
	User         authenticationv1.UserInfo `json:"userInfo"`
	Roles        []string                  `json:"roles"`
	ClusterRoles []string                  `json:"clusterRoles"`
}

// ReadInto decodes a file of one document, such as [Values] or [UserInfo]. It is an error if there is none.
func ReadInto(ctx context.Context, target any, paths ...string) error {
	documents, err := Read(ctx, paths...)
	switch {
	case err != nil || len(paths) == 0:
		return err
	case len(documents) == 0:
		return fmt.Errorf("%s: the file is empty; write {} if that is meant", Shown(paths...))
	case len(documents) > 1:
		return documents[1].Errorf(nil, "a second document, where only one is read")
	}
	return documents[0].Into(target)
}

// ReadContext returns the objects that Context and ClusterResource files list, with their CRDs.
// Any other object stands for itself.
func ReadContext(ctx context.Context, paths ...string) ([]*Document, error) {
	documents, err := ReadObjects(ctx, paths...)
	var objects []*Document
	for _, d := range documents {
		if kindOf(d.Object).Group != "cli.kyverno.io" {
			objects = append(objects, d)
			continue
		}
		var file struct {
			Header `json:",inline"`
			Spec   struct {
				Resources []policy.Object `json:"resources"`
				CRDs      []string        `json:"crds"`
			} `json:"spec"`
		}
		if err := d.Into(&file); err != nil {
			return nil, err
		}
		definitions, err := ReadObjects(ctx, d.Beside(file.Spec.CRDs...)...)
		if err != nil {
			return nil, err
		}
		objects = append(objects, definitions...)
		for _, object := range file.Spec.Resources {
			objects = append(objects, &Document{File: d.File, Object: object})
		}
	}
	for _, d := range objects {
		d.lookup = true
	}
	return objects, err
}

// namespace returns what the values say of a namespace. Its labels go on top of the object's.
func (v *Values) namespace(name string) (object policy.Object, labels map[string]string) {
	for _, namespace := range v.Namespaces {
		if Reference(namespace).Name == name {
			object = namespace
		}
	}
	for _, namespace := range v.NamespaceLabels {
		if namespace.Name == name {
			labels = namespace.Labels
		}
	}
	return object, labels
}

// variables returns the values for one resource under a policy, and under one of its rules if that is not nil.
func (v *Values) variables(p *policy.Policy, rule *policy.Rule, resource string) policy.Values {
	values := policy.Values{Named: map[string]any{}, OfRule: map[string]any{}}
	maps.Copy(values.Named, v.Global)
	for _, given := range v.Policies {
		if given.Name != p.Name && given.Name != p.Key() {
			continue
		}
		for _, r := range given.Resources {
			if r.Name == resource {
				maps.Copy(values.Named, r.Values)
			}
		}
		for _, r := range given.Rules {
			if rule != nil && (r.Name == rule.Name || r.Name == rule.Origin) {
				maps.Copy(values.OfRule, r.Values)
				values.PerElement = r.PerElement
			}
		}
	}
	for name, value := range v.Overrides {
		values.Named[name] = value
		delete(values.OfRule, name)
	}
	return values
}

func (v *Values) hasVariables() bool {
	return len(v.Global)+len(v.Policies)+len(v.Overrides) > 0
}

// operationIn returns what request.operation is set to, or CREATE.
func operationIn(values policy.Values) (admissionv1.Operation, error) {
	given := values.Named["request.operation"]
	if given == nil || given == "" {
		return admissionv1.Create, nil
	}
	switch operation := admissionv1.Operation(strings.ToUpper(tree.Text(given))); operation {
	case admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect:
		return operation, nil
	}
	return "", fmt.Errorf("request.operation is %s; use CREATE, UPDATE, DELETE or CONNECT", describeValue(given))
}

// route sends a request to a subresource if the values declare its kind to be one.
func (v *Values) route(request *policy.Request) {
	for _, s := range v.Subresources {
		if request.Kind == (schema.GroupVersionKind{Group: s.Subresource.Group, Version: s.Subresource.Version, Kind: s.Subresource.Kind}) {
			request.ParentKind = schema.GroupVersionKind{Group: s.Parent.Group, Version: s.Parent.Version, Kind: s.Parent.Kind}
			request.Resource = request.ParentKind.GroupVersion().WithResource(s.Parent.Name)
			_, request.SubResource, _ = strings.Cut(s.Subresource.Name, "/")
		}
	}
}
