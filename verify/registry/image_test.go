package registry

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
)

var someDigest = "sha256:" + strings.Repeat("ab", 32)

var validImages = map[string]Image{
	"nginx":                                   {DockerHub, "nginx", "", ""},
	"library/nginx:1.27":                      {DockerHub, "library/nginx", "1.27", ""},
	"Index.Docker.IO/library/nginx":           {DockerHub, "library/nginx", "", ""},
	"registry-1.docker.io/nginx":              {DockerHub, "nginx", "", ""},
	"docker.io:443/nginx":                     {DockerHub, "nginx", "", ""},
	"registry.hub.docker.com/library/nginx":   {DockerHub, "library/nginx", "", ""},
	"my_org/a__b.c--d":                        {DockerHub, "my_org/a__b.c--d", "", ""},
	"localhost/app":                           {"localhost", "app", "", ""},
	"host:5000":                               {DockerHub, "host", "5000", ""},
	"[::1]:5000/app:V_1":                      {"[::1]:5000", "app", "V_1", ""},
	"GHCR.io:443/a/b:v1@" + someDigest:        {"ghcr.io:443", "a/b", "v1", someDigest},
	"example.com.evil.test/app@" + someDigest: {"example.com.evil.test", "app", "", someDigest},
}

var invalidImages = []string{
	"", " nginx", "nginx ", "Nginx", "Registry/app", "nginx:", "nginx@", "nginx:-a", "nginx:" + strings.Repeat("a", 129), "nginx@sha256:abc", "nginx@md5:" + someDigest[7:39],
	"nginx@" + strings.ToUpper(someDigest), "/app", "a.io/", "a.io//b", "a.io/../b", "a.io/a/./b", "a.io/a?b", "a.io/a#b", "a.io/a%2fb", "a.io/a___b",
	"user@a.io/app", "user:pass@a.io/app", "https://a.io/app", "a.io./app", "a..io/app", "-a.io/app", "a.io:x/app", "a.io:0443/app", "a_b.io/app", "[::1/app",
	"\u212Aubernetes.io/app", "a.io/" + strings.Repeat("a", 256),
}

func TestG6_ParseImage(t *testing.T) {
	for ref, want := range validImages {
		if got, err := ParseImage(ref); got != want || err != nil {
			t.Errorf("%s: got %#v, %v", ref, got, err)
		}
	}
	for _, ref := range invalidImages {
		if got, err := ParseImage(ref); err == nil {
			t.Errorf("%q: got %#v", ref, got)
		}
	}
}

func FuzzParseImage(f *testing.F) {
	for ref := range validImages {
		f.Add(ref)
	}
	for _, ref := range invalidImages {
		f.Add(ref)
	}
	f.Fuzz(func(t *testing.T, ref string) {
		image, err := ParseImage(ref)
		if err != nil {
			return
		}
		if again, err := ParseImage(image.String()); again != image {
			t.Fatalf("%q is %#v, and its text is %#v, %v", ref, image, again, err)
		}
		theirs, err := name.ParseReference(ref)
		if err != nil || ref != strings.ToLower(ref) || image.Registry == DockerHub && (strings.HasPrefix(ref, "registry") || strings.Contains(ref, ":443/")) || image.Registry == "localhost" {
			return
		}
		if repository := theirs.Context(); canonicalHost(repository.RegistryStr()) != image.Registry || repository.RepositoryStr() != image.Repository() || theirs.Identifier() != image.Identifier() {
			t.Fatalf("%q is %#v here and %s in go-containerregistry", ref, image, theirs.Name())
		}
	})
}

func BenchmarkParseImage(b *testing.B) {
	ref := "registry.example.com/team/app:v1.2.3@" + someDigest
	b.ReportAllocs()
	for b.Loop() {
		_, _ = ParseImage(ref)
	}
}
