package match

import (
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/verify/registry"
)

// Images is a list of image patterns. They are matched against every spelling
// of an image, so that writing it another way changes nothing.
type Images struct {
	patterns []string
	exempt   bool
}

// CompileImages prepares patterns that select images for checking. With exempt
// they lift a check instead, and are read narrowly: a wildcard in the host stays in the host.
func CompileImages(patterns []string, exempt bool) Images {
	compiled := Images{exempt: exempt}
	for _, pattern := range patterns {
		if host, path, found := strings.Cut(pattern, "/"); found && isHost(host) {
			if host = strings.ToLower(host); slices.Contains(registry.DockerHubHosts, strings.TrimSuffix(host, ":443")) {
				host = registry.DockerHub
			}
			pattern = host + "/" + path
		}
		compiled.patterns = append(compiled.patterns, pattern)
	}
	return compiled
}

func isHost(s string) bool {
	return strings.ContainsAny(s, ".:*?") || strings.EqualFold(s, "localhost")
}

// Matches reports whether a pattern fits the image.
func (p Images) Matches(image registry.Image) bool {
	if len(p.patterns) == 0 || slices.Contains(p.patterns, "*") {
		return len(p.patterns) > 0
	}
	for _, name := range imageNames(image) {
		for _, suffix := range p.suffixes(image) {
			if slices.ContainsFunc(p.patterns, func(pattern string) bool { return p.fits(pattern, name+suffix) }) {
				return true
			}
		}
	}
	return false
}

func (p Images) fits(pattern, spelling string) bool {
	hostPattern, pathPattern, found := strings.Cut(pattern, "/")
	if !p.exempt || !found {
		return glob.Match(pattern, spelling)
	}
	host, path, found := strings.Cut(spelling, "/")
	// A Docker Hub name without its host must not pass for another host.
	return found && isHost(host) == isHost(hostPattern) && glob.Match(hostPattern, host) && glob.Match(pathPattern, path)
}

func imageNames(image registry.Image) []string {
	if image.Registry != registry.DockerHub {
		// Runtimes reach the same registry with or without the default port.
		host := strings.TrimSuffix(image.Registry, ":443")
		return []string{host + "/" + image.Path, host + ":443/" + image.Path}
	}
	full := image.Repository()
	var names []string
	for _, path := range slices.Compact([]string{full, strings.TrimPrefix(full, "library/")}) {
		names = append(names, "docker.io/"+path, "index.docker.io/"+path)
		if first, _, nested := strings.Cut(path, "/"); !nested || !isHost(first) {
			names = append(names, path)
		}
	}
	return names
}

// suffixes keep a pinned image selected by what selected its tag. An exemption
// for a tag does not cover tag@digest, where the tag says nothing about the content.
func (p Images) suffixes(image registry.Image) []string {
	switch {
	case image.Digest == "":
		return []string{"", ":" + image.Identifier()}
	case image.Tag == "" && p.exempt:
		return []string{"", "@" + image.Digest}
	case image.Tag == "":
		return []string{"", "@" + image.Digest, ":latest"}
	case p.exempt:
		return []string{"", "@" + image.Digest, ":" + image.Tag + "@" + image.Digest}
	}
	return []string{"", "@" + image.Digest, ":" + image.Tag + "@" + image.Digest, ":" + image.Tag}
}
