package registry

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const layoutHost = "on disk"

// layout stands in for one repository, with the content of OCI layout directories.
type layout struct {
	dirs []string
	tags map[string]Descriptor
}

func openLayouts(dirs map[string]string) (map[string]*layout, error) {
	layouts := map[string]*layout{}
	for _, reference := range slices.Sorted(maps.Keys(dirs)) {
		image, err := ParseImage(reference)
		if err != nil {
			return nil, err
		}
		repository := image.Registry + "/" + image.Repository()
		l := cmp.Or(layouts[repository], &layout{tags: map[string]Descriptor{}})
		layouts[repository] = l
		if err := l.add(dirs[reference], image.Tag); err != nil {
			return nil, fmt.Errorf("OCI layout %s: %w", dirs[reference], err)
		}
	}
	return layouts, nil
}

// add reads the index of a layout as OCI tools or "cosign save" write it.
func (l *layout) add(dir, tag string) error {
	raw, err := os.ReadFile(filepath.Join(dir, "index.json"))
	if err != nil {
		return err
	}
	var index Manifest
	if err := json.Unmarshal(raw, &index); err != nil {
		return fmt.Errorf("index.json: %w", err)
	}
	l.dirs = append(l.dirs, dir)
	own, saved := map[string]Descriptor{}, map[string]Descriptor{}
	var images, untagged []Descriptor
	for _, entry := range index.Manifests {
		name := entry.Annotations["org.opencontainers.image.ref.name"]
		name = name[strings.LastIndexByte(name, ':')+1:]
		switch kind := strings.TrimPrefix(entry.Annotations["kind"], "dev.cosignproject.cosign/"); {
		case kind == "sigs" || kind == "atts":
			saved["."+kind[:3]] = entry
		case strings.HasPrefix(name, "sha256-"):
			l.tags[name] = entry
		case name != "" || kind != "":
			own[name], images = entry, append(images, entry)
		default:
			if m, _ := l.manifest(entry.Digest); m.Subject.Digest == "" {
				untagged = append(untagged, entry)
			}
		}
	}
	if len(images) == 0 {
		images = untagged
	}
	if len(images) == 1 {
		own[cmp.Or(tag, "latest")] = images[0]
		for suffix, entry := range saved {
			l.tags[EvidenceTag(images[0].Digest)+suffix] = entry
		}
	}
	if tag == "" {
		maps.Copy(l.tags, own)
	} else if l.tags[tag] = own[tag]; own[tag].Digest == "" {
		return fmt.Errorf("it holds %d images, and none is tagged %q", len(images), tag)
	}
	return nil
}

func (l *layout) read(req request) (*reply, error) {
	kind, reference, _ := strings.Cut(req.resource, "/")
	r := &reply{status: http.StatusOK, header: http.Header{"Content-Type": {ociIndex}}}
	var err error
	if kind == "referrers" {
		r.body, err = json.Marshal(Manifest{Manifests: l.referrers(reference)})
		return r, err
	}
	digest := cmp.Or(l.tags[reference].Digest, reference)
	if kind == "manifests" {
		m, _ := l.manifest(digest)
		r.header = http.Header{"Content-Type": {m.MediaType}, "Docker-Content-Digest": {digest}}
	}
	r.body, err = l.blob(digest, cmp.Or(req.limit, maxImageBytes))
	return r, err
}

func (l *layout) blob(digest string, limit int64) ([]byte, error) {
	for _, dir := range l.dirs {
		file := filepath.Join(dir, "blobs", strings.Replace(digest, ":", "/", 1))
		if info, err := os.Stat(file); validDigest(digest) && err == nil && info.Mode().IsRegular() {
			if info.Size() > limit {
				return nil, tooLarge(layoutHost, limit)
			}
			return os.ReadFile(file)
		}
	}
	return nil, &statusError{host: layoutHost, status: http.StatusNotFound}
}

// manifest returns an empty manifest for a blob that is not one.
func (l *layout) manifest(digest string) (m Manifest, size int64) {
	raw, _ := l.blob(digest, 1<<20)
	if json.Unmarshal(raw, &m) != nil {
		return Manifest{}, 0
	}
	return m, int64(len(raw))
}

// referrers looks through the blobs, because "cosign save" does not list bundles in the index.
func (l *layout) referrers(subject string) (found []Descriptor) {
	for _, dir := range l.dirs {
		files, _ := fs.Glob(os.DirFS(dir), "blobs/sha256/*")
		for _, file := range files {
			digest := "sha256:" + filepath.Base(file)
			if m, size := l.manifest(digest); m.Subject.Digest == subject {
				found = append(found, Descriptor{MediaType: m.MediaType, Digest: digest, Size: size, Annotations: m.Annotations})
			}
		}
	}
	return found
}
