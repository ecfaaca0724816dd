package registry

import (
	"cmp"
	"context"
	"path"
	"slices"
)

const (
	maxPlatforms  = 128
	maxIndexDepth = 3
)

// Platform is one image of an index.
type Platform struct {
	Name   string // such as "linux/arm64/v8"
	Digest string
}

// Platforms lists every image that a runtime could pick from an index. It returns
// none if the reference is not an index.
func (c *Client) Platforms(ctx context.Context, image Image, creds Credentials) ([]Platform, error) {
	index, err := c.Manifest(ctx, image, creds, maxImageBytes)
	if err != nil {
		return nil, err
	}
	room := maxPlatforms
	return c.platformsOf(ctx, image, creds, index, maxIndexDepth, &room)
}

func (c *Client) platformsOf(ctx context.Context, image Image, creds Credentials, index *Manifest, depth int, room *int) (all []Platform, err error) {
	for _, child := range index.Manifests {
		name := "any platform"
		if p := child.Platform; p != nil {
			// This is how BuildKit lists its attestations; no runtime picks them.
			if p.OS == "unknown" && p.Architecture == "unknown" {
				continue
			}
			if written := path.Join(p.OS, p.Architecture, p.Variant); len(written) <= 64 && validPath(written) {
				name = written
			}
		}
		if *room--; *room < 0 || depth == 0 {
			return nil, malformed(c.Host(image), "an index of more than %d images or %d levels", maxPlatforms, maxIndexDepth)
		}
		if !validDigest(child.Digest) {
			return nil, malformed(c.Host(image), "a digest that is not valid")
		}
		if !child.IsIndex() {
			all = append(all, Platform{name, child.Digest})
			continue
		}
		nested, err := c.Manifest(ctx, image.WithDigest(child.Digest), creds, maxImageBytes)
		if err != nil {
			return nil, err
		}
		inner, err := c.platformsOf(ctx, image, creds, nested, depth-1, room)
		if err != nil {
			return nil, err
		}
		all = append(all, inner...)
	}
	return all, nil
}

// ImageData is an image's manifest and configuration, as JSON.
type ImageData struct {
	Digest   string // of what the reference names, which may be an index
	Index    []byte // nil unless the reference names an index
	Manifest []byte // for an index, that of linux/amd64 or else of its first platform
	Config   []byte
}

// ImageData fetches the manifest and the configuration of an image.
func (c *Client) ImageData(ctx context.Context, image Image, creds Credentials) (ImageData, error) {
	manifest, err := c.Manifest(ctx, image, creds, maxImageBytes)
	if err != nil {
		return ImageData{}, err
	}
	data := ImageData{Digest: cmp.Or(image.Digest, digestOf(manifest.Raw, ""))}
	room := maxPlatforms
	platforms, err := c.platformsOf(ctx, image, creds, manifest, maxIndexDepth, &room)
	if err != nil {
		return ImageData{}, err
	}
	if len(platforms) > 0 {
		data.Index = manifest.Raw
		usual := max(0, slices.IndexFunc(platforms, func(p Platform) bool { return p.Name == "linux/amd64" }))
		if manifest, err = c.Manifest(ctx, image.WithDigest(platforms[usual].Digest), creds, maxImageBytes); err != nil {
			return ImageData{}, err
		}
	}
	if manifest.Config.Size > maxImageBytes {
		return ImageData{}, malformed(c.Host(image), "an image configuration of more than %d bytes", maxImageBytes)
	}
	data.Manifest = manifest.Raw
	data.Config, err = c.Blob(ctx, image, creds, manifest.Config)
	return data, err
}
