package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy"
)

const (
	// maxReviewBytes holds an object and an old object of the API server's 3 MiB each.
	maxReviewBytes = 7 << 20
	// A decoded review takes about ten times its size, so those above largeReviewBytes
	// take turns within maxLargeBytesInFlight. Ordinary ones never wait for them.
	largeReviewBytes      = 128 << 10
	maxLargeBytesInFlight = 8 << 20
	// maxLargeReadTime is how long a sender may keep its turn without finishing.
	maxLargeReadTime = 2 * time.Second
)

var (
	largeReviews = semaphore.NewWeighted(maxLargeBytesInFlight)
	buffers      = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	lenientUTF8  = jsontext.AllowInvalidUTF8(true)
)

// response is an AdmissionResponse.
type response struct {
	UID       string   `json:"uid"`
	Allowed   bool     `json:"allowed"`
	Status    status   `json:"status,omitzero"`
	Patch     []byte   `json:"patch,omitzero"`
	PatchType string   `json:"patchType,omitzero"`
	Warnings  []string `json:"warnings,omitzero"`
}

type status struct {
	Status  string `json:"status"`
	Message string `json:"message"`
	Code    int    `json:"code"`
}

func denied(message string) response {
	return response{Status: status{Status: metav1.StatusFailure, Message: message, Code: http.StatusBadRequest}}
}

// serveReview reads one AdmissionReview and writes what answer makes of its request.
func serveReview(ctx context.Context, w http.ResponseWriter, r *http.Request, managedFields bool, answer func(*policy.Request) (response, error)) {
	size := r.ContentLength
	if size > maxReviewBytes {
		http.Error(w, fmt.Sprintf("the AdmissionReview is larger than %d bytes", maxReviewBytes), http.StatusRequestEntityTooLarge)
		return
	}
	var buffer *bytes.Buffer
	if size > largeReviewBytes {
		if err := largeReviews.Acquire(ctx, size); err != nil {
			http.Error(w, "too many large requests at once", http.StatusServiceUnavailable)
			return
		}
		defer largeReviews.Release(size)
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(maxLargeReadTime)) // only a recorder has none
		buffer = bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	} else {
		buffer = buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
	}

	var request *policy.Request
	_, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxReviewBytes))
	if err == nil {
		request, err = decodeReview(buffer.Bytes(), managedFields)
	}
	if err != nil {
		http.Error(w, "cannot read the AdmissionReview: "+clip(err.Error(), maxWarningBytes), http.StatusBadRequest)
		return
	}
	reply, err := answer(request)
	if err == nil {
		reply.UID = request.UID
		buffer.Reset()
		buffer.WriteString(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":`)
		err = json.MarshalWrite(buffer, &reply, lenientUTF8)
		buffer.WriteByte('}')
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(buffer.Bytes())
}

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
