// Package webhooktest plays the API server's part in admission, for tests and the demo.
//
// Start with [NewRequest] and [Admit]. Like net/http/httptest, it panics on what it cannot set up.
package webhooktest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/yaml"
)

// NewRequest returns the request that creates an object, which is given as YAML.
func NewRequest(manifest string) *admissionv1.AdmissionRequest {
	request := &admissionv1.AdmissionRequest{UID: uuid.NewUUID(), Operation: admissionv1.Create}
	request.Object.Raw = must(yaml.YAMLToJSON([]byte(manifest)))
	var object metav1.PartialObjectMetadata
	must(0, json.Unmarshal(request.Object.Raw, &object))
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	request.Kind, request.Resource = metav1.GroupVersionKind(object.GroupVersionKind()), metav1.GroupVersionResource(resource)
	request.Namespace, request.Name = object.Namespace, object.Name
	return request
}

// Encode returns a request's AdmissionReview.
func Encode(request *admissionv1.AdmissionRequest) []byte {
	return must(json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: request,
	}))
}

// Call sends a request to one path, which may have a query.
func Call(handler http.Handler, path string, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, bytes.NewReader(Encode(request))))
	var review admissionv1.AdmissionReview
	if json.Unmarshal(recorder.Body.Bytes(), &review) != nil || review.Kind != "AdmissionReview" || review.Response.UID != request.UID {
		panic(fmt.Sprintf("%s answered %d: %s", path, recorder.Code, recorder.Body))
	}
	return review.Response
}

// Outcome is what both phases made of a request.
type Outcome struct {
	// Denial is empty if the request was allowed.
	Denial   string
	Warnings []string
	// Patch is the mutating phase's, and Object the JSON that the validating phase saw.
	Patch, Object []byte
}

// Admit calls the mutating phase, applies its patch, and calls the validating phase.
func Admit(handler http.Handler, request *admissionv1.AdmissionRequest) Outcome {
	response := Call(handler, "/mutate", request)
	outcome := Outcome{Warnings: response.Warnings, Patch: response.Patch, Object: request.Object.Raw}
	if response.Allowed {
		if outcome.Patch != nil {
			outcome.Object = must(must(jsonpatch.DecodePatch(outcome.Patch)).Apply(outcome.Object))
		}
		patched := *request
		patched.Object.Raw = outcome.Object
		response = Call(handler, "/validate", &patched)
		outcome.Warnings = append(outcome.Warnings, response.Warnings...)
	}
	if !response.Allowed {
		outcome.Denial = response.Result.Message
	}
	return outcome
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
