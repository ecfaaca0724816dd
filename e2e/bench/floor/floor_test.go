//go:build bench

// Package floor does the least that any gate must, to show what the machine allows.
// It is a program of its own, built with go test -c, so that it links next to nothing.
//
//	floor serve ADDRESS CERTIFICATE KEY REGISTRY   decodes each review, fetches unseen evidence and allows
//	floor fetch IMAGE...                           makes the requests that checking a signature needs
package floor

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
)

var (
	client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}
	// These hold a func() string each: by repository, by tag while it is being resolved, and by digest.
	tokens, heads, evidence sync.Map
)

func TestMain(*testing.M) {
	switch args := os.Args[1:]; {
	case len(args) == 5 && args[0] == "serve":
		log.Fatal(http.ListenAndServeTLS(args[1], args[2], args[3], gate(args[4])))
	case len(args) > 1 && args[0] == "fetch":
		host, _, _ := strings.Cut(args[1], "/")
		request(http.MethodGet, "http://"+host+"/v2/", "")
		each(args[1:], func(image string) { fetch(image, ".sig") })
	}
}

func gate(registry string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			Request struct {
				UID    string
				Object map[string]any
			}
		}
		body, _ := io.ReadAll(r.Body)
		if err := json.Unmarshal(body, &review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if r.URL.Path == "/mutate" {
			each(images(review.Request.Object, registry), func(image string) { fetch(image, ".sig", ".att") })
		}
		fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":true}}`, review.Request.UID)
	}
}

// images returns those that are in the registry and may need a request.
func images(object map[string]any, registry string) (found []string) {
	spec := object["spec"].(map[string]any)
	if template, ok := spec["template"].(map[string]any); ok {
		return images(template, registry)
	}
	for _, container := range spec["containers"].([]any) {
		image := container.(map[string]any)["image"].(string)
		_, digest, _ := strings.Cut(image, "@")
		if _, seen := evidence.Load(digest); !seen && strings.HasPrefix(image, registry) {
			found = append(found, image)
		}
	}
	return found
}

func fetch(image string, suffixes ...string) {
	name, digest, _ := strings.Cut(image, "@")
	host, path, _ := strings.Cut(name, "/")
	repository, tag, _ := strings.Cut(path, ":")
	base := "http://" + host + "/v2/" + repository
	token := once(&tokens, repository, func() string {
		var reply struct{ Token string }
		_, body := request(http.MethodGet, "http://"+host+"/token?scope=repository:"+repository+":pull", "")
		_ = json.Unmarshal(body, &reply)
		return reply.Token
	})
	if digest == "" {
		digest = once(&heads, image, func() string {
			defer heads.Delete(image)
			header, _ := request(http.MethodHead, base+"/manifests/"+tag, token)
			return header.Get("Docker-Content-Digest")
		})
	}
	once(&evidence, digest, func() string {
		each(suffixes, func(suffix string) {
			var manifest struct{ Layers []struct{ Digest string } }
			_, body := request(http.MethodGet, base+"/manifests/"+strings.Replace(digest, ":", "-", 1)+suffix, token)
			if err := json.Unmarshal(body, &manifest); err != nil || len(manifest.Layers) == 0 {
				log.Fatalf("%s has no %s", image, suffix)
			}
			request(http.MethodGet, base+"/blobs/"+manifest.Layers[0].Digest, token)
		})
		return ""
	})
}

func once(results *sync.Map, key string, load func() string) string {
	result, _ := results.LoadOrStore(key, sync.OnceValue(load))
	return result.(func() string)()
}

func each(items []string, do func(string)) {
	var group sync.WaitGroup
	for _, item := range items {
		group.Go(func() { do(item) })
	}
	group.Wait()
}

func request(method, url, token string) (http.Header, []byte) {
	r, _ := http.NewRequest(method, url, nil)
	r.Header.Set("Authorization", "Bearer "+token)
	reply, err := client.Do(r)
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return reply.Header, body
}
