package registry_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// readAll makes each kind of call. None may panic or repeat what it was sent.
func readAll(t *testing.T, client *registry.Client, image registry.Image) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, describeErr := client.Describe(ctx, image.WithDigest(""), none, false)
	_, dataErr := client.ImageData(ctx, image.WithDigest(""), none)
	referrers, referrersErr := client.Referrers(ctx, image, none, registry.MaxListingBytes)
	errs := []error{describeErr, dataErr, referrersErr}
	for _, listed := range referrers[:min(len(referrers), 2)] {
		_, err := client.Referrer(ctx, image, none, listed)
		errs = append(errs, err)
	}
	for _, err := range errs {
		if text := fmt.Sprint(err); len(text) > 200 || strings.Contains(text, "MARK") || strings.Contains(text, "internal error") {
			t.Fatal(text)
		}
	}
}

// FuzzReplies has a working registry give its own answer to one kind of request, so that
// the steps before it succeed. SELF stands for the registry, and CHILD for an image in it.
func FuzzReplies(f *testing.F) {
	parts := []string{"", "/token", "HEAD", "/manifests/v1", "/manifests/sha256-", "/referrers/", "/blobs/"}
	index := `{"manifests":[{"digest":"CHILD","mediaType":"application/vnd.oci.image.index.v1+json"},{"digest":"CHILD","platform":{"os":"MARK"}}]}`
	for part := range uint8(len(parts)) {
		f.Add(part, 200, "Link", `<SELFv2/app/referrers/x?n=1>; rel="next"`, index)
		f.Add(part, 200, "Docker-Content-Digest", "sha512:"+strings.Repeat("ab", 64), `{"config":{"digest":"../MARK","size":-1},"layers":null}`)
		f.Add(part, 401, "WWW-Authenticate", `Bearer realm="SELFtoken?a=MARK",service="MARK",scope="MARK b"`, `{"token":7}`)
		f.Add(part, 200, "Content-Type", "text/MARK", `{"access_token":"MARK","expires_in":1e300}`)
		f.Add(part, 302, "Location", "%MARK", "MARK")
		f.Add(part, 200, "Link", "<%>; rel=next", `{"manifests":[{"platform":{"os":"MARK"},"digest":"MARK"}]}`)
		f.Add(part, 429, "Retry-After", "Fri, 31 Dec 2100 23:59:59 GMT", "")
		f.Add(part, 403, "Content-Encoding", "gzip", `{"errors":[{"message":"MARK"}]}`)
	}
	server := verifytest.NewRegistry(verifytest.RegistryOptions{Bearer: true})
	defer server.Close()
	image := server.PushImage("app:v1")
	expand := strings.NewReplacer("SELF", "http://"+server.Host+"/", "CHILD", image.Digest).Replace
	f.Fuzz(func(t *testing.T, part uint8, status int, header, value, body string) {
		// With no other host in a header, every request stays with this server.
		if status < 200 || status > 499 || strings.Contains(value, "//") || strings.ContainsAny(value, "\\\r\n") {
			return
		}
		server.Requests() // or they would pile up
		server.SetPassword("")
		answer(server, parts[int(part)%len(parts)], func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Retry-After", "3600")
			w.Header().Set(header, expand(value))
			w.WriteHeader(status)
			fmt.Fprint(w, expand(body))
		})
		defer server.CloseConnections()
		readAll(t, must(registry.New(server.Options())), image)
	})
}

// FuzzLayout reads a layout with any index and one blob, which the index may name as CHILD.
func FuzzLayout(f *testing.F) {
	f.Add(`{"manifests":[{"digest":"CHILD","annotations":{"kind":"dev.cosignproject.cosign/image"}},{"digest":"../MARK","annotations":{"kind":"sigs"}}]}`, `{"config":{"digest":"MARK"}}`)
	f.Add(`{"manifests":[{"digest":"CHILD","annotations":{"org.opencontainers.image.ref.name":"app:v1"}}]}`, `{"subject":{"digest":"sha256:`+strings.Repeat("ab", 32)+`"}}`)
	f.Add(`{"manifests":[{"digest":"CHILD"}]}`, `MARK`)
	f.Fuzz(func(t *testing.T, index, blob string) {
		dir, hex := t.TempDir(), fmt.Sprintf("%x", sha256.Sum256([]byte(blob)))
		must(0, os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o700))
		must(0, os.WriteFile(filepath.Join(dir, "blobs/sha256", hex), []byte(blob), 0o600))
		must(0, os.WriteFile(filepath.Join(dir, "index.json"), []byte(strings.ReplaceAll(index, "CHILD", "sha256:"+hex)), 0o600))
		if client, err := registry.New(registry.Options{Offline: true, Layouts: map[string]string{"app:v1": dir}}); err == nil {
			readAll(t, client, must(registry.ParseImage("app:v1@sha256:"+strings.Repeat("ab", 32))))
		}
	})
}
