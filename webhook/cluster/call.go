package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/webhook/internal/memory"
)

const (
	maxAPIReplyBytes     = 64 << 20
	maxServiceReplyBytes = 4 << 20
	maxServiceRedirects  = 5
	maxServiceClients    = 64
)

var errNoAnswer = errors.New("no answer in time")

// statusError is a reply other than 2xx. Its body is left out, since errors reach the requester.
func statusError(code int) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(code), Message: fmt.Sprint(code, " ", http.StatusText(code))}}
}

// Call implements [policy.Cluster].
func (c *Cluster) Call(ctx context.Context, call policy.Call) (any, error) {
	if call.URL != "" {
		return c.services.Call(ctx, call)
	}
	return decodeReply(c.callAPI(ctx, cmp.Or(call.Method, http.MethodGet), call.Path, call.Body))
}

func decodeReply(body []byte, err error) (any, error) {
	var reply any
	if err == nil && json.Unmarshal(body, &reply) != nil {
		return nil, errors.New("the reply is not JSON")
	}
	return reply, err
}

func (c *Cluster) callAPI(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	// Anything else would run on into the host's name.
	if !strings.HasPrefix(path, "/") {
		return nil, fmt.Errorf("the API path %q does not start with a slash", path)
	}
	reply, err := send(ctx, c.api, method, strings.TrimSuffix(c.server.String(), "/")+path, body, nil, maxAPIReplyBytes)
	if err != nil {
		err = fmt.Errorf("%s %s: %w", method, path, err)
	}
	return reply, err
}

// Services calls services other than the API server. It has no credentials of its own.
type Services struct {
	fence   *registry.Fence
	clients *cache.Cache[string, *http.Client] // by CA bundle
}

// NewServices returns a caller that stays inside fence, if there is one.
func NewServices(fence *registry.Fence) *Services {
	return &Services{fence: fence, clients: cache.New[string, *http.Client](cache.Options{MaxEntries: maxServiceClients})}
}

// Call makes a request to call.URL and returns the reply as a tree.
func (s *Services) Call(ctx context.Context, call policy.Call) (any, error) {
	method := cmp.Or(call.Method, http.MethodGet)
	target, err := url.Parse(call.URL)
	if err != nil {
		return nil, errors.New("the service's URL is not valid")
	}
	client, err := s.clients.Get(ctx, call.CABundle, func(context.Context) (cache.Entry[*http.Client], error) {
		transport := s.fence.Transport()
		if call.CABundle != "" {
			transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
			if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(call.CABundle)) {
				return cache.Entry[*http.Client]{}, errors.New("caBundle holds no certificate")
			}
		}
		return cache.Entry[*http.Client]{Value: &http.Client{Transport: transport, CheckRedirect: sameService}, TTL: time.Hour}, nil
	})
	var reply []byte
	if err == nil {
		reply, err = send(ctx, client, method, call.URL, call.Body, call.Headers, maxServiceReplyBytes)
	}
	if err != nil {
		// The user name and the query may hold credentials.
		err = fmt.Errorf("%s %s://%s%s: %w", method, target.Scheme, target.Host, target.EscapedPath(), err)
	}
	return decodeReply(reply, err)
}

// sameService keeps a call's headers and body from following a redirect to someone else.
func sameService(next *http.Request, via []*http.Request) error {
	if first := via[0].URL; len(via) > maxServiceRedirects || next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		return http.ErrUseLastResponse
	}
	return nil
}

// send makes one request. Its errors read the same on every attempt.
func send(ctx context.Context, client *http.Client, method, target string, body []byte, headers map[string]string, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, cause(ctx, err)
	}
	request.Header.Set("Accept", "application/json")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, cause(ctx, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(memory.Counted(ctx, response.Body), limit+1))
	switch {
	case response.StatusCode/100 != 2:
		return nil, statusError(response.StatusCode)
	case err != nil:
		return nil, cause(ctx, err)
	case int64(len(reply)) > limit:
		return nil, fmt.Errorf("the reply is larger than %d MiB", limit>>20)
	}
	return reply, nil
}

// cause strips the URL and the addresses from a network error.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errNoAnswer
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Err
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
