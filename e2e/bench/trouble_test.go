//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// trouble admits the workloads all at once, while a bystander that needs no registry is submitted
// again and again. Kyverno may fail to answer, but attestgate must get every one right.
func (b *bench) trouble(t *testing.T, prefix string, g *gate, workloads []*workload) []outcome {
	g.enforce(t, b.bothPolicySets(t))
	g.settle()
	g.resetPeak()
	bystander := newWorkload(simplePod("registry.example.com/bystander:v1"), true)
	var waits []outcome
	var over atomic.Bool
	var watching sync.WaitGroup
	watching.Go(func() {
		for done := false; !done; done = over.Load() {
			waits = append(waits, g.admit(bystander))
			time.Sleep(20 * time.Millisecond)
		}
	})
	outcomes := g.pass(workloads, len(workloads))
	over.Store(true)
	watching.Wait()

	unanswered, wanted := 0.0, append(slices.Clone(workloads), slices.Repeat([]*workload{bystander}, len(waits))...)
	for i, o := range slices.Concat(outcomes, waits) {
		if err := o.check(wanted[i]); o.err != nil && g.who == peer {
			unanswered++
		} else if err != nil && (g.who == ours || o.allowed) {
			t.Fatalf("%s: %v", g.who, err)
		}
	}
	b.figures.add(t, prefix+"slowest ms", g.who, slices.Max(latencies(outcomes)))
	b.figures.add(t, prefix+"timed out", g.who, unanswered)
	b.figures.add(t, prefix+"bystander's slowest ms", g.who, slices.Max(latencies(waits)))
	b.figures.add(t, prefix+"peak RSS MB", g.who, g.megabytes("VmHWM"))
	return outcomes
}

// flood is 500 admissions at once, on new connections.
func (b *bench) flood(t *testing.T) {
	policies, workloads := b.bothPolicySets(t), slices.Concat(b.varied(t, 300), b.usingImages(t, byDigest))
	warmUp(t, b.judges(), policies, workloads[300:])
	for _, g := range b.judges() {
		g.reconnect()
		b.trouble(t, "", g, workloads)
	}
}

func (b *bench) stall(t *testing.T) {
	b.brokenRegistry(t, func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
		case <-t.Context().Done():
		}
	})
}

// throttle has the registry answer 429 and 500 in turn.
func (b *bench) throttle(t *testing.T) {
	var answers atomic.Int64
	b.brokenRegistry(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader([]int{http.StatusTooManyRequests, http.StatusInternalServerError}[answers.Add(1)%2])
	})
}

// brokenRegistry submits 20 Pods whose signed images cannot be read.
func (b *bench) brokenRegistry(t *testing.T, fault http.HandlerFunc) {
	warmUp(t, b.judges(), b.bothPolicySets(t), []*workload{podOf(b.release(1)...)})
	defer b.registry.Intercept(nil)
	for _, g := range b.judges() {
		var pods []*workload
		for _, image := range b.release(20) {
			pods = append(pods, refusedPod(image))
		}
		var requests atomic.Int64
		b.registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			requests.Add(1)
			fault(w, r)
			return true
		})
		for _, o := range b.trouble(t, "", g, pods) {
			if g.who == ours && !strings.Contains(o.message, "could not check") {
				t.Fatalf("the denial does not name the outage: %s", o.message)
			}
		}
		b.figures.add(t, "requests", g.who, float64(requests.Load()))
	}
}

// manyImages is a Pod with 50 unseen tags.
func (b *bench) manyImages(t *testing.T) {
	warmUp(t, b.judges(), b.bothPolicySets(t), []*workload{podOf(b.release(1)...)})
	for _, g := range b.judges() {
		b.trouble(t, "", g, []*workload{podOf(b.release(50)...)})
	}
}

// largePods is a Pod of 1.5 MB, and then ten of them at once.
func (b *bench) largePods(t *testing.T) {
	image := b.release(1)[0]
	warmUp(t, b.judges(), b.bothPolicySets(t), []*workload{podOf(image)})
	pod := simplePod(byDigest(image))
	var env []object
	for i := range 10_000 {
		env = append(env, object{"name": fmt.Sprintf("SETTING_%05d", i), "value": fmt.Sprintf("%052d", i)})
	}
	at(pod, "spec")["containers"].([]object)[0]["env"], at(pod, "metadata")["name"] = env, "large"
	large := newWorkload(b.withDefaults(t, pod), true)
	t.Logf("the Pod has %d bytes", len(large.object))
	for _, g := range b.judges() {
		b.trouble(t, "one: ", g, []*workload{large})
		b.trouble(t, "ten: ", g, slices.Repeat([]*workload{large}, 10))
	}
}
