//go:build e2e && release

package ship

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// What make test-release built verifies an image, far from the checkout.
func TestRelease(t *testing.T) {
	dist := harness.Path("bin", "dist")
	registry := harness.NewRegistry(t, verifytest.RegistryOptions{TLS: true})
	signer := verifytest.NewKeySigner()
	registry.Sign(registry.PushImage("web:signed"), signer, verifytest.Legacy, nil)
	registry.PushImage("web:unsigned")
	check := func(t *testing.T, dir, version string, command func(...string) *exec.Cmd, flags ...string) {
		if out := runIn(t, dir, nil, command("version")); !strings.HasPrefix(out, "attestgate "+version+" (") {
			t.Errorf("want version %s, got %s", version, out)
		}
		harness.Must(t, os.WriteFile(filepath.Join(dir, "cosign.pub"), []byte(signer.PublicKey()), 0o600))
		verify := func(tag string) *exec.Cmd {
			return command(append([]string{"verify", "--key", "cosign.pub", "--insecure-ignore-tlog", registry.Host + "/web:" + tag}, flags...)...)
		}
		runIn(t, dir, nil, verify("signed"))
		unsigned := verify("unsigned")
		unsigned.Dir = dir
		_, err := harness.Run(unsigned)
		harness.Must(t, harness.Refused(err, "no signature"))
	}
	ca := "--registry-cacert=" + harness.WriteFile(t, "ca.pem", string(registry.CA()))
	archives, _ := filepath.Glob(dist + "/attestgate_*_linux_" + runtime.GOARCH + ".tar.gz")
	if len(archives) != 1 {
		t.Fatalf("found the archives %q: run make test-release", archives)
	}
	version := strings.Split(filepath.Base(archives[0]), "_")[1]

	t.Run("archive", func(t *testing.T) {
		runIn(t, dist, nil, exec.Command("sha256sum", "--check", "checksums.txt"))
		dir := t.TempDir()
		runIn(t, dir, nil, exec.Command("tar", "xzf", archives[0]))
		check(t, dir, version, func(args ...string) *exec.Cmd { return exec.Command("./attestgate", args...) }, ca)
		if chart := mustHelm(t, nil, "", "template", dist+"/attestgate-"+version[1:]+".tgz"); !strings.Contains(chart, `"attestgate:`+version+`"`) {
			t.Errorf("the packaged chart does not run the image of %s", version)
		}
	})
	t.Run("go install", func(t *testing.T) {
		installed := harness.Path("bin", "installed", "attestgate")
		check(t, t.TempDir(), "v0.0.1-test", func(args ...string) *exec.Cmd { return exec.Command(installed, args...) }, ca)
	})
	t.Run("image", func(t *testing.T) {
		index, err := layout.ImageIndexFromPath(dist + "/image")
		harness.Must(t, err)
		manifest, err := index.IndexManifest()
		harness.Must(t, err)
		platforms, err := index.ImageIndex(manifest.Manifests[0].Digest)
		harness.Must(t, err)
		manifest, err = platforms.IndexManifest()
		harness.Must(t, err)
		image, err := platforms.Image(manifest.Manifests[0].Digest)
		harness.Must(t, err)
		config, err := image.ConfigFile()
		harness.Must(t, err)
		root := t.TempDir()
		runIn(t, root, mutate.Extract(image), exec.Command("tar", "x"))

		// With nothing but the image's files in reach, the program must be static and find its roots there.
		roots := filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")
		harness.Must(t, os.WriteFile(roots, append([]byte(harness.ReadFile(t, roots)), registry.CA()...), 0o600))
		t.Chdir(root)
		inside := func(args ...string) *exec.Cmd {
			cmd := exec.Command(config.Config.Entrypoint[0], args...)
			cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Chroot: root}
			return cmd
		}
		check(t, ".", version, inside)

		harness.Must(t, os.WriteFile("policy.yaml", []byte(`
{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: zone}, spec: {rules: [{name: tokyo, match: {resources: {kinds: [Pod]}},
  validate: {cel: {expressions: [{expression: "timestamp('2030-01-01T00:00:00Z').getHours('Asia/Tokyo') == 9"}]}}}]}}`), 0o600))
		if out := runIn(t, ".", strings.NewReader(pod("shop", "signed", "")), inside("apply", "policy.yaml", "--resource", "-")); !strings.Contains(out, "pass: 1") {
			t.Errorf("the image reads no time zone: %s", out)
		}
	})
}

func runIn(t *testing.T, dir string, stdin io.Reader, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Dir, cmd.Stdin = dir, stdin
	out, err := harness.Run(cmd)
	if err != nil {
		t.Fatal(out, err)
	}
	return out
}
