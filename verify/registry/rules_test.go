package registry

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// The addresses are only judged here; nothing is dialled.
func TestG28_FencedAddresses(t *testing.T) {
	fence, _ := NewFence("127.0.0.1/32")
	for address, fenced := range map[string]bool{
		"127.0.0.1": false, "::ffff:127.0.0.1": false, "10.0.0.1": false, "192.0.2.1": false, "2001:db8::1": false, "64:ff9b::192.0.2.1": false,
		"127.0.0.2": true, "::1": true, "0.0.0.0": true, "0.1.2.3": true, "::": true, "169.254.169.254": true, "::ffff:169.254.169.254": true,
		"64:ff9b::169.254.169.254": true, "fe80::1%eth0": true, "fd00:ec2::254": true, "100.100.100.200": true, "168.63.129.16": true,
	} {
		if err := fence.check(netip.MustParseAddr(address)); (err != nil) != fenced {
			t.Errorf("%s: got %v", address, err)
		}
	}
	if _, err := NewFence("127.0.0.1"); err == nil {
		t.Error("an address with no prefix length was taken")
	}
}

func TestG29_WhichEntriesApply(t *testing.T) {
	for _, c := range []struct {
		entry, image string
		applies      bool
	}{
		{"example.com", "example.com/app", true},
		{"https://Example.com/v2/", "example.com/app", true},
		{"https://index.docker.io/v1/", "nginx", true},
		{"docker.io/library", "nginx", true},
		{"*.example.com", "a.example.com/app", true},
		{"*.example.com:5000", "a.example.com:5000/app", true},
		{"example.com/team", "example.com/team/app", true},
		{"[::1]:5000", "[::1]:5000/app", true},
		{"example.com", "example.com.evil.test/app", false},
		{"example.com", "evil-example.com/app", false},
		{"example.com", "a.example.com/app", false},
		{"example.com", "evil.test/example.com/app", false},
		{"example.com", "example.com:5000/app", false},
		{"example.com:5000", "example.com:50001/app", false},
		{"*.example.com", "a.b.example.com/app", false},
		{"example.*", "example.com.evil.test/app", false},
		{"example.*.*", "example.com:5000/app", false},
		{"example.com/team", "example.com/other/app", false},
		{"https://index.docker.io/v1/", "example.com/app", false},
		{"", "nginx", false},
	} {
		image, _ := ParseImage(c.image)
		if got := appliesTo(c.entry, image); got != c.applies {
			t.Errorf("%q for %s: got %v", c.entry, c.image, got)
		}
	}
}

func TestParseChallenge(t *testing.T) {
	for header, want := range map[string]challenge{
		`Bearer realm="https://a/token",service="s",scope="repository:a:pull,push"`: {"https://a/token", "s", "repository:a:pull,push"},
		`bearer Service=s, Realm="https://a/t?x=1,y"`:                               {"https://a/t?x=1,y", "s", ""},
		`Basic realm="r", Bearer realm="https://a/token"`:                           {"https://a/token", "", ""},
		`Basic realm="Bearer tokens are not used"`:                                  {},
	} {
		if got := parseChallenge(http.Header{"Www-Authenticate": {header}}); got != want {
			t.Errorf("%s: got %+v", header, got)
		}
	}
}

// FuzzPullSecret wants a login to go to a host only if its entry names that host or has a wildcard.
func FuzzPullSecret(f *testing.F) {
	f.Add(`{"auths": {"https://example.com/v2/team": {"auth": "YTpi"}}}`, "example.com/team/app")
	f.Add(`{"*.example.com:5000": {"username": "a", "password": "b"}, "[": 7}`, "a.example.com:5000/app")
	f.Fuzz(func(t *testing.T, config, reference string) {
		image, err := ParseImage(reference)
		if err != nil {
			return
		}
		logins, _ := matchDockerConfig([]byte(config), image)
		if text := strings.ToLower(config); len(logins) > 0 && !strings.ContainsAny(text, `*?[\`) && !strings.Contains(text, image.Registry) {
			t.Errorf("%s gave a login for %s", config, image.Registry)
		}
	})
}

// FuzzChallenge wants a realm to come only from a Bearer challenge.
func FuzzChallenge(f *testing.F) {
	f.Add(`Basic realm="r", Bearer realm="https://a/token",service=s,scope="a,\"b"`)
	f.Fuzz(func(t *testing.T, header string) {
		got := parseChallenge(http.Header{"Www-Authenticate": {header}})
		_, offered, _ := strings.Cut(strings.ToLower(header), "bearer ")
		if got.realm != "" && !strings.Contains(offered, "realm") || len(got.realm)+len(got.service)+len(got.scope) > len(header) {
			t.Errorf("%q gave %+v", header, got)
		}
	})
}

func TestNextPage(t *testing.T) {
	page, _ := url.Parse("https://a/v2/app/referrers/d?n=1")
	for header, want := range map[string]string{
		`<?last=b>; rel="next"`:                      "https://a/v2/app/referrers/d?last=b",
		`</first>; rel=prev, <d?last=b,c>;REL=Next`:  "https://a/v2/app/referrers/d?last=b,c",
		`<https://b/p>; title="x"; rel="last next"`:  "https://b/p",
		`</archive>; rel="next-archive"`:             "",
		`</archive>; rel=next-archive, </p>; rel=up`: "",
	} {
		if got, ok := nextPage(&reply{url: page, header: http.Header{"Link": {header}}}); ok != (want != "") || ok && got.String() != want {
			t.Errorf("%s: got %v", header, got)
		}
	}
}
