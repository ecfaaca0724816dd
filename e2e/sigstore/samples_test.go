//go:build e2e

package sigstore

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestSamplesAgreeWithCosign(t *testing.T) {
	dir := harness.Path("..", "shared", "sigstore-samples")
	indexes, _ := filepath.Glob(filepath.Join(dir, "*", "*", "index.json"))
	if len(indexes) == 0 {
		t.Skip("left out: the images signed by the real cosign are not at " + dir)
	}
	r := roots{filepath.Join(dir, "trusted_root.json"), []string{
		"SIGSTORE_ROOT_FILE=" + filepath.Join(dir, "fulcio-chain.pem"), "SIGSTORE_REKOR_PUBLIC_KEY=" + filepath.Join(dir, "rekor1.pub"),
		"SIGSTORE_CT_LOG_PUBLIC_KEY_FILE=" + filepath.Join(dir, "ct.pub"), "SIGSTORE_TSA_CERTIFICATE_FILE=" + filepath.Join(dir, "tsa-chain.pem"),
	}}
	servers := map[string]*verifytest.Registry{
		"images":   harness.NewRegistry(t, verifytest.RegistryOptions{Referrers: true}),
		"fallback": harness.NewRegistry(t, verifytest.RegistryOptions{}),
	}
	key, stranger := harness.ReadFile(t, filepath.Join(dir, "key.pub")), verifytest.NewKeySigner().PublicKey()
	for _, index := range indexes {
		layout := filepath.Dir(index)
		name, server := filepath.Base(layout), servers[filepath.Base(filepath.Dir(layout))]
		server.PushLayout(name, layout)
		c := newCell(t, name, server.Host+"/"+name+":v1", key, stranger, "http://127.0.0.1:5556")
		command := func(words ...string) []string { return slices.Concat(words, c.flags, c.right.flags, []string{c.image}) }
		// differs pins a documented difference: both exit codes.
		differs := func(t *testing.T, ours, theirs int, says string) {
			args := append(command("verify"), "--trusted-root", r.file)
			if a, b := run(t, harness.Binary(), nil, args...), run(t, harness.Tool(t, "cosign3"), nil, args...); a.code != ours || b.code != theirs || !strings.Contains(a.stderr, says) {
				t.Errorf("attestgate: %+v\ncosign: %+v", a, b)
			}
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			switch name {
			case "unsigned":
				for _, reader := range []string{"cosign2", "cosign3"} {
					r.agree(t, reader, false, command("verify")...)
					r.agree(t, reader, false, command("verify-attestation")...)
					r.agree(t, reader, false, slices.Concat([]string{"verify", c.image + "-missing"}, c.right.flags)...)
				}
			case "v2-key-oci11":
				r.agree(t, c.reader, true, command("verify", "--experimental-oci11")...)
				r.agree(t, c.reader, false, command("verify")...)
			case "v3-key-attonly":
				differs(t, 10, 0, "unsigned")
				r.agree(t, c.reader, true, command("verify-attestation", "--type", "slsaprovenance")...)
			case "mixed":
				differs(t, 0, 1, "signature tag by key")
				r.agree(t, "cosign3", true, command("verify", "--new-bundle-format=false")...)
			case "v3-keyless-rekor2dsse-tsa":
				differs(t, 1, 0, "Rekor v2 entry of the dsse kind")
			default:
				r.checkCommandLine(t, c)
			}
		})
	}
}
