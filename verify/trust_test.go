package verify_test

import (
	"context"
	"crypto"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/kms"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

type mirror struct {
	*verifytest.TUFRepository
	options  verify.TUF
	requests atomic.Int32
	down     atomic.Bool
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{TUFRepository: verifytest.NewTUFRepository(sigstore.TrustedRoot())}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if m.requests.Add(1); m.down.Load() {
			status(http.StatusBadGateway)(w, req)
			return
		}
		m.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	m.options = verify.TUF{Mirror: server.URL, Root: m.Root()}
	return m
}

func (m *mirror) use(o *verify.Options) { o.TrustedRoot, o.TUF = nil, m.options }

func TestG14_NoSigstoreServiceUnlessNeeded(t *testing.T) {
	m := newMirror(t)
	w := newWorld(t, verifytest.RegistryOptions{}, m.use)
	image, key, keyless := w.PushImage("app:v1"), verifytest.NewKeySigner(), sigstore.Keyless(alice, accounts, nil)
	w.Sign(image, key, verifytest.Bundle, nil)
	w.Sign(image, keyless, verifytest.Bundle, nil)
	w.passes(query(image, key.Spec()))
	w.restart(func(o *verify.Options) { o.TUF = m.options })
	w.passes(query(image, keyless.Spec()))
	if n := m.requests.Load(); n != 0 {
		t.Errorf("%d requests to TUF", n)
	}
}

func TestG14_AMirrorIsReadInPlaceOfTheRegistry(t *testing.T) {
	w := newWorld(t, verifytest.RegistryOptions{TLS: true})
	origin := verifytest.NewRegistry(verifytest.RegistryOptions{})
	defer origin.Close()
	w.restart(func(o *verify.Options) {
		o.Registry.Mirrors = texts{origin.Host: w.Host + "/all", origin.Host + "/team": w.Host + "/own"}
	})
	signer := verifytest.NewKeySigner()
	for name, mirrored := range map[string]string{"team/app:v1": "own/app:v1", "teams/app:v1": "all/teams/app:v1"} {
		copied := w.PushImage(mirrored)
		w.Sign(copied, signer, verifytest.Bundle, nil)
		image := must(w.verifier.Resolve(t.Context(), must(registry.ParseImage(origin.Host+"/"+name)), registry.Credentials{}, false))
		if want := origin.Host + "/" + name + "@" + copied.Digest; image.String() != want {
			t.Errorf("resolved to %v, want %s", image, want)
		}
		w.passes(query(image, signer.Spec()))
	}
	if requests := origin.Requests(); requests != nil {
		t.Errorf("the original registry was asked %q", requests)
	}
}

func TestG16_TheTrustRootIsKeptThroughAnOutageAndItsChangeEndsReuse(t *testing.T) {
	m := newMirror(t)
	w := newWorld(t, verifytest.RegistryOptions{}, m.use, func(o *verify.Options) { o.PassTTL = 100 * time.Hour })
	image, signer := w.PushImage("app:v1"), sigstore.Keyless(alice, accounts, nil)
	w.Sign(image, signer, verifytest.Bundle, nil)
	q := query(image, signer.Spec())

	m.down.Store(true)
	w.fails(q, "the TUF repository of the trust root did not give")
	w.gives(query(w.PushImage("app:v2"), signer.Spec()), verify.Unsigned, "")
	w.gives(query(image, sigstore.KeySigner().Spec()), verify.WrongSigner, "")
	m.down.Store(false)
	w.passes(q)

	m.down.Store(true)
	w.advance(2 * time.Hour)
	q.NoCache = true
	w.passes(q)

	m.Publish(verifytest.NewSigstore().TrustedRoot())
	m.down.Store(false)
	q.NoCache = false
	eventually(t, "a refusal under the new root", func() bool {
		w.advance(time.Minute)
		return !must(w.verifier.Verify(t.Context(), q)).Verified()
	})
}

func TestTUFIsVerifiedAndCached(t *testing.T) {
	m := newMirror(t)
	m.options.CacheDir = t.TempDir()
	w := newWorld(t, verifytest.RegistryOptions{}, m.use)
	image, signer := w.PushImage("app:v1"), sigstore.KeySigner()
	w.Sign(image, signer, verifytest.Legacy, nil)
	w.passes(query(image, signer.Spec()))
	m.down.Store(true)
	w.restart(m.use)
	w.passes(query(image, signer.Spec()))

	m.down.Store(false)
	m.options.CacheDir, m.options.Root = "", verifytest.NewTUFRepository(nil).Root()
	w.restart(m.use)
	w.fails(query(image, signer.Spec()), "TUF repository")
}

// keyService stands in for the cloud modules, which this package does not link.
type keyService struct {
	kms.SignerVerifier
	key atomic.Pointer[verifytest.Signer]
}

func (s *keyService) PublicKey(...signature.PublicKeyOption) (crypto.PublicKey, error) {
	if signer := s.key.Load(); signer != nil {
		return cryptoutils.UnmarshalPEMToPublicKey([]byte(signer.PublicKey()))
	}
	return nil, errors.New("denied for token secret")
}

func TestG16_ARotatedKMSKeyEndsReuse(t *testing.T) {
	service := &keyService{}
	kms.AddProvider("hashivault://", func(context.Context, string, crypto.Hash, ...signature.RPCOption) (kms.SignerVerifier, error) {
		return service, nil
	})
	w, signer, byPEM := signedWorld(t, verifytest.RegistryOptions{})
	q := query(byPEM.Image, verify.AuthoritySpec{KMS: "hashivault://release", IgnoreTlog: true})
	if _, err := w.verifier.Verify(t.Context(), q); err == nil || err.Error() != "the key service for hashivault://release did not give the public key" {
		t.Fatal(err)
	}
	service.key.Store(signer)
	if a, b := w.passes(q).Signers[0], w.passes(byPEM).Signers[0]; a != b {
		t.Errorf("one key is two signers: %s and %s", a, b)
	}
	service.key.Store(verifytest.NewKeySigner())
	w.advance(time.Minute)
	eventually(t, "a refusal under the new key", func() bool { return !must(w.verifier.Verify(t.Context(), q)).Verified() })
}

func TestG28_LogsAndKeyServicesAreFenced(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("left out: it needs a second loopback address")
	}
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	fenced := verifytest.NewRegistry(verifytest.RegistryOptions{Addr: "127.0.0.2:0"})
	defer fenced.Close()
	w.restart(func(o *verify.Options) { o.Registry.Fence = must(registry.NewFence("127.0.0.1/32")) })
	w.passes(q)
	w.fails(query(q.Image, verify.AuthoritySpec{Key: signer.PublicKey(), RekorURL: "http://" + fenced.Host}), "--allow-network")
	w.fails(query(q.Image, verify.AuthoritySpec{KMS: "awskms://" + fenced.Host + "/alias/key"}), "--allow-network")
	if requests := fenced.Requests(); requests != nil {
		t.Errorf("reached with %q", requests)
	}
}

type stalledKeyService struct {
	kms.SignerVerifier
	released chan struct{}
}

func (s stalledKeyService) PublicKey(...signature.PublicKeyOption) (crypto.PublicKey, error) {
	<-s.released
	return nil, errors.New("too late")
}

func TestG21_AStalledKeyServiceIsNamedAndDelaysNoOtherKey(t *testing.T) {
	service := stalledKeyService{released: make(chan struct{})}
	defer close(service.released)
	kms.AddProvider("hashivault://", func(context.Context, string, crypto.Hash, ...signature.RPCOption) (kms.SignerVerifier, error) {
		return service, nil
	})
	w, _, byPEM := signedWorld(t, verifytest.RegistryOptions{})
	w.passes(byPEM)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := w.verifier.Verify(ctx, query(byPEM.Image, verify.AuthoritySpec{KMS: "hashivault://release", IgnoreTlog: true}))
	if err == nil || err.Error() != "the key service for hashivault://release did not answer in time" {
		t.Errorf("got %v", err)
	}
	byPEM.NoCache = true
	w.passes(byPEM)
}

func TestARegistrysServerNameIsNotExpectedOfTUF(t *testing.T) {
	repository := verifytest.NewTUFRepository(sigstore.TrustedRoot())
	server := httptest.NewTLSServer(repository)
	defer server.Close()
	w := newWorld(t, verifytest.RegistryOptions{}, func(o *verify.Options) {
		o.TrustedRoot, o.TUF = nil, verify.TUF{Mirror: server.URL, Root: repository.Root()}
		o.Registry.TLS = server.Client().Transport.(*http.Transport).TLSClientConfig
		o.Registry.TLS.ServerName = "registry.test"
	})
	image, signer := w.PushImage("app:v1"), sigstore.KeySigner()
	w.Sign(image, signer, verifytest.Legacy, nil)
	w.passes(query(image, signer.Spec()))
}
