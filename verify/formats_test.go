package verify_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestG12_OneAuthorityReadsEveryFormat(t *testing.T) {
	lastYear := time.Now().AddDate(-1, 0, 0)
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		for _, signer := range []*verifytest.Signer{verifytest.NewKeySigner(), sigstore.KeySigner(), sigstore.Keyless(alice, accounts, nil).At(lastYear)} {
			image, spec := w.PushImage("app:v1"), signer.Spec()
			spec.RequireTimestamp = !spec.IgnoreTlog
			w.Sign(image, signer, format, nil)
			w.Attest(image, signer, format, provenance, map[string]any{"n": 1})
			w.passes(query(image, spec))
			if got := w.passes(attestationQuery(image, spec, provenance)).Statements; len(got) != 1 || got[0].Predicate.(map[string]any)["n"] != 1.0 {
				t.Errorf("statements: %+v", got)
			}
			w.gives(query(w.PushImage("app:v2"), spec), verify.Unsigned, "no signature was found")
		}
	})
}

func TestG12_AStrangersBundleHidesNoSignature(t *testing.T) {
	w := newWorld(t, verifytest.RegistryOptions{Referrers: true})
	image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
	w.Sign(image, sigstore.Keyless(alice, accounts, nil), verifytest.Bundle, nil)
	w.Sign(image, signer, verifytest.Legacy, nil)
	w.passes(query(image, signer.Spec()))

	q := query(image, signer.Spec())
	q.SigstoreBundle = true
	w.gives(q, verify.WrongSigner, "")
}

func TestG3_ASignedPlatformDoesNotAdmitItsIndex(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		index, platforms := w.PushIndex("app:v1")
		signer := verifytest.NewKeySigner()
		for _, platform := range platforms {
			w.Sign(platform, signer, format, nil)
		}
		resolved := must(w.verifier.Resolve(t.Context(), index.WithDigest(""), registry.Credentials{}, false))
		if resolved != index {
			t.Fatalf("resolved to %v, want %v", resolved, index)
		}
		w.gives(query(index, signer.Spec()), verify.Unsigned, "the reference is an index")
	})
}

func TestG7_EvidenceCopiedFromAnotherImage(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		a, b, signer := w.PushImage("app:a"), w.PushImage("app:b"), sigstore.KeySigner()
		w.Attach(b, signer.Signature(a, format, nil))
		w.Attach(b, signer.Attestation(a, format, provenance, nil))
		w.gives(query(b, signer.Spec()), verify.Unsigned, "for another image")
		w.gives(attestationQuery(b, signer.Spec(), provenance), verify.AttestationMissing, "for another image")
	})
}

func TestG8_OnlyTheAttestationAskedFor(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		signer, stranger := verifytest.NewKeySigner(), verifytest.NewKeySigner()
		for name, c := range map[string]struct {
			evidence func(registry.Image) verifytest.Evidence
			want     verify.Reason
		}{
			"a signature":   {func(i registry.Image) verifytest.Evidence { return signer.Signature(i, format, nil) }, verify.AttestationMissing},
			"a longer type": {func(i registry.Image) verifytest.Evidence { return signer.Attestation(i, format, provenance+"1", nil) }, verify.AttestationMissing},
			"garbled": {func(registry.Image) verifytest.Evidence {
				return signer.Statement(format, provenance, []byte(`{"predicateType":`))
			}, verify.AttestationMissing},
			"another signer": {func(i registry.Image) verifytest.Evidence { return stranger.Attestation(i, format, provenance, nil) }, verify.WrongSigner},
			"only its label": {func(i registry.Image) verifytest.Evidence {
				return relabel(signer.Attestation(i, format, scan, nil), provenance)
			}, verify.AttestationMissing},
		} {
			t.Log(name)
			image := w.PushImage("app:v1")
			w.Attach(image, c.evidence(image))
			w.gives(attestationQuery(image, signer.Spec(), provenance), c.want, "")
		}
	})
}

func relabel(e verifytest.Evidence, label string) verifytest.Evidence {
	e.Annotations["predicateType"], e.Annotations["dev.sigstore.bundle.predicateType"] = label, label
	return e
}

func TestG8_AnAttestationIsNoSignature(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		// cosign 3.0 labels every attestation as a signature.
		w.Attach(image, relabel(signer.Attestation(image, format, scan, nil), verify.SignaturePredicateType))
		q := query(image, signer.Spec())
		w.gives(q, verify.Unsigned, "")
		if q.SigstoreBundle = true; format == verifytest.Bundle {
			w.passes(q)
		}
	})
}

func TestG11_SignersAreDistinct(t *testing.T) {
	w := newWorld(t, verifytest.RegistryOptions{})
	image, key := w.PushImage("app:v1"), verifytest.NewKeySigner()
	for _, format := range []verifytest.Format{verifytest.Legacy, verifytest.Bundle, verifytest.Bundle} {
		w.Sign(image, key, format, nil)
		w.Sign(image, sigstore.Keyless(alice, accounts, nil), format, nil)
		w.Sign(image, sigstore.Keyless("bob@example.com", accounts, nil), format, nil)
	}
	once := w.passes(query(image, key.Spec())).Signers
	indented := w.passes(query(image, verify.AuthoritySpec{Key: strings.ReplaceAll(key.PublicKey(), "\n", "\r\n  "), IgnoreTlog: true})).Signers
	if len(once) != 1 || !slices.Equal(once, indented) {
		t.Errorf("one key is %q and %q", once, indented)
	}
	people := w.passes(query(image, verify.AuthoritySpec{Keyless: &verify.Keyless{Subject: "*@example.com"}})).Signers
	if want := []string{alice + " (" + accounts + ")", "bob@example.com (" + accounts + ")"}; !slices.Equal(people, want) {
		t.Errorf("got %q", people)
	}
}

func TestG11_BadEvidenceHidesNoValidSignature(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		garbled, unreadable := signer.Signature(image, format, nil), signer.Signature(image, format, map[string]string{"n": "2"})
		garbled.Layer = []byte("not JSON")
		w.Attach(image, garbled)
		w.Attach(image, unreadable)
		w.Sign(image, verifytest.NewKeySigner(), format, nil)
		w.Sign(image, signer, format, nil)
		for _, fault := range []http.HandlerFunc{status(http.StatusNotFound), status(http.StatusBadGateway), stall} {
			w.restart()
			w.answer(digestOf(unreadable.Layer), fault)
			w.passes(query(image, signer.Spec()))
		}
	})
}

func digestOf(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func TestG13_EveryVerifiedStatementInOneOrder(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer, hour := w.PushImage("a:v1"), sigstore.KeySigner(), func(n time.Duration) time.Time { return time.Now().Add(n * time.Hour) }
		evidence := []verifytest.Evidence{
			signer.At(hour(-3)).Attestation(image, format, scan, "old"),
			relabel(signer.At(hour(-2)).Attestation(image, format, scan, "mislabelled"), provenance),
			signer.At(hour(-1)).Attestation(image, format, scan, "new"),
			signer.Attestation(image, format, scan, "old"),
			sigstore.KeySigner().Attestation(image, format, scan, "a stranger's"),
		}
		for _, repository := range []string{"a", "b"} {
			image.Path = repository
			for _, e := range evidence {
				w.Attach(image, e)
			}
			slices.Reverse(evidence)
			var got []any
			for _, s := range w.passes(attestationQuery(image, signer.Spec(), scan)).Statements {
				got = append(got, s.Predicate)
			}
			if !slices.Equal(got, []any{"old", "mislabelled", "new"}) {
				t.Errorf("got %q", got)
			}
		}

		w.restart()
		w.answer(digestOf(evidence[2].Layer), status(http.StatusBadGateway))
		w.fails(attestationQuery(image, signer.Spec(), scan), "502")
	})
}

func TestEvidenceInAnotherRepository(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		store := image
		store.Path = "signatures"
		w.Attach(store, signer.Signature(image, format, nil))
		q := query(image, signer.Spec())
		w.gives(q, verify.Unsigned, "")
		q.Repository = store.Name()
		w.passes(q)
		q.Repository += ":v1"
		w.fails(q, "is not a repository name")
	})
}

func TestG12_EitherBase64AlphabetIsRead(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		e := signer.Attestation(image, format, scan, "???~~~???")
		e.Layer = regexp.MustCompile(`"(payload|sig)":"[^"]*"`).ReplaceAllFunc(e.Layer, func(field []byte) []byte {
			return []byte(strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(string(field)))
		})
		w.Attach(image, e)
		w.passes(attestationQuery(image, signer.Spec(), scan))
	})
}
