package registry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	maxRedirects = 5
	// maxRequests is per registry, so that a stalled one holds up nobody else. It lets
	// a Pod with 50 new images have its 200 listings answered in two waves.
	maxRequests = 128
	maxAttempts = 4
	firstRetry  = 100 * time.Millisecond
	// maxRetryWait is the longest Retry-After that leaves time to answer a webhook call.
	maxRetryWait = 8 * time.Second
	// replyTimeout frees a stalled request, which later callers would otherwise join.
	replyTimeout = 10 * time.Second
)

// endpoint is how to talk to one registry.
type endpoint struct {
	host      string // as users know it
	base      string // scheme and real host
	challenge challenge
	client    *http.Client
	slots     *semaphore.Weighted
	// plain lets requests go over HTTP, and plainLogin lets credentials too.
	plain, plainLogin bool
	onRequest         func(host string, status int, took time.Duration)
}

// reply is a whole response. Unless it is a 200, it has only the start of its body.
type reply struct {
	status int
	header http.Header
	body   []byte
	url    *url.URL // after redirects
}

func (r *reply) digest() string { return r.header.Get("Docker-Content-Digest") }

func (r *reply) mediaType() string {
	mediaType, _, _ := strings.Cut(r.header.Get("Content-Type"), ";")
	return strings.TrimSpace(mediaType)
}

// call is one HTTP request.
type call struct {
	method, url   string
	authorization string
	form          url.Values // a body that holds a credential
	limit         int64
}

// send makes a call, and makes it again while the fault looks like a passing one.
func (e *endpoint) send(ctx context.Context, c call) (*reply, error) {
	for attempt := 1; ; attempt++ {
		r, err := e.sendOnce(ctx, c)
		wait, again := retryAfter(r, err, attempt)
		if !again {
			return r, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return r, err
		}
	}
}

func retryAfter(r *reply, err error, attempt int) (time.Duration, bool) {
	wait := firstRetry<<(attempt-1) + rand.N(firstRetry)
	if err != nil {
		dropped := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
		return wait, dropped && attempt < maxAttempts
	}
	if !passingFault(r.status) || attempt == maxAttempts {
		return 0, false
	}
	asked := r.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(asked, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		wait = max(wait, time.Duration(seconds)*time.Second)
	} else if at, err := http.ParseTime(asked); err == nil {
		wait = max(wait, time.Until(at))
	}
	return wait, wait <= maxRetryWait
}

func passingFault(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

func (e *endpoint) sendOnce(ctx context.Context, c call) (*reply, error) {
	var body io.Reader
	if c.form != nil {
		body = strings.NewReader(c.form.Encode())
	}
	req, err := http.NewRequestWithContext(ctx, c.method, c.url, body)
	if err != nil {
		return nil, malformed(e.host, "an address that is not valid")
	}
	req.Header = http.Header{"User-Agent": {"attestgate"}, "Accept": {acceptedTypes}}
	if c.authorization != "" {
		req.Header["Authorization"] = []string{c.authorization}
	}
	if c.form != nil {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if err := e.checkScheme(req); err != nil {
		return nil, e.unreachable(err)
	}
	// A request whose reply may be large counts as several.
	slots := 1 + min(c.limit, maxImageBytes)>>20
	if err := e.slots.Acquire(ctx, slots); err != nil {
		return nil, e.unreachable(err)
	}
	defer e.slots.Release(slots)

	charge(ctx)
	r := &reply{}
	if e.onRequest != nil {
		defer func(start time.Time) { e.onRequest(e.host, r.status, time.Since(start)) }(time.Now())
	}
	resp, err := e.client.Do(req)
	if err != nil {
		return nil, e.unreachable(err)
	}
	defer resp.Body.Close()
	r.status, r.header, r.url = resp.StatusCode, resp.Header, resp.Request.URL
	if c.method == http.MethodHead {
		return r, nil
	}
	if r.status != http.StatusOK || c.limit == 0 {
		// Reading a short body to its end keeps the connection open.
		r.body, _ = io.ReadAll(io.LimitReader(resp.Body, 4096))
		return r, nil
	}
	r.body, err = e.readBody(resp, c.limit)
	return r, err
}

func (e *endpoint) readBody(resp *http.Response, limit int64) ([]byte, error) {
	if resp.ContentLength > limit {
		return nil, tooLarge(e.host, limit)
	}
	// A large body is never copied to grow, since its caller has made room for it only once.
	expected := max(resp.ContentLength, 0)
	if resp.ContentLength < 0 && limit > maxImageBytes {
		expected = limit
	}
	buffer := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	// One byte more than wanted shows whether there is more.
	if size, err := buffer.ReadFrom(io.LimitReader(resp.Body, limit+1)); size > limit {
		return nil, tooLarge(e.host, limit)
	} else if err != nil {
		return nil, e.unreachable(err)
	}
	return buffer.Bytes(), nil
}

func (e *endpoint) unreachable(err error) error { return Unreachable("registry "+e.host, err) }

func (e *endpoint) checkScheme(req *http.Request) error {
	hasCredential := req.Header.Get("Authorization") != "" || req.Method == http.MethodPost
	if req.URL.Scheme != "https" && (!e.plain || hasCredential && !e.plainLogin && !e.isPlain()) {
		return errPlainHTTP
	}
	return nil
}

// isPlain reports whether the registry itself is read over HTTP. Unless plainLogin
// is set, all that such a registry is ever sent is an anonymous token of its own.
func (e *endpoint) isPlain() bool { return strings.HasPrefix(e.base, "http:") }

// checkRedirect keeps a credential to the very host and port that it was meant for;
// net/http would pass it on to other ports and to subdomains.
func (e *endpoint) checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errRedirects
	}
	req.Header.Del("Referer")
	if origin(req.URL) != origin(via[0].URL) {
		if req.Method == http.MethodPost {
			return errTokenMoved
		}
		req.Header.Del("Authorization")
	}
	return e.checkScheme(req)
}

func origin(u *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

// owns reports whether u is at the registry itself.
func (e *endpoint) owns(u *url.URL) bool {
	base, err := url.Parse(e.base)
	return err == nil && origin(base) == origin(u)
}
