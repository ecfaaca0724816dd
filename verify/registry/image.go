package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// DockerHub is the Registry of every spelling of Docker Hub, and of a reference with no host.
	DockerHub = "docker.io"

	maxNameLength = 255 // of a host or a path, as container runtimes have it
	maxTagLength  = 128 // from the OCI distribution specification
)

// DockerHubHosts are the names under which runtimes reach Docker Hub.
var DockerHubHosts = []string{DockerHub, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"}

// Image is a parsed image reference. It is comparable.
type Image struct {
	Registry string // host and optional port, in lower case
	Path     string // as written: "nginx" and "library/nginx" stay apart
	Tag      string // empty if none was written
	Digest   string // "sha256:...", empty if none was written
}

// ParseImage parses a reference by the grammar that container runtimes use.
// It allocates only for an error or a host written with capitals.
func ParseImage(ref string) (Image, error) {
	name, digest, hasDigest := strings.Cut(ref, "@")
	image := Image{Registry: DockerHub, Digest: digest}
	hasTag := false
	if i := strings.LastIndexByte(name, ':'); i > strings.LastIndexByte(name, '/') {
		name, image.Tag, hasTag = name[:i], name[i+1:], true
	}
	image.Path = name
	if host, path, ok := strings.Cut(name, "/"); ok && (strings.ContainsAny(host, ".:") || strings.EqualFold(host, "localhost")) {
		// Checked before lowering, which turns some other letters into ASCII.
		if !validHost(host) {
			return Image{}, invalidImage(ref, "registry host")
		}
		image.Registry, image.Path = canonicalHost(strings.ToLower(host)), path
	}
	switch {
	case !validPath(image.Path):
		return Image{}, invalidImage(ref, "repository")
	case hasTag && !validTag(image.Tag):
		return Image{}, invalidImage(ref, "tag")
	case hasDigest && !validDigest(digest):
		return Image{}, invalidImage(ref, "digest")
	}
	return image, nil
}

// Repository is the path that the registry knows: "library/nginx" for Docker Hub's "nginx".
func (i Image) Repository() string {
	if i.Registry == DockerHub && !strings.Contains(i.Path, "/") {
		return "library/" + i.Path
	}
	return i.Path
}

// Name is the registry and the path, with no tag or digest.
func (i Image) Name() string { return i.Registry + "/" + i.Path }

// Identifier is what decides the content: the digest, or else the tag, or else "latest".
func (i Image) Identifier() string { return cmp.Or(i.Digest, i.Tag, "latest") }

// WithDigest returns the same reference, tag included, with the given digest.
func (i Image) WithDigest(digest string) Image {
	i.Digest = digest
	return i
}

// String is the name with whichever of tag and digest are set.
func (i Image) String() string {
	s := i.Name()
	if i.Tag != "" {
		s += ":" + i.Tag
	}
	if i.Digest != "" {
		s += "@" + i.Digest
	}
	return s
}

func invalidImage(ref, part string) error {
	return fmt.Errorf("image reference %.300q has an invalid %s", ref, part)
}

func canonicalHost(host string) string {
	if slices.Contains(DockerHubHosts, strings.TrimSuffix(host, ":443")) {
		return DockerHub
	}
	return host
}

func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isLowerHex(c byte) bool { return isDigit(c) || 'a' <= c && c <= 'f' }
func isLowerNum(c byte) bool { return isDigit(c) || 'a' <= c && c <= 'z' }
func isAlphaNum(c byte) bool { return isLowerNum(c) || 'A' <= c && c <= 'Z' }

// madeOf reports whether s is not empty and has only bytes that are in the class or in extra.
func madeOf(s string, class func(byte) bool, extra string) bool {
	for i := range len(s) {
		if !class(s[i]) && strings.IndexByte(extra, s[i]) < 0 {
			return false
		}
	}
	return s != ""
}

func validHost(host string) bool {
	if len(host) > maxNameLength {
		return false
	}
	if i := strings.LastIndexByte(host, ':'); i > strings.LastIndexByte(host, ']') {
		// Runtimes dial "0443" as 443, so it would be a spelling that no rule selects.
		if !madeOf(host[i+1:], isDigit, "") || host[i+1] == '0' {
			return false
		}
		host = host[:i]
	}
	if address, ok := strings.CutPrefix(host, "["); ok {
		address, ok = strings.CutSuffix(address, "]")
		return ok && madeOf(address, isLowerHex, "ABCDEF:")
	}
	for label := range strings.SplitSeq(host, ".") {
		if !madeOf(label, isAlphaNum, "-") || label[0] == '-' || label[len(label)-1] == '-' {
			return false
		}
	}
	return true
}

// validPath accepts runs of lower-case letters and digits joined by "/", ".", "_", "__" or dashes.
func validPath(path string) bool {
	if path == "" || len(path) > maxNameLength || !isLowerNum(path[0]) || !isLowerNum(path[len(path)-1]) {
		return false
	}
	for i := 0; i < len(path); i++ {
		start := i
		for !isLowerNum(path[i]) {
			i++
		}
		switch separator := path[start:i]; separator {
		case "", "/", ".", "_", "__":
		default:
			if strings.Trim(separator, "-") != "" {
				return false
			}
		}
	}
	return true
}

func validTag(tag string) bool {
	return madeOf(tag, isAlphaNum, "_.-") && len(tag) <= maxTagLength && tag[0] != '.' && tag[0] != '-'
}

func validDigest(digest string) bool {
	algorithm, hex, _ := strings.Cut(digest, ":")
	return (algorithm == "sha256" && len(hex) == 64 || algorithm == "sha512" && len(hex) == 128) && madeOf(hex, isLowerHex, "")
}
