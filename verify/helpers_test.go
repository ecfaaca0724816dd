package verify_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	provenance = "https://slsa.dev/provenance/v1"
	scan       = "https://cosign.sigstore.dev/attestation/vuln/v1"
	alice      = "alice@example.com"
	accounts   = "https://accounts.example.com"
)

var sigstore = verifytest.NewSigstore()

// world is a registry, and a verifier whose clock stands still until it is moved.
type world struct {
	*verifytest.Registry
	t        testing.TB
	verifier *verify.Verifier
	start    time.Time
	elapsed  atomic.Int64
}

func newWorld(t testing.TB, opts verifytest.RegistryOptions, changes ...func(*verify.Options)) *world {
	w := &world{Registry: verifytest.NewRegistry(opts), t: t, start: time.Now().Add(time.Minute)}
	t.Cleanup(w.Close)
	w.restart(changes...)
	return w
}

// restart replaces the verifier with one whose caches are empty.
func (w *world) restart(changes ...func(*verify.Options)) {
	opts := verify.Options{Registry: w.Options(), TrustedRoot: sigstore.TrustedRoot()}
	opts.Now = func() time.Time { return w.start.Add(time.Duration(w.elapsed.Load())) }
	for _, change := range changes {
		change(&opts)
	}
	w.verifier = must(verify.New(opts))
}

func (w *world) advance(d time.Duration) { w.elapsed.Add(int64(d)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func query(image registry.Image, spec verify.AuthoritySpec) verify.Query {
	return verify.Query{Image: image, Authority: must(verify.NewAuthority(spec))}
}

func attestationQuery(image registry.Image, spec verify.AuthoritySpec, predicateType string) verify.Query {
	q := query(image, spec)
	q.PredicateType = predicateType
	return q
}

func (w *world) passes(q verify.Query) *verify.Result {
	w.t.Helper()
	return w.gives(q, "", "")
}

func (w *world) gives(q verify.Query, reason verify.Reason, detail string) *verify.Result {
	w.t.Helper()
	result, err := w.verifier.Verify(w.t.Context(), q)
	if err != nil {
		w.t.Fatalf("want %q, got the error %v", reason, err)
	}
	if result.Reason != reason || !strings.Contains(result.Detail, detail) {
		w.t.Fatalf("want %q with %q, got %q: %s", reason, detail, result.Reason, result.Detail)
	}
	return result
}

func (w *world) fails(q verify.Query, text string) {
	w.t.Helper()
	if result, err := w.verifier.Verify(w.t.Context(), q); err == nil || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("want an error with %q, got %+v, %v", text, result, err)
	}
}

// answer makes the registry reply in its own way to the paths that contain part.
func (w *world) answer(part string, reply http.HandlerFunc) {
	w.Intercept(func(rw http.ResponseWriter, req *http.Request) bool {
		matches := strings.Contains(req.URL.Path, part)
		if matches {
			reply(rw, req)
		}
		return matches
	})
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		http.Error(w, "upstream says: secret", code)
	}
}

func stall(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

// inEachFormat runs a test for tags, for bundles by the referrers API and for bundles by the fallback tag.
func inEachFormat(t *testing.T, test func(t *testing.T, w *world, format verifytest.Format)) {
	for name, storage := range map[string]struct {
		format    verifytest.Format
		referrers bool
	}{"tags": {verifytest.Legacy, false}, "referrers": {verifytest.Bundle, true}, "fallback": {verifytest.Bundle, false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, verifytest.RegistryOptions{Referrers: storage.referrers}), storage.format)
		})
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
