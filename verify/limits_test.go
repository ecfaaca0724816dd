package verify_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestG22_TooMuchEvidenceIsAnError(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	layer := func(size int) string { return fmt.Sprintf(`{"digest":%q,"size":%d},`, q.Image.Digest, size) }
	for want, layers := range map[string]string{
		"more than 1000 entries":           strings.Repeat(layer(1), 1001),
		"more than 268435456 bytes":        strings.Repeat(layer(60<<20), 5),
		"has more than 67108864 bytes":     layer(1 << 40),
		"reply of more than 16777216 byte": strings.Repeat(" ", 16<<20),
	} {
		w.restart()
		w.answer(".att", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"layers":[%s]}`, strings.TrimSuffix(layers, ","))
		})
		w.fails(attestationQuery(q.Image, signer.Spec(), scan), want)
	}
	w.answer(".sig", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"layers":[%s]}`, strings.TrimSuffix(layer(1<<20+1), ","))
	})
	w.fails(q, "has more than 1048576 bytes")

	w.Intercept(nil)
	logged := sigstore.KeySigner()
	image := w.PushImage("app:v2")
	w.Attach(image, editBundle(logged.Signature(image, verifytest.Bundle, nil), func(material map[string]any) {
		material["tlogEntries"] = slices.Repeat(material["tlogEntries"].([]any), 33)
	}))
	w.fails(query(image, logged.Spec()), "more than 32 log entries")

	image = w.PushImage("app:v3")
	subjects := slices.Repeat([]any{map[string]any{"digest": texts{"sha256": image.Digest[7:]}}}, 1025)
	w.Attach(image, signer.Statement(verifytest.Legacy, scan, must(json.Marshal(map[string]any{"predicateType": scan, "subject": subjects}))))
	w.fails(attestationQuery(image, signer.Spec(), scan), "more than 1024 subjects")
}

func TestALargeAttestationIsReadOnlyIfItMayBeTheOne(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		w.restart(func(o *verify.Options) { o.MaxBytes = 1 << 20 })
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		sbom := signer.Attestation(image, format, "https://spdx.dev/Document", strings.Repeat("x", 1<<20))
		w.Attach(image, sbom)
		w.Sign(image, signer, format, nil)
		w.Attest(image, signer, format, provenance, nil)
		w.passes(query(image, signer.Spec()))
		w.passes(attestationQuery(image, signer.Spec(), provenance))
		if requests := fmt.Sprint(w.Requests()); strings.Contains(requests, digestOf(sbom.Layer)) {
			t.Error("the SBOM was downloaded")
		}
		w.passes(attestationQuery(image, signer.Spec(), "https://spdx.dev/Document"))
		if stats := w.verifier.CacheStats(); stats.Bytes > 1<<20 {
			t.Errorf("the cache holds %+v", stats)
		}
	})
}

// FuzzEvidence stores altered evidence by a trusted signer for another image. Whatever
// is done to it, it must not pass, crash, or give an error that repeats it.
func FuzzEvidence(f *testing.F) {
	w, signer := newWorld(f, verifytest.RegistryOptions{Referrers: true}), sigstore.Keyless(alice, accounts, nil)
	other := w.PushImage("app:other")
	digest := digestOf([]byte("the image under test"))
	for _, by := range []struct {
		signer *verifytest.Signer
		image  registry.Image
	}{{signer, other}, {verifytest.NewSigstore().Keyless(alice, accounts, nil), other.WithDigest(digest)}} {
		for _, format := range []verifytest.Format{verifytest.Legacy, verifytest.Bundle} {
			for _, e := range []verifytest.Evidence{by.signer.Signature(by.image, format, nil), by.signer.Attestation(by.image, format, scan, nil)} {
				f.Add(e.MediaType, e.Layer, must(json.Marshal(e.Annotations)))
				e.Annotations[entryAnnotation] = `{"Payload":{"body":7}}`
				f.Add(e.MediaType, e.Layer, must(json.Marshal(e.Annotations)))
			}
		}
	}
	runs := 0
	f.Fuzz(func(t *testing.T, mediaType string, layer, annotations []byte) {
		runs++
		image := registry.Image{Registry: w.Host, Path: fmt.Sprint("run", runs), Digest: digest}
		e := verifytest.Evidence{MediaType: mediaType, Layer: layer}
		_ = json.Unmarshal(annotations, &e.Annotations)
		w.Attach(image, e)
		for _, predicateType := range []string{"", scan} {
			result, err := w.verifier.Verify(t.Context(), attestationQuery(image, signer.Spec(), predicateType))
			if err == nil && result.Verified() || err != nil && !strings.Contains(err.Error(), "more than") {
				t.Fatalf("got %+v, %v", result, err)
			}
		}
	})
}
