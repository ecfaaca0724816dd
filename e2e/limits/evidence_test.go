//go:build limits && linux

package limits

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	// evidenceMiB is the chart's memory limit, less the 368 MiB that requests may hold and 80 for policies.
	evidenceMiB = 1024 - 368 - 80
	// heapMiB is half of what the chart gives Go.
	heapMiB = 409
	// component takes 527 bytes decoded, by the verifier's estimate.
	component = `{"name":"example.com/module","version":"v1.2.3","purl":"pkg:golang/example.com/module@v1.2.3"}`
)

var sigstore = verifytest.NewSigstore()

// sbom has components, which a condition reads, and files, which none does.
func sbom(components, files int) json.RawMessage {
	return json.RawMessage(`{"components":` + list(component, components) + `,"files":` + list(component, files) + `}`)
}

// attested wants a logged attestation on each image, and reads its components. The collector is set as in the gate.
func (in inputs) attested(by *verifytest.Signer, images ...registry.Image) []string {
	var containers []string
	for i, image := range images {
		containers = append(containers, fmt.Sprintf(`{"name":"c%d","image":%q}`, i, image))
	}
	rule := fmt.Sprintf(`verifyImages: [{imageReferences: ['*'], attestations: [{type: sbom, attestors: [{entries: [{keys: {publicKeys: %q}}]}],
  conditions: [{all: [{key: "{{ length(components) }}", operator: GreaterThan, value: 0}]}]}]}]`, by.PublicKey())
	apply := in.apply(rule, pod(`"containers":[`+strings.Join(containers, ",")+"]"))
	return append([]string{"/usr/bin/env", "GOGC=100", fmt.Sprintf("GOMEMLIMIT=%dMiB", heapMiB)}, append(apply, "--trusted-root", in.file(string(sigstore.TrustedRoot())))...)
}

func init() {
	trials = append(trials, trial{"attestation decoded", 190_000, 192_000, "more than 96 MiB decoded", func(in inputs, count int) []string {
		r, by := in.registry(), sigstore.KeySigner()
		image := r.PushImage("app:v1")
		r.Attest(image, by, verifytest.Bundle, "sbom", sbom(count, 1))
		return in.attested(by, image)
	}})
}

// TestLimitsTogether gives one Pod many images whose evidence is at the limits, over two registries.
func TestLimitsTogether(t *testing.T) {
	const largest = (48<<20 - 16<<10) / (len(component) + 1)
	for _, c := range []struct {
		name                      string
		images, components, files int
		// padding is the size of an annotation beside the attestation.
		padding int
	}{
		{"attestations of 64 MiB", 6, 1, largest, 0},
		{"attestations of 10 MB read whole", 16, 105_000, 1, 0},
		{"attestations at the decoded limit", 8, 190_000, 1, 0},
		{"attestations at both limits", 8, 190_000, largest - 190_000, 0},
		{"attestations in manifests of 16 MiB", 24, 1, 1, 16<<20 - 16<<10},
	} {
		t.Run(c.name, func(t *testing.T) {
			in, by := inputs{t}, sigstore.KeySigner()
			registries := []*verifytest.Registry{in.registry(), in.registry()}
			var images []registry.Image
			for i := range c.images {
				r, format := registries[i%2], verifytest.Legacy
				if c.padding == 0 && i%4 >= 2 {
					format = verifytest.Bundle
				}
				images = append(images, r.PushImage(fmt.Sprint("app:", i)))
				e := by.Attestation(images[i], format, "sbom", sbom(c.components, c.files))
				e.Annotations["padding"] = strings.Repeat("x", c.padding)
				r.Attach(images[i], e)
			}
			var seconds float64
			var peak int
			must(fmt.Sscanf(in.cost(in.attested(by, images...), ""), "%f s, %d MiB", &seconds, &peak))
			if t.Logf("%d images: %.2f s, %d MiB", c.images, seconds, peak); peak > evidenceMiB {
				t.Errorf("that is more than %d MiB", evidenceMiB)
			}
		})
	}
}
