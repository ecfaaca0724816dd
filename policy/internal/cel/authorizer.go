package cel

import (
	"cmp"
	"context"

	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	plugin "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/library"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// authorizer returns the value of authorizer or authorizer.requestResource.
func (e *evaluation) authorizer(name string) ref.Val {
	request := e.read(plugin.RequestVarName)
	field := func(path ...string) string { return tree.String(request, path...) }
	caller := &user.DefaultInfo{
		Name: field("userInfo", "username"), UID: field("userInfo", "uid"),
		Groups: texts(tree.Get(request, "userInfo", "groups")), Extra: map[string][]string{},
	}
	for key, values := range tree.Map(request, "userInfo", "extra") {
		caller.Extra[key] = texts(values)
	}
	if name == plugin.AuthorizerVarName {
		return library.NewAuthorizerVal(caller, e)
	}
	resource := schema.GroupVersionResource{Group: field("resource", "group"), Resource: field("resource", "resource")}
	return library.NewResourceAuthorizerVal(caller, e, admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{},
		field("namespace"), field("name"), resource, field("subResource"), "", nil, false, nil))
}

func texts(list any) (out []string) {
	for _, item := range tree.List(list) {
		out = append(out, tree.Text(item))
	}
	return out
}

// Authorize asks the cluster.
func (e *evaluation) Authorize(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	e.meter.spend(reviewUnits)
	type object = map[string]any
	spec := object{"user": a.GetUser().GetName(), "uid": a.GetUser().GetUID(), "groups": a.GetUser().GetGroups(), "extra": a.GetUser().GetExtra()}
	if a.IsResourceRequest() {
		attributes := object{
			"namespace": a.GetNamespace(), "verb": a.GetVerb(), "group": a.GetAPIGroup(), "version": a.GetAPIVersion(),
			"resource": a.GetResource(), "subresource": a.GetSubresource(), "name": a.GetName(),
		}
		// As in Kubernetes, a selector that does not parse is left out, which asks for more.
		if required, _ := a.GetLabelSelector(); len(required) > 0 {
			attributes["labelSelector"] = object{"rawSelector": labels.NewSelector().Add(required...).String()}
		}
		if required, _ := a.GetFieldSelector(); len(required) > 0 {
			attributes["fieldSelector"] = object{"rawSelector": fieldSelector(required)}
		}
		spec["resourceAttributes"] = attributes
	} else {
		spec["nonResourceAttributes"] = object{"path": a.GetPath(), "verb": a.GetVerb()}
	}
	reply, err := e.input.Review(object{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec})
	e.failed = cmp.Or(e.failed, err)
	decision := authorizer.DecisionNoOpinion
	if tree.Get(reply, "status", "allowed") == true {
		decision = authorizer.DecisionAllow
	}
	return decision, tree.String(reply, "status", "reason"), err
}

func fieldSelector(required fields.Requirements) (selector string) {
	for _, r := range required {
		selector += "," + r.Field + string(r.Operator) + fields.EscapeValue(r.Value)
	}
	return selector[1:]
}
