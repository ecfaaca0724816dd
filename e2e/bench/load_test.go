//go:build bench

package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/e2e/harness"
)

const inFlight = 8

// pass admits each workload once, with so many in flight.
func (g *gate) pass(workloads []*workload, inFlight int) []outcome {
	outcomes := make([]outcome, len(workloads))
	var next atomic.Int64
	var group sync.WaitGroup
	for range inFlight {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(workloads); i = int(next.Add(1)) - 1 {
				outcomes[i] = g.admit(workloads[i])
			}
		})
	}
	group.Wait()
	return outcomes
}

// checkedPass is pass that fails on a wrong answer. The floor only has to answer.
func (g *gate) checkedPass(t *testing.T, workloads []*workload, inFlight int) []outcome {
	t.Helper()
	outcomes := g.pass(workloads, inFlight)
	for i, o := range outcomes {
		if o.err != nil || g.who != floor {
			if err := o.check(workloads[i]); err != nil {
				t.Fatalf("%s: %v", g.who, err)
			}
		}
	}
	return outcomes
}

// warmUp has each gate enforce the policies and see the workloads, and fails unless they agree on each.
func warmUp(t *testing.T, gates []*gate, policies []object, workloads []*workload) {
	t.Helper()
	var first []outcome
	for _, g := range gates {
		g.enforce(t, policies)
		outcomes := g.checkedPass(t, workloads, inFlight)
		if g.who == ours {
			first = outcomes
		}
		for i := 0; g.who == peer && i < len(outcomes); i++ {
			if mine, theirs := first[i].summary(), outcomes[i].summary(); mine != theirs {
				t.Fatalf("the gates differ on %s\nattestgate: %s\nKyverno:    %s", workloads[i].object, mine, theirs)
			}
		}
	}
}

// throughput is what a steady load measured.
type throughput struct{ cpuMillis, perSecond, p99Millis float64 }

// steady repeats whole passes for at least the given time.
func (g *gate) steady(t *testing.T, workloads []*workload, least time.Duration) throughput {
	t.Helper()
	if g.profiler != "" {
		defer g.profile(t, least)()
	}
	var times []float64
	began, cpu := time.Now(), g.cpu()
	for time.Since(began) < least {
		times = append(times, latencies(g.checkedPass(t, workloads, inFlight))...)
	}
	n := float64(len(times))
	return throughput{millis(g.cpu()-cpu) / n, n / time.Since(began).Seconds(), quantile(times, 0.99)}
}

// profile starts to profile the CPU and then the heap, and returns a function that waits for both.
func (g *gate) profile(t *testing.T, length time.Duration) (wait func()) {
	var group sync.WaitGroup
	group.Go(func() {
		save := func(suffix, query string) {
			must(0, os.WriteFile(filepath.Join(*outDir, path.Base(t.Name())+suffix), get("http://"+g.profiler+"/debug/pprof/"+query), 0o644))
		}
		save(".cpu.pprof", fmt.Sprintf("profile?seconds=%.0f", max(length.Seconds(), 1)))
		save(".heap.pprof", "heap?gc=1")
	})
	return group.Wait
}

func get(url string) []byte {
	reply, err := http.Get(url)
	must(0, err)
	defer reply.Body.Close()
	return must(io.ReadAll(reply.Body))
}

// firstRightAnswer restarts the gate, and returns how long it takes to judge the workload as it should.
func (g *gate) firstRightAnswer(t *testing.T, w *workload) time.Duration {
	began := g.start(t)
	for {
		o := g.admit(w)
		if o.check(w) == nil || g.who == floor && o.err == nil {
			return time.Since(began)
		}
		if time.Since(began) > time.Minute {
			harness.Must(t, o.check(w))
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func latencies(outcomes []outcome) (times []float64) {
	for _, o := range outcomes {
		times = append(times, millis(o.took))
	}
	return times
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

func median(values []float64) float64 { return quantile(values, 0.5) }
