package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
)

var (
	// ErrNotFound is the cause of an error about something that the registry says it does not have.
	ErrNotFound = errors.New("not found")
	// ErrTooLarge is the cause of an error about a reply that is larger than its caller allowed.
	ErrTooLarge = errors.New("too large")

	errPlainHTTP  = errors.New("plain HTTP is not allowed (see --allow-http-registry)")
	errRedirects  = fmt.Errorf("more than %d redirects", maxRedirects)
	errTokenMoved = errors.New("its token service redirects to another host")
)

// statusError is an unwanted reply. It tells nothing of the reply but its status.
type statusError struct {
	host   string
	status int
	hint   string
	// own is set if the reply has the specification's list of errors, as one from a proxy has not.
	own bool
}

func (e *statusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("registry %s answered %d %s", e.host, e.status, http.StatusText(e.status))) + e.hint
}

func (e *statusError) Is(target error) bool {
	return target == ErrNotFound && e.status == http.StatusNotFound
}

// statusOf returns the HTTP status behind an error, or 0.
func statusOf(err error) int {
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.status
	}
	return 0
}

// refusesPath knows the answers of registries, and of proxies before them, to a path or
// a method that they do not serve. A registry's own 403 is about the credentials instead.
func refusesPath(err error) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && (e.status == http.StatusForbidden && !e.own ||
		slices.Contains([]int{http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusNotImplemented}, e.status))
}

// Reworded returns an error that reads as text alone. Its cause, which may hold ports,
// URLs or a reply, is left to [errors.Is] and [errors.Unwrap].
func Reworded(text string, cause error) error { return &reworded{text, cause} }

type reworded struct {
	text  string
	cause error
}

func (e *reworded) Error() string { return e.text }
func (e *reworded) Unwrap() error { return e.cause }

func tooLarge(host string, limit int64) error {
	return Reworded(fmt.Sprintf("registry %s sent a reply of more than %d bytes", host, limit), ErrTooLarge)
}

// Unreachable words a failure to reach party ("registry example.com") so that it
// reads the same each time and holds nothing that was sent or received.
func Unreachable(party string, err error) error {
	why := "could not be reached"
	_, isCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, isDNS := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, context.Canceled):
		why = "was not waited for"
	case isTimeout(err):
		why = "did not answer in time"
	case isCertificate:
		why = "has a TLS certificate that is not trusted (see --registry-cacert)"
	case isDNS:
		why = "has no address in DNS"
	case errors.Is(err, syscall.ECONNREFUSED):
		why = "refused the connection"
	case isNotTLS(err):
		why = "does not speak TLS (see --allow-http-registry)"
	}
	for _, own := range []error{ErrFenced, errPlainHTTP, errRedirects, errTokenMoved} {
		if errors.Is(err, own) {
			why = "was not read: " + own.Error()
		}
	}
	return Reworded(party+" "+why, err)
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

func isNotTLS(err error) bool {
	_, isRecord := errors.AsType[tls.RecordHeaderError](err)
	return isRecord || errors.Is(err, http.ErrSchemeMismatch)
}

// Named gives the bare error of a caller that stopped waiting the name of the image's registry.
func (c *Client) Named(ctx context.Context, image Image, err error) error {
	if err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped one has its name
		return Unreachable("registry "+c.Host(image), err)
	}
	return err
}

// malformed is the error for a reply that breaks the protocol or a limit.
func malformed(host, format string, args ...any) error {
	return fmt.Errorf("registry %s sent %s", host, fmt.Sprintf(format, args...))
}
