package main

import (
	"archive/zip"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/attestgate/attestgate/verify/verifytest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// built returns a binary for a platform, whose content is the platform's name.
func built(t *testing.T, system, architecture string) binary {
	b := binary{filepath.Join(t.TempDir(), "program"), map[string]string{"GOOS": system, "GOARCH": architecture}}
	must(t, os.WriteFile(b.path, []byte(system+architecture), 0o600))
	return b
}

func TestArchivesHaveChecksums(t *testing.T) {
	t.Chdir("../../..")
	dir := t.TempDir()
	binaries := []binary{built(t, "darwin", "arm64"), built(t, "windows", "amd64")}
	must(t, writeArchives(dir, "v1.2.3", binaries))
	var want string
	for _, archive := range []string{"attestgate_v1.2.3_darwin_arm64.tar.gz", "attestgate_v1.2.3_windows_amd64.zip"} {
		data, err := os.ReadFile(filepath.Join(dir, archive))
		must(t, err)
		want += fmt.Sprintf("%x  %s\n", sha256.Sum256(data), archive)
	}
	must(t, writeArchives(dir, "v1.2.3", binaries)) // a second packing gives the same bytes
	if got, _ := os.ReadFile(filepath.Join(dir, checksumsName)); string(got) != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	windows, err := zip.OpenReader(filepath.Join(dir, "attestgate_v1.2.3_windows_amd64.zip"))
	must(t, err)
	defer windows.Close()
	if program, err := fs.ReadFile(windows, "attestgate.exe"); string(program) != "windowsamd64" {
		t.Errorf("attestgate.exe holds %q: %v", program, err)
	}
}

func TestImageIsValidForEachPlatform(t *testing.T) {
	t.Chdir("../../..")
	registry := verifytest.NewRegistry(verifytest.RegistryOptions{})
	defer registry.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	dir, reference := t.TempDir(), registry.Host+"/attestgate:v1.2.3"
	must(t, writeImage(dir, reference, []binary{built(t, "linux", "amd64"), built(t, "linux", "arm64")}))
	stored, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(stored))

	tag, err := name.NewTag(reference)
	must(t, err)
	for _, architecture := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
		must(t, err)
		file, err := image.ConfigFile()
		must(t, err)
		if file.Architecture != architecture || file.Config.User != "65532:65532" {
			t.Errorf("the image for %s has %+v", architecture, file)
		}
	}
	if !x509.NewCertPool().AppendCertsFromPEM(publicRoots()) {
		t.Error("the image has no root certificate")
	}
}
