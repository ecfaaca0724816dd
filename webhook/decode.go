package webhook

import (
	"errors"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy"
)

// decodeReview parses a review in one pass, leaving the old object as text until a rule asks for it.
func decodeReview(body []byte, managedFields bool) (*policy.Request, error) {
	var review struct {
		Request struct {
			UID             string                      `json:"uid"`
			Kind            metav1.GroupVersionKind     `json:"kind"`
			Resource        metav1.GroupVersionResource `json:"resource"`
			RequestKind     metav1.GroupVersionKind     `json:"requestKind"`
			RequestResource metav1.GroupVersionResource `json:"requestResource"`
			SubResource     string                      `json:"subResource"`
			Namespace       string                      `json:"namespace"`
			Name            string                      `json:"name"`
			Operation       admissionv1.Operation       `json:"operation"`
			UserInfo        authenticationv1.UserInfo   `json:"userInfo"`
			DryRun          bool                        `json:"dryRun"`
			Options         jsontext.Value              `json:"options"`
			Object          objectDecoder               `json:"object"`
			OldObject       jsontext.Value              `json:"oldObject"`
		} `json:"request"`
	}
	in := &review.Request
	in.Object.managedFields = managedFields
	if err := json.Unmarshal(body, &review, lenientUTF8); err != nil {
		return nil, err
	}
	switch {
	case in.UID == "" || in.Kind.Kind == "":
		return nil, errors.New("it has no request.uid or no request.kind")
	case in.Operation == admissionv1.Delete || in.Operation == admissionv1.Connect:
	case in.Operation != admissionv1.Create && in.Operation != admissionv1.Update:
		return nil, fmt.Errorf("unknown request.operation %q", in.Operation)
	case in.Object.object == nil:
		return nil, errors.New("it has no request.object")
	}
	request := &policy.Request{
		UID: in.UID, Operation: in.Operation, User: in.UserInfo, DryRun: in.DryRun, Options: in.Options,
		Kind: schema.GroupVersionKind(in.Kind), Resource: schema.GroupVersionResource(in.Resource), SubResource: in.SubResource,
		Namespace: in.Namespace, Name: in.Name, Object: in.Object.object,
	}
	if sent := in.RequestResource; sent.Version != "" && sent != in.Resource {
		request.SentKind, request.SentResource = schema.GroupVersionKind(in.RequestKind), schema.GroupVersionResource(sent)
	}
	if text := in.OldObject; text.Kind() == '{' {
		request.OldObject = sync.OnceValues(func() (policy.Object, error) {
			old := objectDecoder{managedFields: managedFields}
			err := json.Unmarshal(text, &old, lenientUTF8)
			return old.object, err
		})
	}
	if request.Name == "" && request.Operation == admissionv1.Delete && request.OldObject != nil {
		// Deleting a collection asks about each object without naming it, which would get round a rule on request.name.
		old, err := request.OldObject()
		if err != nil {
			return nil, err
		}
		request.Name, _, _ = unstructured.NestedString(old, "metadata", "name")
	}
	return request, nil
}

// objectDecoder decodes an object, with or without metadata.managedFields.
type objectDecoder struct {
	managedFields bool
	object        policy.Object
}

func (d *objectDecoder) UnmarshalJSONFrom(decoder *jsontext.Decoder) (err error) {
	if decoder.PeekKind() == 'n' {
		return decoder.SkipValue()
	}
	d.object, err = d.members(decoder, false)
	return err
}

func (d *objectDecoder) members(decoder *jsontext.Decoder, inMetadata bool) (policy.Object, error) {
	token, err := decoder.ReadToken()
	if err == nil && token.Kind() != '{' {
		err = errors.New("not a JSON object")
	}
	object := policy.Object{}
	var value any
	for err == nil {
		if token, err = decoder.ReadToken(); err != nil || token.Kind() == '}' {
			break
		}
		switch name := token.String(); {
		case inMetadata && name == "managedFields" && !d.managedFields:
			err = decoder.SkipValue()
		case !inMetadata && name == "metadata" && decoder.PeekKind() == '{':
			object[name], err = d.members(decoder, true)
		default:
			value = nil
			err = json.UnmarshalDecode(decoder, &value)
			object[name] = value
		}
	}
	return object, err
}
