//go:build limits && linux

package limits

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	named    = "validate: {pattern: {metadata: {name: '?*'}}}"
	labelled = "mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}"
	variable = `{"name":"SOME_SETTING","value":"some-value"}`
)

var signer = verifytest.NewKeySigner()

func pod(spec string) string {
	return `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web"},"spec":{` + spec + `}}`
}

func list(item string, count int) string { return "[" + strings.Repeat(item+",", count-1) + item + "]" }
func root(pairs int) int                 { return int(math.Sqrt(float64(pairs))) }
func nest(depth int) string              { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
func padded(text string, size int) string {
	return text + strings.Repeat(" ", size-len(text))
}

// workload is a Pod of about 2 KB.
var workload = pod(`"containers":[{"name":"web","image":"web:1","env":` + list(variable, 40) + `}]`)

func denyIf(key string) string {
	return fmt.Sprintf("deny: {conditions: [{key: %q, operator: Equals, value: never}]}", key)
}

func (in inputs) policy(rule string) string {
	return in.file(`{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p, annotations: {pod-policies.kyverno.io/autogen-controllers: none}},
  spec: {validationFailureAction: Enforce, rules: [{name: r, match: {resources: {kinds: [Pod]}}, ` + rule + `}]}}`)
}

func (in inputs) apply(rule, resources string) []string {
	return []string{os.Getenv("ATTESTGATE_BINARY"), "apply", in.policy(rule), "--resource", in.file(resources)}
}

func (in inputs) admit(path, rule, object string, size int) []string {
	review := `{"request":{"uid":"1","kind":{"version":"v1","kind":"Pod"},"operation":"CREATE","object":` + object + `}}`
	return []string{os.Args[0], "handle", in.policy(rule), in.file(padded(review, max(size, len(review)))), path}
}

func (in inputs) registry() *verifytest.Registry {
	r := verifytest.NewRegistry(verifytest.RegistryOptions{})
	in.Cleanup(r.Close)
	return r
}

// verify wants a signature on each image, or with a type an attestation.
func (in inputs) verify(predicateType string, images ...registry.Image) []string {
	entry := fmt.Sprintf("attestors: [{entries: [{keys: {publicKeys: %q, rekor: {ignoreTlog: true}}}]}]", signer.PublicKey())
	if predicateType != "" {
		entry = "attestations: [{type: " + predicateType + ", " + entry + "}]"
	}
	var containers []string
	for i, image := range images {
		containers = append(containers, fmt.Sprintf(`{"name":"c%d","image":%q}`, i, image.WithDigest("")))
	}
	return in.apply("verifyImages: [{imageReferences: ['*'], "+entry+"}]", pod(`"containers":[`+strings.Join(containers, ",")+"]"))
}

func signedImages(r *verifytest.Registry, count int) (images []registry.Image) {
	for i := range count {
		images = append(images, r.PushImage(fmt.Sprint("app:", i)))
		r.Sign(images[i], signer, verifytest.Legacy, nil)
	}
	return images
}

var trials = []trial{
	{"review size", 37 << 20, 37<<20 + 1, "larger than 38797312 bytes", func(in inputs, size int) []string {
		return in.admit("/mutate", labelled, pod(`"containers":[{"env":`+list(variable, (min(size, 7<<20)-500)/(len(variable)+1))+`}]`), size)
	}},
	{"review nesting", 10_000, 10_001, "cannot read the AdmissionReview", func(in inputs, depth int) []string {
		return in.admit("/mutate", labelled, pod(`"a":`+nest(depth-4)), 0)
	}},
	{"file size", 256 << 20, 256<<20 + 1, "larger than 256 MiB", func(in inputs, size int) []string {
		return in.apply(named, padded(strings.Repeat(workload+"\n", size/(len(workload)+1)), size))
	}},
	{"YAML document size", 64 << 20, 64<<20 + 1, "larger than 64 MiB", func(in inputs, size int) []string {
		item := "- " + pod(`"a":"`+strings.Repeat("x", 2000)+`"`) + "\n"
		return in.apply(named, padded("kind: List\nitems:\n"+strings.Repeat(item, size/len(item)-1), size))
	}},
	{"YAML document marks", 4_999_000, 5_001_000, "punctuation marks", func(in inputs, marks int) []string {
		return in.apply(named, "---\n"+pod(`a: `+list("a", marks)))
	}},
	{"file nesting", 256, 257, "nested more than 256 levels", func(in inputs, depth int) []string {
		return in.apply(named, "---\n"+pod(`a: `+nest(depth-1)))
	}},
	{"YAML aliases", 500, 510, "aliases expand to more than 16 MiB", func(in inputs, uses int) []string {
		return in.apply(named, pod("a: &a "+list("a", 1000)+", b: "+list("*a ", uses)))
	}},
	{"images", 256, 257, "more than 256 images", func(in inputs, count int) []string {
		return in.verify("", signedImages(in.registry(), count)...)
	}},
	{"signatures", 1000, 1001, "more than 1000 entries", func(in inputs, count int) []string {
		r, stranger := in.registry(), verifytest.NewKeySigner()
		image := r.PushImage("app:v1")
		for i := range count - 1 {
			r.Sign(image, stranger, verifytest.Legacy, map[string]string{"n": fmt.Sprint(i)})
		}
		r.Sign(image, signer, verifytest.Legacy, nil)
		return in.verify("", image)
	}},
	{"attestation size", 64<<20 - 4096, 64<<20 + 4096, "more than 67108864", func(in inputs, size int) []string {
		r := in.registry()
		image, component := r.PushImage("app:v1"), map[string]string{"name": "example.com/module", "version": "v1.2.3", "purl": "pkg:golang/example.com/module@v1.2.3"}
		const componentBytes = 95
		r.Attest(image, signer, verifytest.Legacy, "sbom", slices.Repeat([]any{component}, size*3/4/componentBytes))
		return in.verify("sbom", image)
	}},
	{"requests at once", 128, 256, "", func(in inputs, count int) []string {
		r := in.registry()
		var open atomic.Int32
		var full sync.Once
		r.Intercept(func(http.ResponseWriter, *http.Request) bool {
			defer open.Add(-1)
			if now := open.Add(1); now > 128 {
				in.Error("more than 128 requests at once")
			} else if now == 128 {
				full.Do(func() { in.Logf("%d images reached 128 requests at once", count) })
			}
			time.Sleep(100 * time.Millisecond)
			return false
		})
		return in.verify("", signedImages(r, count)...)
	}},
	{"JMESPath work", 8_000, 8_300, "too costly", func(in inputs, count int) []string {
		// Each item is weighed with the thousand numbers in it.
		return in.admit("/validate", "context: [{name: big, variable: {jmesPath: request.object.spec.b}}], validate: {"+
			denyIf("{{ length(["+strings.Repeat("big,", count-1)+"big]) }}")+"}", pod(`"b":`+list("1", 1024)), 0)
	}},
	{"JMESPath nesting", 990, 1001, "nested", func(in inputs, depth int) []string {
		return in.apply("validate: {"+denyIf("{{ "+strings.Repeat("!", depth)+"request }}")+"}", workload)
	}},
	{"JMESPath size", 1<<20 - 16, 1<<20 + 1, "longer than 1048576 bytes", func(in inputs, size int) []string {
		return in.apply("validate: {"+denyIf("{{ '"+strings.Repeat("x", size)+"' }}")+"}", workload)
	}},
	{"JMESPath string", 16 << 20, 16<<20 + 1024, "too costly", func(in inputs, size int) []string {
		return in.admit("/validate", "validate: {"+denyIf("{{ length(replace_all(request.object.spec.a, 'x', request.object.spec.b)) }}")+"}",
			pod(`"a":"`+strings.Repeat("x", size/1024)+`","b":"`+strings.Repeat("y", 1024)+`"`), 0)
	}},
	{"patched object", 7, 8, "larger than 8 MiB", func(in inputs, copies int) []string {
		return in.admit("/mutate", "mutate: {foreach: [{list: request.object.spec.b, patchStrategicMerge: {spec: {'c{{ elementIndex }}': '{{ request.object.spec.a }}'}}}]}",
			pod(`"a":"`+strings.Repeat("x", 1<<20-1024)+`","b":`+list("1", max(copies, 1))), 0)
	}},
	{"patch path", 1000, 1001, "more than 1000 steps", func(in inputs, steps int) []string {
		return in.admit("/mutate", `mutate: {patchesJson6902: '[{op: add, path: "{{ request.object.spec.a }}", value: 1}]'}`, pod(`"a":"`+strings.Repeat("/b", steps)+`"`), 0)
	}},
	{"CEL work", 1_980_000, 2_010_000, "cost limit exceeded", func(in inputs, pairs int) []string {
		return in.admit("/validate", "validate: {cel: {expressions: [{expression: 'object.spec.a.all(x, object.spec.a.all(y, x == y))'}]}}", pod(`"a":`+list("1", root(pairs))), 0)
	}},
	{"foreach elements", 1413 * 1413, 1414 * 1414, "more than 2000000 elements", func(in inputs, pairs int) []string {
		return in.admit("/validate", "validate: {foreach: [{list: request.object.spec.a, foreach: [{list: request.object.spec.a, "+denyIf("{{ element }}")+"}]}]}", pod(`"a":`+list("1", root(pairs))), 0)
	}},
	{"pairs", 2800 * 2800, 2900 * 2900, "too many pairs", func(in inputs, pairs int) []string {
		containers := make([]string, root(pairs))
		for i := range containers {
			containers[i] = fmt.Sprintf(`{"name":"c%04d"}`, i)
		}
		return in.admit("/mutate", "mutate: {foreach: [{list: request.object.spec.containers, patchStrategicMerge: {spec: {containers: [{(name): '{{ element.name }}', tty: true}]}}}]}",
			pod(`"containers":[`+strings.Join(containers, ",")+"]"), 0)
	}},
	{"failing fields", 500_000, 530_000, "failed at path", func(in inputs, count int) []string {
		violator := pod(`"a":` + list("1", count))
		review := `{"request":{"uid":"1","kind":{"version":"v1","kind":"Pod"},"operation":"UPDATE","object":` + violator + `,"oldObject":` + violator + `}}`
		return []string{os.Args[0], "handle", in.policy("validate: {pattern: {spec: {a: [0]}}}"), in.file(review), "/validate"}
	}},
	{"value size", 8<<20 - 1024, 8<<20 + 8, "8 MiB", func(in inputs, size int) []string {
		return in.admit("/validate", "validate: {"+denyIf(strings.Repeat("{{ request.object.spec.a }}", 8))+"}", pod(`"a":"`+strings.Repeat("x", size/8)+`"`), 0)
	}},
	{"context size", 127, 129, "more than 128 MiB", func(in inputs, count int) []string {
		var entries, reads string
		for i := range count {
			entries += fmt.Sprintf("{name: v%d, variable: {value: 'x{{ request.object.spec.a }}'}}, ", i)
			reads += fmt.Sprintf("{{ type(v%d) }}", i)
		}
		return in.admit("/validate", "context: ["+entries+"], validate: {"+denyIf(reads)+"}", pod(`"a":"`+strings.Repeat("x", 1<<20)+`"`), 0)
	}},
	{"patches", 63, 65, "more than 64 MiB", func(in inputs, count int) []string {
		return in.admit("/mutate", "mutate: {foreach: [{list: request.object.spec.b, patchStrategicMerge: {spec: {c: 'x{{ request.object.spec.a }}'}}}]}",
			pod(`"a":"`+strings.Repeat("x", 1<<20)+`","b":`+list("1", count)), 0)
	}},
}
