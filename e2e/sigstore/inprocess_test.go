//go:build e2e

package sigstore

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func signAndAttest(server *verifytest.Registry, repository string, signer *verifytest.Signer, format verifytest.Format) string {
	image := server.PushImage(repository + ":v1")
	server.Sign(image, signer, format, map[string]string{"env": "prod"})
	server.Attest(image, signer, format, provenance, object{"builder": object{"id": builder}})
	return image.WithDigest("").String()
}

// TestMatrixInProcess needs no Sigstore server. The gate gets its trust root from a TUF mirror.
func TestMatrixInProcess(t *testing.T) {
	const issuers = "https://issuer.test"
	sigstore, yesterday := verifytest.NewSigstore(), time.Now().Add(-24*time.Hour)
	server := harness.NewRegistry(t, verifytest.RegistryOptions{Referrers: true})
	var cells []cell
	for name, signer := range map[string]*verifytest.Signer{
		"key-rekor1":     sigstore.KeySigner(),
		"keyless-rekor1": sigstore.Keyless(alice, issuers+"/email", nil),
		"keyless-ci-tsa": sigstore.Keyless(workflow, issuers+"/ci", map[string]string{verify.FulcioOID + "5": "example/app"}),
	} {
		for version, format := range map[string]verifytest.Format{"v2-": verifytest.Legacy, "v3-": verifytest.Bundle} {
			image := signAndAttest(server, version+name, signer.At(yesterday), format)
			cells = append(cells, newCell(t, version+name, image, signer.PublicKey(), sigstore.KeySigner().PublicKey(), issuers))
		}
	}
	repository := verifytest.NewTUFRepository(sigstore.TrustedRoot())
	mirror := httptest.NewServer(repository)
	defer mirror.Close()
	tufRoot := harness.WriteFile(t, "root.json", string(repository.Root()))
	roots{harness.WriteFile(t, "trusted_root.json", string(sigstore.TrustedRoot())), []string{
		"SIGSTORE_ROOT_FILE=" + harness.WriteFile(t, "ca.pem", sigstore.CertificateChain()),
		"SIGSTORE_REKOR_PUBLIC_KEY=" + harness.WriteFile(t, "rekor.pub", sigstore.RekorKey()),
		"SIGSTORE_CT_LOG_PUBLIC_KEY_FILE=" + harness.WriteFile(t, "ct.pub", sigstore.CTLogKey()),
		"SIGSTORE_TSA_CERTIFICATE_FILE=" + harness.WriteFile(t, "tsa.pem", sigstore.TSAChain()),
	}}.check(t, cells, "--tuf-mirror", mirror.URL, "--tuf-root", tufRoot)

	t.Run("after cosign initialize", func(t *testing.T) {
		home := []string{"HOME=" + t.TempDir()}
		if o := run(t, harness.Tool(t, "cosign3"), home, "initialize", "--mirror", mirror.URL, "--root", tufRoot); o.code != 0 {
			t.Fatalf("%+v", o)
		}
		args := append([]string{"verify", server.Host + "/v3-keyless-rekor1:v1"}, identityTrust(alice, issuers+"/email", "", true).flags...)
		if o := run(t, harness.Binary(), home, args...); o.code != 0 {
			t.Errorf("%+v", o)
		}
	})
}

func TestCosignSave(t *testing.T) {
	server, signer := harness.NewRegistry(t, verifytest.RegistryOptions{Referrers: true}), verifytest.NewKeySigner()
	for reader, format := range map[string]verifytest.Format{"cosign2": verifytest.Legacy, "cosign3": verifytest.Bundle} {
		dir := t.TempDir()
		if o := run(t, harness.Tool(t, reader), nil, "save", "--dir", dir, signAndAttest(server, reader, signer, format)); o.code != 0 {
			t.Fatalf("%+v", o)
		}
		for key, passes := range map[string]bool{signer.PublicKey(): true, verifytest.NewKeySigner().PublicKey(): false} {
			for _, command := range [][]string{{"verify"}, {"verify-attestation", "--type", provenance}} {
				if o := run(t, harness.Binary(), nil, append(append(command, "--local-image", dir), keyTrust(t, key, false).flags...)...); passes != (o.code == 0) {
					t.Errorf("%s, %s should pass: %v; got %+v", reader, command[0], passes, o)
				}
			}
		}
	}
}
