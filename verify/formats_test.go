package verify_test

import (
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify"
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
