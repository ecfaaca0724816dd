//go:build bench

package bench

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/registry"
)

func (b *bench) varied(t *testing.T, n int) []*workload {
	return b.workloads(t, generator{Rand: random(1)}, n)
}

// usingImages returns 200 workloads that use 50 new, signed images.
func (b *bench) usingImages(t *testing.T, reference func(registry.Image) string) []*workload {
	return b.workloads(t, generator{Rand: random(2), images: b.release(50), reference: reference, alwaysHardened: true}, 200)
}

// judges are the gates without the floor.
func (b *bench) judges() []*gate { return b.gates[:len(b.gates)-1] }

func (b *bench) podSecurity(t *testing.T) {
	policies, workloads := pssPolicies(t), b.varied(t, 300)
	var sizes []float64
	denied := 0
	for _, w := range workloads {
		if sizes = append(sizes, float64(len(w.head)+len(w.object))); !w.allowed {
			denied++
		}
	}
	t.Logf("the median review has %.0f bytes, and %d of %d are denied", median(sizes), denied, len(workloads))
	warmUp(t, b.gates, policies, workloads)
	for _, g := range b.gates {
		got := g.steady(t, workloads, *steadyTime)
		b.figures.add(t, "CPU ms", g.who, got.cpuMillis)
		b.figures.add(t, "per second", g.who, got.perSecond)
		b.figures.add(t, "p99 ms", g.who, got.p99Millis)
	}
}

func (b *bench) podSecurityTenfold(t *testing.T) {
	b.steadyCPU(t, copies(pssPolicies(t), 10), b.varied(t, 60), *steadyTime)
}

func (b *bench) steadyCPU(t *testing.T, policies []object, workloads []*workload, least time.Duration) {
	warmUp(t, b.gates, policies, workloads)
	for _, g := range b.gates {
		b.figures.add(t, "CPU ms", g.who, g.steady(t, workloads, least).cpuMillis)
	}
}

// throughAPIServer times dry-run creates, one at a time. Its floor is a namespace that no webhook covers.
func (b *bench) throughAPIServer(t *testing.T) {
	policies := pssPolicies(t)
	for _, g := range b.gates {
		cluster, in := g.cluster, namespace
		if g.who == floor {
			cluster, in = b.gates[0].cluster, harness.Namespace
		}
		g.enforce(t, policies)
		var times []float64
		for i, manifests := 0, (generator{Rand: random(1)}); i < 200; i++ {
			manifest, posture, _ := manifests.manifest(i)
			o := &unstructured.Unstructured{Object: clone(manifest)}
			o.SetNamespace(in)
			began := time.Now()
			err := cluster.Client.Create(t.Context(), o, client.DryRunAll)
			times = append(times, millis(time.Since(began)))
			if posture != hardened && g.who != floor {
				err = harness.Refused(err, "was blocked")
			}
			harness.Must(t, err)
		}
		b.figures.add(t, "median ms", g.who, median(times))
	}
}

func (b *bench) warmDigest(t *testing.T) {
	warmUp(t, b.judges(), b.provenancePolicy(), b.badPods())
	b.steadyCPU(t, b.provenancePolicy(), b.usingImages(t, byDigest), *steadyTime)
}

func (b *bench) warmTag(t *testing.T) {
	workloads := b.usingImages(t, byTag)
	b.steadyCPU(t, b.provenancePolicy(), workloads, *steadyTime)
	several := slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return len(w.pinned) < 2 })
	for _, g := range b.gates {
		b.figures.add(t, "solo ms", g.who, median(latencies(g.checkedPass(t, workloads[:21], 1))))
		b.figures.add(t, "solo ms, 2 or more images", g.who, median(latencies(g.checkedPass(t, several[:11], 1))))
	}
}

func (b *bench) cold(t *testing.T) {
	warmUp(t, b.gates, b.provenancePolicy(), []*workload{podOf(b.release(1)...)})
	for _, g := range b.gates {
		var times, requests, series []float64
		for range 7 {
			pod := podOf(b.release(3)...)
			all, inSeries := b.countRequests(func() { times = append(times, latencies(g.checkedPass(t, []*workload{pod}, 1))...) })
			requests, series = append(requests, all), append(series, inSeries)
		}
		b.figures.add(t, "ms", g.who, median(times))
		b.figures.add(t, "requests", g.who, median(requests))
		b.figures.add(t, "requests in series", g.who, median(series))
	}
}

func (b *bench) storm(t *testing.T) {
	const pods = 100
	warmUp(t, b.gates, b.provenancePolicy(), []*workload{podOf(b.release(1)...)})
	for _, g := range b.gates {
		// The API server's connections are kept alive, so they are opened first.
		g.checkedPass(t, slices.Repeat([]*workload{podOf(b.release(1)...)}, pods), pods)
		var slowest, requests []float64
		for range 3 {
			same := slices.Repeat([]*workload{podOf(b.release(1)...)}, pods)
			all, _ := b.countRequests(func() { slowest = append(slowest, slices.Max(latencies(g.checkedPass(t, same, pods)))) })
			requests = append(requests, all)
		}
		b.figures.add(t, "requests", g.who, median(requests))
		b.figures.add(t, "slowest ms", g.who, median(slowest))
	}
}

// countRequests returns how many requests the registry got during work, and the longest chain of them that do not overlap.
func (b *bench) countRequests(work func()) (all, inSeries float64) {
	var mu sync.Mutex
	var last time.Time
	b.registry.Intercept(func(http.ResponseWriter, *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		if all++; time.Since(last) >= registryDelay {
			inSeries, last = inSeries+1, time.Now()
		}
		return false
	})
	work()
	b.registry.Intercept(nil)
	mu.Lock()
	defer mu.Unlock()
	return all, inSeries
}

func (b *bench) memory(t *testing.T) {
	policies, workloads := b.bothPolicySets(t), b.usingImages(t, byDigest)
	varied := b.varied(t, 20)
	violator := varied[slices.IndexFunc(varied, func(w *workload) bool { return !w.allowed })]
	for _, g := range b.gates {
		g.enforce(t, policies)
	}
	for _, g := range b.gates {
		var times []float64
		for range 3 {
			times = append(times, millis(g.firstRightAnswer(t, violator)))
			g.settle()
		}
		b.figures.add(t, "ms to first right answer", g.who, median(times))
	}
	time.Sleep(20 * time.Second)
	for _, g := range b.gates {
		b.figures.add(t, "idle private MB", g.who, g.megabytes("RssAnon"))
		b.figures.add(t, "idle RSS MB", g.who, g.megabytes("VmRSS"))
	}
	for _, g := range b.gates {
		g.checkedPass(t, slices.Repeat(workloads, 3), 32)
		b.figures.add(t, "peak RSS MB", g.who, g.megabytes("VmHWM"))
	}
}
