package main

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// writeImage prints the digest of the index, after the reference if it was pushed.
func writeImage(dir, reference string, binaries []binary) error {
	var index v1.ImageIndex = empty.Index
	for _, b := range binaries {
		platform := &v1.Platform{OS: b.settings["GOOS"], Architecture: b.settings["GOARCH"]}
		image, err := b.image(platform)
		if err != nil {
			return fmt.Errorf("%s: %w", b.path, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index})); err != nil {
		return err
	}
	if reference == "" {
		fmt.Println(digest)
		return nil
	}
	tag, err := name.NewTag(reference, name.StrictValidation)
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return err
	}
	fmt.Printf("%s@%s\n", tag, digest)
	return nil
}

func (b binary) image(platform *v1.Platform) (v1.Image, error) {
	files, err := b.files("attestgate")
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{"etc", "etc/ssl", "etc/ssl/certs"} {
		files[dir] = &fstest.MapFile{Mode: fs.ModeDir | 0o755, ModTime: b.time()}
	}
	files["etc/ssl/certs/ca-certificates.crt"] = &fstest.MapFile{Data: publicRoots(), Mode: 0o644, ModTime: b.time()}
	var packed bytes.Buffer
	if err := writeTarGzip(&packed, files); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: b.time()}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/attestgate"}, User: "65532:65532", Labels: map[string]string{
			"org.opencontainers.image.title":    "attestgate",
			"org.opencontainers.image.licenses": "Apache-2.0",
			"org.opencontainers.image.revision": b.settings["vcs.revision"],
		}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// publicRoots returns Mozilla's root certificates as PEM, less those it trusts only
// in part, which a PEM file cannot say.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
