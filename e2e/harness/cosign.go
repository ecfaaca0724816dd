package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/attestgate/attestgate/verify/verifytest"
)

// NewRegistry starts a registry on loopback until the test ends.
func NewRegistry(t testing.TB, opts verifytest.RegistryOptions) *verifytest.Registry {
	registry := verifytest.NewRegistry(opts)
	t.Cleanup(registry.Close)
	return registry
}

// Key is a key pair that cosign generated. It signs with no transparency log.
type Key struct {
	// Public is the PEM text of the public key.
	Public string
	// Dir holds cosign.key, whose password is empty, and cosign.pub.
	Dir string
}

// NewKey generates a key pair.
func NewKey(t testing.TB) *Key {
	t.Helper()
	k := &Key{Dir: t.TempDir()}
	k.cosign(t, "cosign2", "generate-key-pair")
	k.Public = ReadFile(t, filepath.Join(k.Dir, "cosign.pub"))
	return k
}

// Sign signs images with "cosign2", which writes .sig tags, or "cosign3", which writes bundles.
func (k *Key) Sign(t testing.TB, cosign string, images ...string) {
	t.Helper()
	k.cosign(t, cosign, slices.Concat([]string{"sign"}, signingFlags(t, cosign), images)...)
}

// Attest attests a predicate, given as JSON, of images.
func (k *Key) Attest(t testing.TB, cosign, predicateType, predicate string, images ...string) {
	t.Helper()
	flags := []string{"attest", "--type", predicateType, "--predicate", WriteFile(t, "predicate.json", predicate)}
	k.cosign(t, cosign, slices.Concat(flags, signingFlags(t, cosign), images)...)
}

func signingFlags(t testing.TB, cosign string) []string {
	flags := []string{"--yes", "--key", "cosign.key", "--allow-http-registry"}
	if cosign == "cosign2" {
		return append(flags, "--tlog-upload=false")
	}
	return append(flags,
		"--signing-config", WriteFile(t, "config.json", `{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json"}`),
		"--trusted-root", WriteFile(t, "root.json", `{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`))
}

func (k *Key) cosign(t testing.TB, cosign string, args ...string) {
	t.Helper()
	cmd := exec.Command(Tool(t, cosign), args...)
	cmd.Dir, cmd.Env = k.Dir, append(os.Environ(), "COSIGN_PASSWORD=", "HOME="+k.Dir)
	_, err := Run(cmd)
	Must(t, err)
}
