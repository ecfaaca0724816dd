//go:build e2e && sigstore

package sigstore

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// signed pushes an image, and has the cosign of its name sign it and attest to it with the given flags.
func (s *stack) signed(host, repository, flags string, env ...string) string {
	image := host + "/" + repository + ":v1"
	content := mutate.ConfigMediaType(mutate.MediaType(must(random.Image(64, 1)), types.OCIManifestSchema1), types.OCIConfigJSON)
	harness.Must(s.t, remote.Write(must(name.ParseReference(image)), content))
	s.write("predicate.json", []byte(asJSON(object{"builder": object{"id": builder}, "buildType": "https://example.com/build"})))
	cosign := "cosign" + strings.Split(repository, "-")[0][1:]
	s.run(cosign+" sign --yes -a env=prod "+flags+" "+image, env...)
	s.run(cosign+" attest --yes --type slsaprovenance --predicate predicate.json "+flags+" "+image, env...)
	return image
}

// signingFlags are those for the services that a cell's name lists.
func (s *stack) signingFlags(cell string) string {
	uses := func(word string) bool { return slices.Contains(strings.Split(cell, "-"), word) }
	who, older, services := "--key cosign.key", fmt.Sprint(" --tlog-upload=", uses("rekor1")), ""
	service := func(flag, url string, version int) {
		older += fmt.Sprintf(" --%s-url %s", strings.Replace(flag, "tsa", "timestamp-server", 1), url)
		if services += fmt.Sprintf(" --%s url=%s,api-version=%d,%s,operator=test", flag, url, version, since); flag != "fulcio" {
			services += " --" + flag + "-config ANY"
		}
	}
	if uses("keyless") {
		who = "--identity-token " + s.token(uses("ci"))
		service("fulcio", fulcioURL, 1)
	}
	if uses("rekor1") {
		service("rekor", rekor1URL, 1)
	}
	if uses("rekor2") {
		service("rekor", rekor2URL, 2)
	}
	if uses("tsa") {
		service("tsa", tsaURL, 1)
	}
	if uses("v2") {
		return who + older
	}
	s.run("cosign3 signing-config create --out config.json" + services)
	return who + " --signing-config config.json --trusted-root root.json"
}

func TestMatrixWithRealServers(t *testing.T) {
	s := newStack(t)
	r := s.startSigstore()
	s.serve(5000, "olareg serve --addr 127.0.0.1 --dir registry")
	withoutReferrers := harness.NewRegistry(t, verifytest.RegistryOptions{})
	s.run("cosign2 generate-key-pair")
	key, stranger := harness.ReadFile(t, s.path("cosign.pub")), verifytest.NewKeySigner().PublicKey()

	var cells []cell
	for _, name := range []string{
		"v2-key", "v2-key-rekor1", "v2-keyless-rekor1", "v2-keyless-tsa", "v2-keyless-ci-rekor1-tsa",
		"v3-key", "v3-key-rekor1", "v3-keyless-rekor1", "v3-keyless-tsa", "v3-keyless-ci-rekor1", "v3-keyless-rekor1-fallback",
		"v31-key-rekor2-tsa", "v31-keyless-rekor2-tsa", "v31-keyless-ci-rekor2-tsa-fallback",
	} {
		host, env := olareg, r.variables
		if strings.HasSuffix(name, "fallback") {
			host = withoutReferrers.Host
		}
		if !strings.HasPrefix(name, "v2") {
			env = nil
		}
		cells = append(cells, newCell(t, name, s.signed(host, name, s.signingFlags(name), env...), key, stranger, s.issuers))
	}

	// A company's own CA, with no Sigstore service at all.
	s.newChain("company", x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning}, EmailAddresses: []string{alice}})
	s.run("cosign2 import-key-pair --key company.key --output-key-prefix imported")
	byCompany := s.signed(olareg, "v2-certificate", "--key imported.key --certificate company.pem --certificate-chain company-root.pem --tlog-upload=false")
	r.check(t, cells, "--trusted-root", r.file)

	t.Run("own certificate authority", func(t *testing.T) {
		for chain, passes := range map[string]bool{"company-root.pem": true, "fulcio-root.pem": false} {
			attestor := object{"certificates": object{"certChain": harness.ReadFile(t, s.path(chain)), "rekor": object{"ignoreTlog": true}, "ctlog": object{"ignoreSCT": true}}}
			if o := run(t, harness.Binary(), nil, "verify", "--policy", harness.WriteFile(t, "policy.json", policyOf(imageRule("app", attestor))), byCompany); passes != (o.code == 0) {
				t.Errorf("%s: %+v", chain, o)
			}
		}
	})
	t.Run("a signature that has lost its log entry", func(t *testing.T) {
		image := s.signed(olareg, "v2-lookup", s.signingFlags("v2-key-rekor1"), r.variables...)
		dropLogEntries(t, image)
		for _, command := range [][]string{{"verify"}, {"verify-attestation", "--type", "slsaprovenance"}} {
			args := append(command, "--key", s.path("cosign.pub"), image)
			r.agree(t, "cosign2", true, append(args, "--rekor-url", rekor1URL)...)
			r.agree(t, "cosign2", false, append(args, "--offline")...)
		}
	})
}

func dropLogEntries(t *testing.T, image string) {
	reference := must(name.NewTag(image))
	for _, suffix := range []string{".sig", ".att"} {
		tag := reference.Tag("sha256-" + must(remote.Head(reference)).Digest.Hex + suffix)
		manifest := must(remote.Get(tag))
		manifest.Manifest = []byte(strings.ReplaceAll(string(manifest.Manifest), "dev.sigstore.cosign/bundle", "dropped"))
		harness.Must(t, remote.Put(tag, rawManifest(manifest.Manifest)))
	}
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)        { return m, nil }
func (m rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

func TestAKeyInVault(t *testing.T) {
	t.Setenv("VAULT_ADDR", vaultURL)
	t.Setenv("VAULT_TOKEN", "root")
	s := newStack(t)
	s.serve(8200, "vault server -dev -dev-root-token-id=root")
	harness.Eventually(t, s.commandError("vault secrets enable transit"))
	s.write("root.json", []byte(`{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`))
	server := harness.NewRegistry(t, verifytest.RegistryOptions{Referrers: true})
	inVault := func(key string) trust {
		s.run("vault write transit/keys/" + key + " type=ecdsa-p256")
		uri := "hashivault://" + key
		return trust{[]string{"--key", uri, "--insecure-ignore-tlog"}, object{"keys": object{"kms": uri, "rekor": object{"ignoreTlog": true}}}}
	}
	right, wrong := inVault("release"), inVault("other")
	var cells []cell
	for name, reader := range map[string]string{"v2-kms": "cosign2", "v3-kms": "cosign3"} {
		image := s.signed(server.Host, name, strings.Replace(s.signingFlags(name), "cosign.key", "hashivault://release", 1))
		cells = append(cells, cell{name: name, image: image, reader: reader, right: right, wrong: []trust{wrong}})
	}
	roots{file: s.path("root.json")}.check(t, cells)
}
