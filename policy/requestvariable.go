package policy

import (
	"cmp"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// requestVariable is the variable request. Each field is built only when read.
type requestVariable struct{ ev *evaluation }

// plainRequestFields are those of an AdmissionRequest besides its objects.
var plainRequestFields = []string{
	"uid", "kind", "requestKind", "resource", "requestResource", "subResource", "requestSubResource",
	"name", "namespace", "operation", "userInfo", "dryRun", "options",
}

// Field serves expr.Lazy. As in an AdmissionReview, an empty name or subresource is absent.
func (r requestVariable) Field(name string) (any, bool, error) {
	request := r.ev.request
	switch name {
	case "object":
		return objectOrNull(r.ev.object), true, nil
	case "oldObject":
		old, err := r.ev.oldObject()
		return objectOrNull(old), true, err
	case "operation":
		return string(request.Operation), true, nil
	case "namespace":
		return request.Namespace, true, nil
	case "name":
		return request.Name, request.Name != "", nil
	case "uid":
		return request.UID, true, nil
	case "dryRun":
		return request.DryRun, true, nil
	case "subResource", "requestSubResource":
		return request.SubResource, request.SubResource != "", nil
	case "kind", "requestKind":
		kind := request.Kind
		if name == "requestKind" {
			kind = cmp.Or(request.SentKind, kind)
		}
		return Object{"group": kind.Group, "version": kind.Version, "kind": kind.Kind}, true, nil
	case "resource", "requestResource":
		resource := request.Resource
		if name == "requestResource" {
			resource = cmp.Or(request.SentResource, resource)
		}
		return Object{"group": resource.Group, "version": resource.Version, "resource": resource.Resource}, true, nil
	case "userInfo":
		user, err := tree.From(request.User)
		return user, true, err
	case "options":
		options, err := Decode(request.Options)
		return objectOrNull(options), true, err
	case "roles", "clusterRoles":
		roles, clusterRoles, err := r.ev.Roles()
		if name == "clusterRoles" {
			roles = clusterRoles
		}
		list := make([]any, len(roles))
		for i, role := range roles {
			list[i] = role
		}
		return list, true, err
	}
	return nil, false, nil
}

// Whole serves expr.Lazy.
func (r requestVariable) Whole() (any, error) {
	return r.collect(append([]string{"object", "oldObject", "roles", "clusterRoles"}, plainRequestFields...))
}

func (r requestVariable) collect(names []string) (Object, error) {
	fields := make(Object, len(names))
	for _, name := range names {
		value, found, err := r.Field(name)
		if err != nil {
			return nil, err
		}
		if found {
			fields[name] = value
		}
	}
	return fields, nil
}

func objectOrNull(object Object) any {
	if object == nil {
		return nil
	}
	return object
}
