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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/internal/memory"
)

const (
	// maxReviewBytes holds an object and an old object of the API server's 3 MiB each, even if it
	// writes every byte as six, as it does "<". A review that is not read passes under Ignore.
	maxReviewBytes = 37 << 20
	// What a review weighs is known only once it is read. So those above largeReviewBytes
	// take turns, within maxLargeBytesUnclaimed, until they have claimed their memory.
	largeReviewBytes       = 128 << 10
	maxLargeBytesUnclaimed = 8 << 20
	// maxLargeReadTime is how long a sender may keep its turn without finishing.
	maxLargeReadTime = 2 * time.Second
)

var (
	largeReviews = semaphore.NewWeighted(maxLargeBytesUnclaimed)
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
func serveReview(ctx context.Context, w http.ResponseWriter, r *http.Request, managedFields bool, answer func(context.Context, *policy.Request) (response, error)) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer recycle(buffer)
	var claim memory.Claim
	defer claim.Release()

	var request *policy.Request
	ctx, code, err := readReview(ctx, w, r, buffer, &claim)
	if err == nil {
		code = http.StatusBadRequest
		request, err = decodeReview(buffer.Bytes(), managedFields)
	}
	if err != nil {
		http.Error(w, "cannot read the AdmissionReview: "+clip(err.Error(), maxWarningBytes), code)
		return
	}
	reply, err := answer(ctx, request)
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

// readReview fills the buffer, and claims the memory to decode it. An error comes with its HTTP status.
func readReview(ctx context.Context, w http.ResponseWriter, r *http.Request, buffer *bytes.Buffer, claim *memory.Claim) (_ context.Context, code int, err error) {
	size := r.ContentLength
	if size < 0 {
		size = maxReviewBytes
	}
	if size > maxReviewBytes {
		return ctx, http.StatusRequestEntityTooLarge, fmt.Errorf("it is larger than %d bytes", maxReviewBytes)
	}
	if size > largeReviewBytes {
		turn := min(size, maxLargeBytesUnclaimed)
		if largeReviews.Acquire(ctx, turn) != nil {
			return ctx, http.StatusServiceUnavailable, memory.ErrBusy
		}
		defer largeReviews.Release(turn)
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(maxLargeReadTime)) // only a recorder has none
		buffer.Grow(int(r.ContentLength) + bytes.MinRead)
	}
	if _, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxReviewBytes)); err != nil {
		return ctx, http.StatusBadRequest, err
	}
	if ctx, err = claim.Take(ctx, buffer.Bytes()); errors.Is(err, memory.ErrBusy) {
		return ctx, http.StatusServiceUnavailable, err
	}
	return ctx, http.StatusRequestEntityTooLarge, err
}

func recycle(buffer *bytes.Buffer) {
	if buffer.Reset(); buffer.Cap() <= largeReviewBytes {
		buffers.Put(buffer)
	}
}
