//go:build limits && linux

package limits

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const indexType = "application/vnd.oci.image.index.v1+json"

// answering has a registry of its own reply to the paths that hold a word, unless reply returns false.
func (in inputs) answering(word string, reply func(http.ResponseWriter, *http.Request) bool) *verifytest.Registry {
	r := in.registry()
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		return strings.Contains(request.URL.Path, word) && reply(w, request)
	})
	return r
}

func (in inputs) attestedWith(r *verifytest.Registry, evidence func(registry.Image) verifytest.Evidence) []string {
	image := r.PushImage("app:v1")
	r.Attach(image, evidence(image))
	return in.verify("sbom", image)
}

func numberOf(request *http.Request) int {
	n, _ := strconv.Atoi(request.URL.Query().Get("n"))
	return n
}

func init() { trials = append(trials, replyTrials...) }

var replyTrials = []trial{
	{"service reply", 4 << 20, 4<<20 + 1, "larger than 4 MiB", func(in inputs, size int) []string {
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, padded(list(variable, size/(len(variable)+1)-1), size))
		}))
		in.Cleanup(service.Close)
		return in.apply("context: [{name: v, apiCall: {service: {url: '"+service.URL+"'}}}], validate: {"+denyIf("{{ length(v) }}")+"}", workload)
	}},
	{"manifest of signatures", 16<<20 - 4096, 16<<20 + 1, "more than 16777216", func(in inputs, size int) []string {
		return in.attestedWith(in.registry(), func(image registry.Image) verifytest.Evidence {
			e := signer.Attestation(image, verifytest.Legacy, "sbom", nil)
			e.Annotations["padding"] = strings.Repeat("x", size)
			return e
		})
	}},
	{"subjects", 1024, 1025, "more than 1024 subjects", func(in inputs, count int) []string {
		return in.attestedWith(in.registry(), func(image registry.Image) verifytest.Evidence {
			subjects := list(`{"digest":{"sha256":"`+strings.TrimPrefix(image.Digest, "sha256:")+`"}}`, count)
			return signer.Statement(verifytest.Legacy, "sbom", []byte(`{"predicateType":"sbom","subject":`+subjects+`}`))
		})
	}},
	{"signatures in one piece", 32, 33, "more than 32 signatures", func(in inputs, count int) []string {
		return in.attestedWith(in.registry(), func(image registry.Image) verifytest.Evidence {
			e := signer.Attestation(image, verifytest.Legacy, "sbom", nil)
			var envelope map[string]json.RawMessage
			must(0, json.Unmarshal(e.Layer, &envelope))
			envelope["signatures"] = []byte(list(strings.Trim(string(envelope["signatures"]), "[]"), count))
			e.Layer = must(json.Marshal(envelope))
			return e
		})
	}},
	{"signature payload", 1<<20 - 1024, 1<<20 + 1, "more than 1048576", func(in inputs, size int) []string {
		r := in.registry()
		image := r.PushImage("app:v1")
		r.Sign(image, signer, verifytest.Legacy, map[string]string{"padding": strings.Repeat("x", size)})
		return in.verify("", image)
	}},
	{"pages of referrers", 50, 51, "more than 50 pages", func(in inputs, pages int) []string {
		r := in.answering("/referrers/", func(w http.ResponseWriter, request *http.Request) bool {
			if next := numberOf(request) + 1; next < pages {
				w.Header().Set("Link", fmt.Sprintf(`<%s?n=%d>; rel="next"`, request.URL.Path, next))
			}
			w.Header().Set("Content-Type", indexType)
			fmt.Fprint(w, `{"schemaVersion":2,"manifests":[]}`)
			return true
		})
		return in.attestedWith(r, func(image registry.Image) verifytest.Evidence {
			return signer.Attestation(image, verifytest.Legacy, "sbom", nil)
		})
	}},
	{"redirects", 5, 6, "more than 5 redirects", func(in inputs, count int) []string {
		return in.verify("", signedImages(in.answering("/blobs/", func(w http.ResponseWriter, request *http.Request) bool {
			if numberOf(request) < count {
				http.Redirect(w, request, fmt.Sprint(request.URL.Path, "?n=", numberOf(request)+1), http.StatusTemporaryRedirect)
			}
			return numberOf(request) < count
		}), 1)...)
	}},
	{"trust file", 4 << 20, 4<<20 + 1, "larger than 4194304 bytes", func(in inputs, size int) []string {
		return append(in.apply(named, workload), "--trusted-root", in.file(padded(string(sigstore.TrustedRoot()), size)))
	}},
}
