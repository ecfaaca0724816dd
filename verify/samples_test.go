package verify_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const samples = "../../shared/sigstore-samples"

func sampleFile(name string) string { return string(must(os.ReadFile(filepath.Join(samples, name)))) }

// sampleSpec trusts what the name of a sample says it was signed with.
func sampleSpec(name string) verify.AuthoritySpec {
	spec := verify.AuthoritySpec{IgnoreTlog: !strings.Contains(name, "rekor"), RequireTimestamp: strings.Contains(name, "tsa")}
	switch {
	case strings.Contains(name, "keyless-ci"):
		spec.Keyless = &verify.Keyless{
			Subject: "https://github.com/example/app/.github/workflows/*@refs/heads/main", Issuer: "http://127.0.0.1:5556/ci",
			Extensions: map[string]string{"githubWorkflowRepository": "example/app", "sourceRepositoryURI": "https://github.com/example/*"},
		}
	case strings.Contains(name, "keyless"):
		spec.Keyless = &verify.Keyless{Subject: alice, Issuer: "http://127.0.0.1:5556/email"}
	default:
		spec.Key = sampleFile("key.pub")
	}
	if name != "mixed" {
		spec.Annotations = map[string]string{"env": "prod"}
	}
	return spec
}

// TestImagesSignedByCosign reads each sample from a registry and from disk, with the
// trust root as one file and as its parts.
func TestImagesSignedByCosign(t *testing.T) {
	dirs, _ := filepath.Glob(samples + "/*/*/index.json")
	if len(dirs) == 0 {
		t.Skip("left out: the images signed by the real cosign are not at " + samples)
	}
	refusals := map[string][2]verify.Reason{
		"unsigned":                  {verify.Unsigned, verify.AttestationMissing},
		"v2-key-oci11":              {"", verify.AttestationMissing},
		"v3-key-attonly":            {verify.Unsigned, ""},
		"mixed":                     {"", verify.AttestationMissing},
		"v3-keyless-rekor2dsse-tsa": {verify.WrongSigner, verify.WrongSigner},
	}
	for _, index := range dirs {
		dir := filepath.Dir(index)
		name := filepath.Base(dir)
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, verifytest.RegistryOptions{Referrers: !strings.Contains(dir, "fallback")})
			w.PushLayout(name, dir)
			tag := must(registry.ParseImage(w.Host + "/" + name + ":v1"))
			detail := ""
			if strings.Contains(name, "dsse") {
				detail = "Rekor v2 entry of the dsse kind"
			}
			check := func(spec verify.AuthoritySpec) registry.Image {
				t.Helper()
				image := must(w.verifier.Resolve(t.Context(), tag, registry.Credentials{}, false))
				q := query(image, spec)
				q.OCI11 = true
				w.gives(q, refusals[name][0], detail)
				result := w.gives(attestationQuery(image, spec, "https://slsa.dev/provenance/v0.2"), refusals[name][1], detail)
				for _, s := range result.Statements {
					if id := s.Predicate.(map[string]any)["builder"].(map[string]any)["id"]; id != "https://example.com/builder" {
						t.Errorf("builder is %v", id)
					}
					if proven := !spec.IgnoreTlog || spec.RequireTimestamp; proven == s.SignedAt.IsZero() {
						t.Errorf("signed at %v", s.SignedAt)
					}
				}
				return image
			}
			withRoot := func(o *verify.Options) { o.TrustedRoot = []byte(sampleFile("trusted_root.json")) }
			spec := sampleSpec(name)
			w.restart(withRoot)
			image := check(spec)

			if refusals[name][0] == "" {
				stranger := query(image, verify.AuthoritySpec{Key: verifytest.NewKeySigner().PublicKey(), IgnoreTlog: true})
				stranger.OCI11 = true
				w.gives(stranger, verify.WrongSigner, "")
			}
			if name == "v2-key-oci11" {
				w.gives(query(image, spec), verify.Unsigned, "")
			}

			w.restart(withRoot, func(o *verify.Options) {
				o.Registry = registry.Options{Offline: true, Layouts: map[string]string{tag.String(): dir}}
			})
			check(spec)

			if strings.Contains(name, "rekor2") {
				return // its log's key is only in the trusted root
			}
			spec.RekorKey, spec.CTLogKey = sampleFile("rekor1.pub"), sampleFile("ct.pub")
			if spec.RequireTimestamp {
				spec.TSAChain = sampleFile("tsa-chain.pem")
			}
			if spec.Keyless != nil {
				spec.Keyless.Roots = sampleFile("fulcio-chain.pem")
			}
			w.restart(func(o *verify.Options) { o.TrustedRoot, o.TUF.Mirror = nil, "http://"+w.Host+"/no-tuf" })
			check(spec)
		})
	}
}
