package verify_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func Example() {
	server := verifytest.NewRegistry(verifytest.RegistryOptions{})
	defer server.Close()
	signer := verifytest.NewKeySigner()
	server.Sign(server.PushImage("app:signed"), signer, verifytest.Bundle, nil)
	server.PushImage("app:other")

	verifier, _ := verify.New(verify.Options{Registry: registry.Options{AllowHTTP: true}})
	authority, _ := verify.NewAuthority(verify.AuthoritySpec{Key: signer.PublicKey(), IgnoreTlog: true})
	for _, tag := range []string{"signed", "other"} {
		image, _ := registry.ParseImage(server.Host + "/app:" + tag)
		image, err := verifier.Resolve(context.Background(), image, registry.Credentials{}, false)
		if err != nil {
			panic(err)
		}
		result, err := verifier.Verify(context.Background(), verify.Query{Image: image, Authority: authority})
		if err != nil {
			panic(err) // could not find out, which is neither a pass nor a refusal
		}
		fmt.Printf("%s: %v %q\n", tag, result.Verified(), result.Reason)
	}
	// Output:
	// signed: true ""
	// other: false "unsigned"
}

func signedWorld(t testing.TB, opts verifytest.RegistryOptions) (*world, *verifytest.Signer, verify.Query) {
	w, signer := newWorld(t, opts), verifytest.NewKeySigner()
	image := w.PushImage("app:v1")
	w.Sign(image, signer, verifytest.Legacy, nil)
	return w, signer, query(image, signer.Spec())
}

func TestG15_TagsAreResolvedAfreshUnlessGivenATTL(t *testing.T) {
	w := newWorld(t, verifytest.RegistryOptions{})
	resolvesTo := func(want registry.Image, fresh bool) {
		t.Helper()
		if got := must(w.verifier.Resolve(t.Context(), want.WithDigest(""), registry.Credentials{}, fresh)); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	resolvesTo(w.PushImage("app:v1"), false)
	first := w.PushImage("app:v1")
	resolvesTo(first, false)

	w.restart(func(o *verify.Options) { o.Registry.TagTTL = time.Minute })
	resolvesTo(first, false)
	second := w.PushImage("app:v1")
	resolvesTo(first, false)
	resolvesTo(second, true)
	w.advance(time.Minute)
	resolvesTo(second, false)
}

func TestG2_TheDigestDecidesAndBytesMatchIt(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	w.PushImage("app:v1")
	if got := must(w.verifier.Resolve(t.Context(), q.Image, registry.Credentials{}, true)); got != q.Image || w.Requests() != nil {
		t.Errorf("resolved to %v, or asked the registry", got)
	}
	// This is a valid signature's payload, but not the layer that the manifest names.
	w.answer("/blobs/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(strings.Replace(string(signer.Signature(q.Image, verifytest.Legacy, nil).Layer), "app", "ppa", 1)))
	})
	w.fails(q, "a layer that does not match its digest")
	w.restart()
	w.answer(".sig", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Docker-Content-Digest", q.Image.Digest)
		_, _ = w.Write([]byte("{}"))
	})
	w.fails(q, "a manifest that does not match its digest")
}

func TestG16_AResultIsReusedOnlyForTheSameTrust(t *testing.T) {
	w, signer, _ := signedWorld(t, verifytest.RegistryOptions{Username: "ci", Password: "secret", Bearer: true})
	image := w.PushImage("app:v2")
	w.Sign(image, signer, verifytest.Legacy, nil)
	base := query(image, signer.Spec())
	base.Credentials = must(registry.NewCredentials(registry.CredentialSpec{DockerConfigs: [][]byte{w.DockerConfig()}}))
	w.passes(base)
	w.Requests()
	if w.passes(base); w.verifier.Cached(base) == nil || w.Requests() != nil {
		t.Fatal("the same query was not served from the cache")
	}
	for name, change := range map[string]func(*verify.Query){
		"registry":    func(q *verify.Query) { q.Image.Registry = "127.0.0.1:1" },
		"repository":  func(q *verify.Query) { q.Image.Path = "other" },
		"digest":      func(q *verify.Query) { q.Image = w.PushImage("app:v2") },
		"store":       func(q *verify.Query) { q.Repository = w.Host + "/signatures" },
		"credentials": func(q *verify.Query) { q.Credentials = registry.Credentials{} },
		"type":        func(q *verify.Query) { q.PredicateType = provenance },
		"bundles":     func(q *verify.Query) { q.SigstoreBundle = true },
		"key":         func(q *verify.Query) { q.Authority = must(verify.NewAuthority(verifytest.NewKeySigner().Spec())) },
		"log": func(q *verify.Query) {
			q.Authority = must(verify.NewAuthority(verify.AuthoritySpec{Key: signer.PublicKey()}))
		},
	} {
		q := base
		change(&q)
		if result, err := w.verifier.Verify(t.Context(), q); err == nil && result.Verified() {
			t.Errorf("passed with another %s", name)
		}
	}
}

func TestG18_APassEndsAndIsRenewedAhead(t *testing.T) {
	w, _, q := signedWorld(t, verifytest.RegistryOptions{})
	w.passes(q)
	w.advance(50 * time.Minute)
	first := w.passes(q)
	eventually(t, "a renewal", func() bool { return w.passes(q) != first })

	w.answer("/v2/app", status(http.StatusServiceUnavailable))
	w.advance(59 * time.Minute)
	w.passes(q)
	w.advance(time.Minute)
	w.fails(q, "503")
}

func TestG18_ARefusalIsBriefAndAnOutageIsNotKept(t *testing.T) {
	w, signer, _ := signedWorld(t, verifytest.RegistryOptions{})
	q := query(w.PushImage("app:v2"), signer.Spec())
	for _, code := range []int{401, 403, 429, 500, 503} {
		w.answer("/manifests/", status(code))
		w.fails(q, fmt.Sprint("registry ", w.Host, " answered ", code))
	}
	w.Intercept(nil)
	w.gives(q, verify.Unsigned, "")
	w.Sign(q.Image, signer, verifytest.Legacy, nil)
	w.gives(q, verify.Unsigned, "")
	w.advance(2 * time.Second)
	w.passes(q)
}

func TestNoCacheAndRecheckSeeNewAttestations(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	q.PredicateType = scan
	uncached, recheck := q, q
	uncached.NoCache, recheck.Recheck = true, true
	sees := func(q verify.Query, want int) {
		t.Helper()
		if got := len(w.passes(q).Statements); got != want {
			t.Fatalf("%d statements, want %d", got, want)
		}
	}
	for n := 1; n <= 2; n++ {
		w.Attest(q.Image, signer, verifytest.Legacy, scan, n)
		sees(uncached, n)
		sees(q, 1)
	}
	w.advance(2 * time.Second)
	sees(q, 1)
	sees(recheck, 2)
	sees(q, 2)
}

func TestG19_AStormFetchesEvidenceOnce(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{Bearer: true, Delay: 30 * time.Millisecond})
	w.Attest(q.Image, signer, verifytest.Legacy, provenance, nil)
	var all sync.WaitGroup
	for n := range 100 {
		each, wantPass := q, n%2 == 0
		if !wantPass {
			each = query(q.Image, verifytest.NewKeySigner().Spec())
		}
		if n%3 == 0 {
			each.PredicateType = provenance
		}
		all.Go(func() {
			if n < 5 {
				gone, cancel := context.WithCancel(t.Context())
				cancel()
				_, _ = w.verifier.Verify(gone, each)
			}
			if result, err := w.verifier.Verify(t.Context(), each); err != nil || result.Verified() != wantPass {
				t.Errorf("got %+v, %v", result, err)
			}
		})
	}
	all.Wait()
	// Ping, token, .sig, .att, referrers, the fallback tag and two layers.
	if requests := w.Requests(); len(requests) != 8 {
		t.Errorf("%d requests: %q", len(requests), requests)
	}
}

// TestG19_ANewImageTakesFourRoundTrips holds each wave of requests until all of it has
// arrived, so it ends only if nothing within a wave waits for anything else in it.
func TestG19_ANewImageTakesFourRoundTrips(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{Bearer: true})
	w.passes(q)
	var images []registry.Image
	for _, repository := range []string{"a", "b", "c"} {
		image := w.PushImage(repository + ":v1")
		w.Sign(image, signer, verifytest.Legacy, nil)
		w.Attest(image, signer, verifytest.Legacy, provenance, nil)
		images = append(images, image.WithDigest(""))
	}
	waveEnds := []int32{3, 6, 18, 24} // tokens, digests, listings, layers
	var arrived atomic.Int32
	w.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		wave, _ := slices.BinarySearch(waveEnds, arrived.Add(1))
		for wave < len(waveEnds) && arrived.Load() < waveEnds[wave] && req.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return false
	})
	var all sync.WaitGroup
	for _, image := range images {
		all.Go(func() {
			signature := query(must(w.verifier.Resolve(t.Context(), image, registry.Credentials{}, false)), signer.Spec())
			attestation := signature
			attestation.PredicateType = provenance
			w.verifier.Prefetch(t.Context(), attestation)
			for _, q := range []verify.Query{signature, attestation} {
				if result, err := w.verifier.Verify(t.Context(), q); err != nil || !result.Verified() {
					t.Errorf("got %+v, %v", result, err)
				}
			}
		})
	}
	if all.Wait(); arrived.Load() != 24 {
		t.Errorf("%d requests, want 24", arrived.Load())
	}
}

func TestG21_AStalledRegistryIsNamedAndDelaysNoOther(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	other := verifytest.NewRegistry(verifytest.RegistryOptions{})
	defer other.Close()
	bystander := other.PushImage("app:v1")
	other.Sign(bystander, signer, verifytest.Legacy, nil)
	w.answer("/v2/app", stall)
	var all sync.WaitGroup
	for n := range 100 {
		all.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			each := q
			each.Image.Path = fmt.Sprint("app", n)
			_, verifyErr := w.verifier.Verify(ctx, each)
			_, resolveErr := w.verifier.Resolve(ctx, each.Image.WithDigest(""), q.Credentials, false)
			for _, err := range []error{verifyErr, resolveErr} {
				if want := "registry " + w.Host + " did not answer in time"; fmt.Sprint(err) != want {
					t.Errorf("got %v", err)
				}
			}
		})
	}
	all.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if result, err := w.verifier.Verify(ctx, query(bystander, signer.Spec())); err != nil || !result.Verified() {
		t.Errorf("the bystander got %+v, %v", result, err)
	}
}

func TestARateLimitSlowsOnlyItsOwnCalls(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	limited, cancel := context.WithTimeout(registry.WithRateLimit(t.Context(), rate.NewLimiter(rate.Every(time.Hour), 3)), time.Minute)
	defer cancel()
	if result, err := w.verifier.Verify(limited, q); err != nil || !result.Verified() {
		t.Fatalf("got %+v, %v", result, err)
	}
	next := query(w.PushImage("app:v2"), signer.Spec())
	w.Requests()
	if _, err := w.verifier.Verify(limited, next); err == nil || w.Requests() != nil {
		t.Errorf("the first image's requests were not charged: %v", err)
	}
	w.gives(next, verify.Unsigned, "")
}

func TestAHitAllocatesNothing(t *testing.T) {
	w, _, q := signedWorld(t, verifytest.RegistryOptions{})
	w.passes(q)
	if allocs := testing.AllocsPerRun(100, func() { _ = w.verifier.Cached(q).Verified() }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkCached(b *testing.B) {
	w, _, q := signedWorld(b, verifytest.RegistryOptions{})
	w.restart(func(o *verify.Options) { o.Now = nil })
	w.passes(q)
	b.ReportAllocs()
	for b.Loop() {
		_ = w.verifier.Cached(q).Verified()
	}
}

// The benchmarks below include the registry's own work.

func BenchmarkResolve(b *testing.B) {
	w, _, q := signedWorld(b, verifytest.RegistryOptions{Bearer: true})
	b.ReportAllocs()
	for b.Loop() {
		must(w.verifier.Resolve(b.Context(), q.Image.WithDigest(""), q.Credentials, false))
	}
}

func BenchmarkVerify(b *testing.B) {
	component := map[string]any{"name": "github.com/example/module", "version": "v1.2.3", "purl": "pkg:golang/github.com/example/module@v1.2.3"}
	for _, c := range []struct {
		name      string
		signer    *verifytest.Signer
		predicate any
	}{
		{"key", verifytest.NewKeySigner(), component},
		{"keyless", sigstore.Keyless(alice, accounts, nil), component},
		{"10MB", verifytest.NewKeySigner(), slices.Repeat([]any{component}, 93_000)},
	} {
		for _, format := range []verifytest.Format{verifytest.Legacy, verifytest.Bundle} {
			b.Run(c.name+"/"+format.String(), func(b *testing.B) {
				w := newWorld(b, verifytest.RegistryOptions{Referrers: true}, func(o *verify.Options) { o.NoCache = true })
				image := w.PushImage("app:v1")
				w.Attest(image, c.signer, format, provenance, c.predicate)
				q := attestationQuery(image, c.signer.Spec(), provenance)
				b.ReportAllocs()
				for b.Loop() {
					w.passes(q)
				}
			})
		}
	}
}
