//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// The cases here have no target. They look for a cost that is out of line, or that grows faster than its input.

var sizes = []struct {
	name   string
	factor int
}{{small, 1}, {tenfold, 10}}

func briefly() time.Duration { return *steadyTime / 5 }

// ruleKind measures some policies beside the peer, and then with ten times the containers.
func (b *bench) ruleKind(t *testing.T, policies []object, alwaysHardened bool) {
	for _, size := range sizes {
		gates := b.gates[:1]
		if size.name == small {
			gates = b.judges()
		}
		workloads := b.workloads(t, generator{Rand: random(1), size: size.factor, alwaysHardened: alwaysHardened}, 24)
		warmUp(t, gates, policies, workloads)
		for _, g := range gates {
			cpu := g.steady(t, workloads, briefly()).cpuMillis
			if size.name == small {
				b.figures.add(t, "CPU ms", g.who, cpu)
			}
			if g.who == ours {
				b.figures.add(t, "CPU ms, by containers", size.name, cpu)
			}
		}
	}
}

func (b *bench) cel(t *testing.T) {
	pssPolicies(t)
	policies := podSecurityPolicies(t, *podSecurityDir+"-cel")
	if len(policies) == 0 {
		t.Skip("left out: it needs the folder pod-security-cel beside POD_SECURITY")
	}
	b.ruleKind(t, policies, false)
}

func (b *bench) podSecurityRule(t *testing.T) {
	b.ruleKind(t, []object{clusterPolicy("restricted", object{"validate": object{"podSecurity": object{"level": "restricted", "version": "latest"}}})}, false)
}

func (b *bench) mutate(t *testing.T) { b.ruleKind(t, parse(t, mutations), true) }

func (b *bench) foreach(t *testing.T) {
	b.ruleKind(t, []object{clusterPolicy("settings", object{"validate": object{"message": "A setting looks like a password.", "foreach": []object{{
		"list": "request.object.spec.containers", "foreach": []object{{"list": "element.env", "deny": object{"conditions": object{"any": []object{
			{"key": "{{ contains(to_lower(element.name), 'password') }}", "operator": "Equals", "value": true},
		}}}}},
	}}}})}, true)
}

// update changes a label of each workload. Kyverno sees only those that break no rule, since
// under a deny rule it refuses an existing violation, which attestgate lets through.
func (b *bench) update(t *testing.T) {
	policies, updates := pssPolicies(t), map[bool][]*workload{}
	for _, w := range b.varied(t, 60) {
		u := w.as("UPDATE", true, w.object)
		u.object, u.allowed = bytes.Replace(w.object, []byte(`"labels":{`), []byte(`"labels":{"reviewed":"yes",`), 1), true
		updates[w.allowed] = append(updates[w.allowed], u)
	}
	b.steadyCPU(t, policies, updates[true], briefly())
	b.figures.add(t, "CPU ms, existing violations", ours, b.gates[0].steady(t, updates[false], briefly()).cpuMillis)
}

// stored is pss with requests that are not dry runs. Its CPU includes the reports and events that follow.
func (b *bench) stored(t *testing.T) {
	var workloads []*workload
	for _, w := range b.varied(t, 300) {
		workloads = append(workloads, w.as("CREATE", false, []byte("null")))
	}
	g := b.gates[0]
	warmUp(t, b.gates[:1], pssPolicies(t), workloads)
	b.figures.add(t, "CPU ms", ours, g.steady(t, workloads, *steadyTime).cpuMillis)
	b.figures.add(t, "private MB", ours, g.megabytes("RssAnon"))
	g.policies = nil // what is still queued must not burden the next case
}

// evidence is the CPU that the first sight of an image costs, for each kind of signer and format.
func (b *bench) evidence(t *testing.T) {
	const subject, issuer, images = "release@example.com", "https://accounts.example.com", 40
	g, sigstore := b.gates[0], verifytest.NewSigstore()
	g.flags = []string{"--trusted-root", harness.WriteFile(t, "root.json", string(sigstore.TrustedRoot()))}
	defer func() { g.flags = nil }()
	for _, kind := range []struct {
		name     string
		signer   *verifytest.Signer
		attestor object
	}{
		{"key", b.signer, b.keyAttestor()},
		{"keyless", sigstore.Keyless(subject, issuer, nil), object{"keyless": object{"subject": subject, "issuer": issuer}}},
	} {
		g.enforce(t, b.imagePolicy(kind.attestor, provenanceType, "builder.id", trustedBuilder))
		for _, format := range formats {
			var pods []*workload
			for range inFlight + images {
				pods = append(pods, podOf(b.sign(b.push(), kind.signer, format, trustedBuilder)))
			}
			g.checkedPass(t, pods[:inFlight], inFlight)
			before := g.cpu()
			waits := latencies(g.checkedPass(t, pods[inFlight:], inFlight))
			b.figures.add(t, fmt.Sprintf("%s, %s: CPU ms", kind.name, format), ours, millis(g.cpu()-before)/images)
			b.figures.add(t, fmt.Sprintf("%s, %s: ms", kind.name, format), ours, median(waits))
		}
	}
}

// sbom verifies attestations of 1 and of 10 MB, with a condition on a small field and then with one on
// the whole list of components. The second keeps the list, so that not all of the large ones fit the cache.
func (b *bench) sbom(t *testing.T) {
	const predicateType, images, cacheLimit = "https://cyclonedx.org/bom", 7, 128 << 20
	g := b.gates[0]
	for _, size := range sizes {
		var components []object
		for i := range 5000 * size.factor {
			name := fmt.Sprintf("library-%06d", i)
			components = append(components, object{"type": "library", "name": name, "version": "1.2.3", "purl": "pkg:golang/example.com/" + name + "@1.2.3",
				"hashes": []object{{"alg": "SHA-1", "content": fmt.Sprintf("%056x", i)}}})
		}
		predicate := json.RawMessage(encode(object{"bomFormat": "CycloneDX", "components": components}))
		var pods []*workload
		for range images {
			image := b.push()
			b.registry.Sign(image, b.signer, verifytest.Legacy, nil)
			b.registry.Attest(image, b.signer, verifytest.Legacy, predicateType, predicate)
			pods = append(pods, podOf(image))
		}
		for _, read := range []struct{ name, field, value string }{
			{"one field: ", "bomFormat", "CycloneDX"}, {"all components: ", "components[?name == 'library-000007'] | [0].version", "1.2.3"},
		} {
			g.enforce(t, b.imagePolicy(b.keyAttestor(), predicateType, read.field, read.value))
			b.figures.add(t, read.name+"first sight ms", size.name, median(latencies(g.checkedPass(t, pods, 1))))
			b.figures.add(t, read.name+"seen again ms", size.name, median(latencies(g.checkedPass(t, pods, 1))))
			cached := g.readMetrics()("attestgate_cache_bytes")
			if cached > cacheLimit {
				t.Errorf("the cache holds %.0f bytes", cached)
			}
			b.figures.add(t, read.name+"cached MB", size.name, cached/(1<<20))
			b.figures.add(t, read.name+"peak RSS MB", size.name, g.megabytes("VmHWM"))
		}
	}
}

// manyPolicies loads 100 and 1,000 policies, and edits one.
func (b *bench) manyPolicies(t *testing.T) {
	g, workloads := b.gates[0], b.varied(t, 60)
	for _, size := range sizes {
		policies := append(copies(pssPolicies(t), 6*size.factor)[:100*size.factor-1], forbiddingLabel("edited", "team", "none"))
		g.enforce(t, policies)
		b.figures.add(t, "ms to first right answer", size.name, millis(g.firstRightAnswer(t, newWorkload(simplePod("example.com/app:v1"), true))))
		g.settle()
		b.figures.add(t, "private MB", size.name, g.megabytes("RssAnon"))
		b.figures.add(t, "CPU ms per admission", size.name, g.steady(t, workloads, briefly()).cpuMillis)

		g.settle()
		before, began := g.cpu(), time.Now()
		g.cluster.Apply(t, string(encode(forbiddingLabel("edited", "team", "red"))))
		red := newWorkload(simplePod("example.com/app:v1"), false)
		harness.Eventually(t, func() error { return g.admit(red).check(red) })
		b.figures.add(t, "ms from an edit to its verdict", size.name, millis(time.Since(began)))
		g.settle()
		b.figures.add(t, "CPU ms per edit", size.name, millis(g.cpu()-before))
	}
	g.policies = nil
}

// manyFiles runs pin and apply on 500 and 5,000 manifests, as people write them, that use 50 images.
func (b *bench) manyFiles(t *testing.T) {
	policies, images := writeYAML(t, "images", b.provenancePolicy()), b.release(50)
	for _, size := range sizes {
		folder, manifests, pinned := t.TempDir(), generator{Rand: random(2), images: images, reference: byTag}, map[string][]string{}
		for i := range 500 * size.factor {
			manifest, _, want := manifests.manifest(i)
			file := filepath.Join(folder, fmt.Sprint(i, ".yaml"))
			pinned[file] = want
			harness.Must(t, os.WriteFile(file, must(yaml.Marshal(manifest)), 0o600))
		}
		got := timeCommand(t, 1, 0, harness.Binary(), "pin", "--allow-http-registry", "--policy", policies, folder)
		b.figures.add(t, "pin ms", size.name, got.wallMillis)
		b.figures.add(t, "pin CPU ms", size.name, got.cpuMillis)
		for file, want := range pinned {
			for _, image := range want {
				if !strings.Contains(harness.ReadFile(t, file), image) {
					t.Fatalf("%s is not pinned in %s", image, file)
				}
			}
		}
		if *podSecurityDir != "" {
			got = timeCommand(t, 1, 1, harness.Binary(), "apply", writeYAML(t, "pod-security", pssPolicies(t)), "--resource", folder)
			b.figures.add(t, "apply CPU ms", size.name, got.cpuMillis)
		}
	}
}

// library is pss through the Go API, on objects that are already decoded.
func (b *bench) library(t *testing.T) {
	var policies []*policy.Policy
	for _, p := range pssPolicies(t) {
		var written api.Policy
		harness.Must(t, json.Unmarshal(encode(p), &written))
		policies = append(policies, must(policy.Compile(&written)))
	}
	set, engine := policy.NewSet(policies, nil), policy.Engine{}
	for _, size := range sizes {
		workloads := b.workloads(t, generator{Rand: random(1), size: size.factor}, 60)
		var requests []*policy.Request
		for _, w := range workloads {
			requests = append(requests, policy.NewRequest(must(policy.Decode(w.object))))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began, n := time.Now(), 0
		for ; time.Since(began) < briefly() || n%len(requests) != 0; n++ {
			allowed := true
			for _, result := range engine.Validate(t.Context(), set, requests[n%len(requests)]) {
				allowed = allowed && !result.Blocks()
			}
			if allowed != workloads[n%len(requests)].allowed {
				t.Fatalf("allowed is %v for %s", allowed, workloads[n%len(requests)].object)
			}
		}
		b.figures.add(t, "µs per Validate, by containers", size.name, 1000*millis(time.Since(began))/float64(n))
		runtime.ReadMemStats(&after)
		b.figures.add(t, "allocations", size.name, float64(after.Mallocs-before.Mallocs)/float64(n))
	}
}
