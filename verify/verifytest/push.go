package verifytest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/attestgate/attestgate/verify/registry"
)

const (
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	indexType    = "application/vnd.oci.image.index.v1+json"
	configType   = "application/vnd.oci.image.config.v1+json"
	emptyType    = "application/vnd.oci.empty.v1+json"
	bundleType   = "application/vnd.dev.sigstore.bundle.v0.3+json"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic("verifytest: " + err.Error())
	}
	return value
}

func encode(value any) []byte { return must(json.Marshal(value)) }

func describe(mediaType string, content []byte) object {
	return object{"mediaType": mediaType, "digest": fmt.Sprintf("sha256:%x", sha256.Sum256(content)), "size": len(content)}
}

// PushImage pushes a new, unique image as "repo:tag", moving the tag if it exists.
// The result has both Tag and Digest.
func (r *Registry) PushImage(repoTag string) registry.Image {
	image := must(registry.ParseImage(r.Host + "/" + repoTag))
	return image.WithDigest(r.pushImage(image, image.Identifier(), "amd64")["digest"].(string))
}

// PushIndex pushes an index of new images for linux/amd64 and linux/arm64.
func (r *Registry) PushIndex(repoTag string) (index registry.Image, platforms []registry.Image) {
	index = must(registry.ParseImage(r.Host + "/" + repoTag))
	var children []object
	for _, architecture := range []string{"amd64", "arm64"} {
		child := r.pushImage(index, "", architecture)
		child["platform"] = object{"os": "linux", "architecture": architecture}
		children = append(children, child)
		platforms = append(platforms, registry.Image{Registry: index.Registry, Path: index.Path, Digest: child["digest"].(string)})
	}
	pushed := r.putManifest(index, index.Identifier(), indexType, encode(object{"schemaVersion": 2, "mediaType": indexType, "manifests": children}))
	return index.WithDigest(pushed["digest"].(string)), platforms
}

func (r *Registry) pushImage(image registry.Image, tag, architecture string) object {
	layer := r.putBlob(image, "application/vnd.oci.image.layer.v1.tar", []byte(rand.Text()))
	config := r.putBlob(image, configType, encode(object{
		"os": "linux", "architecture": architecture, "config": object{"User": "65532"},
		"rootfs": object{"type": "layers", "diff_ids": []any{layer["digest"]}},
	}))
	return r.putManifest(image, tag, manifestType, encode(object{"schemaVersion": 2, "mediaType": manifestType, "config": config, "layers": []any{layer}}))
}

// PushLayout pushes every entry of an OCI layout directory to a repository, under its own tag.
func (r *Registry) PushLayout(repository, dir string) {
	image := must(registry.ParseImage(r.Host + "/" + repository))
	read := func(d registry.Descriptor) []byte {
		return must(os.ReadFile(filepath.Join(dir, "blobs", strings.Replace(d.Digest, ":", "/", 1))))
	}
	var pushChildren func(raw []byte)
	pushChildren = func(raw []byte) {
		var m registry.Manifest
		must(0, json.Unmarshal(raw, &m))
		for _, child := range m.Manifests {
			pushChildren(read(child))
			r.putManifest(image, child.Annotations["org.opencontainers.image.ref.name"], child.MediaType, read(child))
		}
		for _, blob := range append(m.Layers, m.Config) {
			if blob.Digest != "" {
				r.putBlob(image, blob.MediaType, read(blob))
			}
		}
	}
	pushChildren(must(os.ReadFile(filepath.Join(dir, "index.json"))))
}

// Sign adds a signature to an image. Annotations may be nil.
func (r *Registry) Sign(image registry.Image, s *Signer, format Format, annotations map[string]string) {
	r.Attach(image, s.Signature(image, format, annotations))
}

// Attest adds an attestation whose predicate is the JSON encoding of predicate.
func (r *Registry) Attest(image registry.Image, s *Signer, format Format, predicateType string, predicate any) {
	r.Attach(image, s.Attestation(image, format, predicateType, predicate))
}

// Attach stores evidence beside an image, whichever image it was made for. Without
// the referrers API, a bundle is listed under the fallback tag as cosign 3.0 does it.
func (r *Registry) Attach(image registry.Image, e Evidence) {
	r.attaching.Lock()
	defer r.attaching.Unlock()
	layer, tag := r.putBlob(image, e.MediaType, e.Layer), registry.EvidenceTag(image.Digest)
	if e.MediaType != bundleType {
		layer["annotations"] = e.Annotations
		suffix := map[bool]string{true: ".sig", false: ".att"}[e.MediaType == signatureType]
		r.appendTo(image, tag+suffix, "layers", layer, object{"schemaVersion": 2, "mediaType": manifestType, "config": r.putBlob(image, configType, []byte("{}"))})
		return
	}
	subject := r.call(http.MethodGet, image, "manifests/"+image.Digest, "", nil)
	referrer := r.putManifest(image, "", manifestType, encode(object{
		"schemaVersion": 2, "mediaType": manifestType, "artifactType": bundleType, "annotations": e.Annotations,
		"config": r.putBlob(image, emptyType, []byte("{}")), "layers": []any{layer},
		"subject": object{"mediaType": cmp.Or(subject.Header().Get("Content-Type"), manifestType), "digest": image.Digest, "size": subject.Body.Len()},
	}))
	if !r.opts.Referrers {
		referrer["artifactType"] = emptyType
		r.appendTo(image, tag, "manifests", referrer, object{"schemaVersion": 2, "mediaType": indexType})
	}
}

// appendTo adds a descriptor to a list in the manifest under a tag, or in initial if there is none.
func (r *Registry) appendTo(image registry.Image, tag, field string, descriptor, initial object) {
	if existing := r.call(http.MethodGet, image, "manifests/"+tag, "", nil); existing.Code == http.StatusOK {
		must(0, json.Unmarshal(existing.Body.Bytes(), &initial))
	}
	list, _ := initial[field].([]any)
	initial[field] = append(list, descriptor)
	r.putManifest(image, tag, initial["mediaType"].(string), encode(initial))
}

func (r *Registry) putBlob(image registry.Image, mediaType string, content []byte) object {
	descriptor := describe(mediaType, content)
	r.call(http.MethodPost, image, fmt.Sprint("blobs/uploads/?digest=", descriptor["digest"]), mediaType, content)
	return descriptor
}

func (r *Registry) putManifest(image registry.Image, tag, mediaType string, content []byte) object {
	descriptor := describe(mediaType, content)
	r.call(http.MethodPut, image, "manifests/"+cmp.Or(tag, descriptor["digest"].(string)), mediaType, content)
	return descriptor
}

func (r *Registry) call(method string, image registry.Image, resource, mediaType string, body []byte) *httptest.ResponseRecorder {
	req := httptest.NewRequest(method, "/v2/"+image.Repository()+"/"+resource, bytes.NewReader(body))
	req.Header.Set("Content-Type", mediaType)
	reply := httptest.NewRecorder()
	if r.storage.ServeHTTP(reply, req); method != http.MethodGet && reply.Code != http.StatusCreated {
		panic(fmt.Sprintf("verifytest: %s %s: %d %s", method, req.URL, reply.Code, reply.Body))
	}
	return reply
}
