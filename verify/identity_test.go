package verify_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	certificateAnnotation = "dev.sigstore.cosign/certificate"
	entryAnnotation       = "dev.sigstore.cosign/bundle"
	timestampAnnotation   = "dev.sigstore.cosign/rfc3161timestamp"
)

type texts = map[string]string

func TestG9_EachIdentityFieldCountsAlone(t *testing.T) {
	signer := sigstore.Keyless(alice, accounts, texts{verify.FulcioOID + "5": "example/app", verify.FulcioOID + "12": "https://git.example.com/app"})
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image := w.PushImage("app:v1")
		w.Sign(image, signer, format, texts{"env": "prod"})
		w.Attest(image, signer, format, provenance, nil)
		for _, c := range []struct{ right, wrong verify.Keyless }{
			{verify.Keyless{Subject: alice}, verify.Keyless{Subject: "alice@example.co"}},
			{verify.Keyless{Subject: "a?ice@*.com"}, verify.Keyless{Subject: "a.ice@*"}},
			{verify.Keyless{Subject: alice, Literal: true}, verify.Keyless{Subject: "*", Literal: true}},
			{verify.Keyless{SubjectRegExp: `@example\.com$`}, verify.Keyless{SubjectRegExp: "^bob"}},
			{verify.Keyless{Subject: alice, SubjectRegExp: "^a"}, verify.Keyless{Subject: "bob@example.com", SubjectRegExp: "^a"}},
			{verify.Keyless{Issuer: accounts}, verify.Keyless{Issuer: "https://accounts"}},
			{verify.Keyless{IssuerRegExp: "^https://accounts"}, verify.Keyless{IssuerRegExp: "other"}},
			{verify.Keyless{Extensions: texts{"githubWorkflowRepository": "example/*"}}, verify.Keyless{Extensions: texts{"githubWorkflowRepository": "other/*"}}},
			{verify.Keyless{Extensions: texts{verify.FulcioOID + "12": "https://git.example.com/app"}}, verify.Keyless{Extensions: texts{"githubWorkflowRef": "*"}}},
		} {
			for _, predicateType := range []string{"", provenance} {
				w.passes(attestationQuery(image, verify.AuthoritySpec{Keyless: &c.right}, predicateType))
				w.gives(attestationQuery(image, verify.AuthoritySpec{Keyless: &c.wrong}, predicateType), verify.WrongSigner, "has a certificate")
			}
		}
		spec := signer.Spec()
		spec.Annotations = texts{"env": "prod"}
		w.passes(query(image, spec))
		for _, spec.Annotations = range []texts{{"env": "test"}, {"env": "prod", "team": ""}} {
			w.gives(query(image, spec), verify.WrongSigner, "annotations")
		}
	})
}

func TestG9_FieldsHoldForOneSignature(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image := w.PushImage("app:v1")
		w.Sign(image, sigstore.Keyless(alice, "https://other.test", nil), format, texts{"env": "prod"})
		w.Sign(image, sigstore.Keyless("bob@example.com", accounts, nil), format, texts{"env": "prod"})
		w.Sign(image, sigstore.Keyless(alice, accounts, nil), format, nil)
		w.gives(query(image, verify.AuthoritySpec{Keyless: &verify.Keyless{Subject: alice, Issuer: accounts}, Annotations: texts{"env": "prod"}}), verify.WrongSigner, "annotations")
	})
}

func TestG9_NoNameAndNoCertificate(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		anyone := verify.AuthoritySpec{Keyless: &verify.Keyless{SubjectRegExp: ".*"}}
		nameless, bare := w.PushImage("app:a"), w.PushImage("app:b")
		w.Sign(nameless, sigstore.Keyless("", accounts, nil), format, nil)
		w.gives(query(nameless, anyone), verify.WrongSigner, "another subject")

		key := sigstore.KeySigner()
		w.Sign(bare, key, format, nil)
		posing := key.Signature(bare, verifytest.Legacy, texts{"n": "2"})
		posing.Annotations[certificateAnnotation] = key.PublicKey()
		w.Attach(bare, posing)
		w.gives(query(bare, anyone), verify.WrongSigner, "has no certificate")
	})
}

// borrow replaces the log entry or the timestamp of one piece of evidence with another's.
func borrow(to, from verifytest.Evidence, annotation, field string) verifytest.Evidence {
	if proof, ok := from.Annotations[annotation]; ok {
		to.Annotations[annotation] = proof
		return to
	}
	return editBundle(to, func(material map[string]any) {
		editBundle(from, func(other map[string]any) { material[field] = other[field] })
	})
}

func editBundle(e verifytest.Evidence, edit func(material map[string]any)) verifytest.Evidence {
	var bundle map[string]any
	must(0, json.Unmarshal(e.Layer, &bundle))
	edit(bundle["verificationMaterial"].(map[string]any))
	e.Layer = must(json.Marshal(bundle))
	return e
}

func TestG10_BorrowedProofs(t *testing.T) {
	lastYear := time.Now().AddDate(-1, 0, 0)
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		for _, signer := range []*verifytest.Signer{sigstore.KeySigner(), sigstore.Keyless(alice, accounts, nil).At(lastYear)} {
			for _, predicateType := range []string{"", provenance} {
				sign := func(image registry.Image) verifytest.Evidence {
					if predicateType == "" {
						return signer.Signature(image, format, nil)
					}
					return signer.Attestation(image, format, predicateType, nil)
				}
				image, spec := w.PushImage("app:v1"), signer.Spec()
				w.Attach(image, borrow(sign(image), sign(image), entryAnnotation, "tlogEntries"))
				w.gives(attestationQuery(image, spec, predicateType), verify.WrongSigner, "log entry that does not verify")

				image, spec.IgnoreTlog = w.PushImage("app:v2"), true
				w.Attach(image, borrow(sign(image), sign(image), timestampAnnotation, "timestampVerificationData"))
				if spec.Keyless != nil {
					w.gives(attestationQuery(image, spec, predicateType), verify.WrongSigner, "not proven to have been valid")
				}
				spec.RequireTimestamp = true
				w.gives(attestationQuery(image, spec, predicateType), verify.WrongSigner, "no timestamp")
			}
		}
	})
}

func TestG10_ProofsMustComeFromTheTrustRoot(t *testing.T) {
	other := verifytest.NewSigstore()
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), other.Keyless(alice, accounts, nil)
		w.Sign(image, signer, format, nil)
		spec := signer.Spec()
		spec.RequireTimestamp = true
		w.gives(query(image, spec), verify.WrongSigner, "log entry that does not verify")
		spec.RekorKey = other.RekorKey()
		w.gives(query(image, spec), verify.WrongSigner, "no timestamp")
		spec.TSAChain = other.TSAChain()
		w.gives(query(image, spec), verify.WrongSigner, "no trusted authority")
		spec.Keyless.Intermediates = other.CertificateChain()
		w.gives(query(image, spec), verify.WrongSigner, "no trusted authority")
		spec.Keyless.Roots = other.CertificateChain()
		w.gives(query(image, spec), verify.WrongSigner, "certificate log")
		spec.CTLogKey = other.CTLogKey()
		w.passes(query(image, spec))

		unlogged := verifytest.NewKeySigner()
		w.Sign(image, unlogged, format, nil)
		w.advance(time.Minute)
		w.gives(query(image, verify.AuthoritySpec{Key: unlogged.PublicKey()}), verify.WrongSigner, "no transparency log entry")
	})
}

func TestG10_TheWholeChainIsValidAtSigning(t *testing.T) {
	now := time.Now()
	lapsed := verifytest.NewSigstoreUntil(now.Add(-55 * time.Minute))
	w := newWorld(t, verifytest.RegistryOptions{}, func(o *verify.Options) { o.TrustedRoot = lapsed.TrustedRoot() })
	image, signer := w.PushImage("app:v1"), lapsed.Keyless(alice, accounts, nil).At(now.Add(-time.Hour))
	// The certificate was issued, and is still valid, when the timestamp is made; its issuer is not.
	e := signer.Signature(image, verifytest.Legacy, nil)
	w.Attach(image, e)
	w.passes(query(image, signer.Spec()))

	late := w.PushImage("app:v2")
	e = signer.Signature(late, verifytest.Legacy, nil)
	e.Annotations[timestampAnnotation] = lapsed.LegacyTimestamp(now.Add(-52*time.Minute), e)
	w.Attach(late, e)
	w.gives(query(late, signer.Spec()), verify.WrongSigner, "not proven to have been valid")
}

func TestCertificateAuthorities(t *testing.T) {
	w := newWorld(t, verifytest.RegistryOptions{})
	image, signer := w.PushImage("app:v1"), sigstore.Keyless(alice, accounts, nil)
	e := signer.Signature(image, verifytest.Legacy, nil)
	delete(e.Annotations, timestampAnnotation)
	w.Attach(image, e)
	cert, chain := e.Annotations[certificateAnnotation], sigstore.CertificateChain()
	otherCert := sigstore.Keyless(alice, accounts, nil).Signature(image, verifytest.Legacy, nil).Annotations[certificateAnnotation]
	for _, spec := range []verify.AuthoritySpec{{Certificate: cert}, {CertificateChain: chain}, {Certificate: cert, CertificateChain: chain}, {Key: signer.PublicKey()}} {
		w.passes(query(image, spec))
	}
	w.gives(query(image, verify.AuthoritySpec{Certificate: otherCert, CertificateChain: chain}), verify.WrongSigner, "trusted key")
	w.gives(query(image, verify.AuthoritySpec{Certificate: cert, CertificateChain: verifytest.NewSigstore().CertificateChain()}), verify.WrongSigner, "no trusted authority")

	// With no proof of when it was made, a pass ends with the certificate.
	for _, spec := range []verify.AuthoritySpec{{Certificate: cert, IgnoreTlog: true}, {CertificateChain: chain, IgnoreTlog: true}} {
		w.passes(query(image, spec))
		w.advance(10 * time.Minute)
		w.gives(query(image, spec), verify.WrongSigner, "not proven to have been valid")
		w.advance(-10 * time.Minute)
	}
}

func TestASignatureWithNoEntryIsLookedUp(t *testing.T) {
	w := newWorld(t, verifytest.RegistryOptions{})
	image, signer := w.PushImage("app:v1"), sigstore.KeySigner()
	e, another := signer.Signature(image, verifytest.Legacy, nil), signer.Signature(image, verifytest.Legacy, nil)
	own := e.Annotations[entryAnnotation]
	delete(e.Annotations, entryAnnotation)
	w.Attach(image, e)
	ask := func(reply http.HandlerFunc) verify.Query {
		log := httptest.NewServer(reply)
		t.Cleanup(log.Close)
		return query(image, verify.AuthoritySpec{Key: signer.PublicKey(), RekorURL: log.URL})
	}
	w.passes(ask(searchReply(own)))
	w.gives(ask(searchReply(another.Annotations[entryAnnotation])), verify.WrongSigner, "no transparency log entry")
	w.gives(ask(searchReply()), verify.WrongSigner, "no transparency log entry")
	w.fails(ask(status(http.StatusInternalServerError)), "did not answer the search")
}

// searchReply answers as Rekor's /api/v1/log/entries/retrieve does.
func searchReply(annotations ...string) http.HandlerFunc {
	entries := []any{}
	for _, text := range annotations {
		var promise struct {
			SignedEntryTimestamp string
			Payload              map[string]any
		}
		var logged struct{ Payload struct{ Body []byte } }
		must(0, json.Unmarshal([]byte(text), &promise))
		must(0, json.Unmarshal([]byte(text), &logged))
		promise.Payload["verification"] = texts{"signedEntryTimestamp": promise.SignedEntryTimestamp}
		uuid := strings.TrimPrefix(digestOf(append([]byte{0}, logged.Payload.Body...)), "sha256:")
		entries = append(entries, map[string]any{uuid: promise.Payload})
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(entries)
	}
}

func TestInvalidAuthorities(t *testing.T) {
	key := verifytest.NewKeySigner().PublicKey()
	for want, spec := range map[string]verify.AuthoritySpec{
		"exactly one":              {},
		"exactly one of":           {Key: key, Keyless: &verify.Keyless{Subject: alice}},
		"would trust anyone":       {Keyless: &verify.Keyless{}},
		"no PEM block":             {Key: "/etc/passwd"},
		"expected one, found 2":    {Key: key + key},
		"has no END line":          {Key: key + key[:60]},
		"private key":              {Key: strings.ReplaceAll(key, "PUBLIC", "PRIVATE")},
		"does not start with":      {KMS: "k8s://default/key"},
		"is not one of sha224":     {Key: key, SignatureAlgorithm: "md5"},
		"subject: error parsing":   {Keyless: &verify.Keyless{SubjectRegExp: "("}},
		"neither an OID nor":       {Keyless: &verify.Keyless{Extensions: texts{"githubWorkflowRepo": "a"}}},
		"has no value":             {Keyless: &verify.Keyless{Extensions: texts{"githubWorkflowRef": ""}}},
		"roots: PEM block 1":       {Keyless: &verify.Keyless{Roots: key}},
		"rekor public key: no PEM": {Key: key, RekorKey: " "},
		"rekor URL":                {Key: key, RekorURL: "rekor.example.com"},
	} {
		if _, err := verify.NewAuthority(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestSplitKeys(t *testing.T) {
	a, b := verifytest.NewKeySigner().PublicKey(), verifytest.NewKeySigner().PublicKey()
	text := "# release\n" + a + "\n# nightly\n" + b
	utf16 := "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
	for _, written := range []string{text, utf16, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n\t "), strings.ReplaceAll(text, "\n", " ")} {
		if keys, err := verify.SplitKeys(written); err != nil || len(keys) != 2 || keys[0] != a || keys[1] != b {
			t.Errorf("%q: got %q, %v", written, keys, err)
		}
	}
}

// FuzzKeys wants any text to give an error, or keys that read back as themselves.
func FuzzKeys(f *testing.F) {
	key := verifytest.NewKeySigner().PublicKey()
	for _, seed := range []string{key, "# a\r\n  " + key + key, key[:80], sigstore.CertificateChain()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = verify.NewAuthority(verify.AuthoritySpec{CertificateChain: text, TSAChain: text})
		keys, err := verify.SplitKeys(text)
		if err == nil && len(keys) != strings.Count(text, "-----BEGIN") {
			t.Fatalf("%d keys from %q", len(keys), text)
		}
		for _, key := range keys {
			if again, err := verify.SplitKeys(key); err != nil || len(again) != 1 || again[0] != key {
				t.Fatalf("%q reads back as %q, %v", key, again, err)
			}
			_, _ = verify.NewAuthority(verify.AuthoritySpec{Key: key})
		}
	})
}
