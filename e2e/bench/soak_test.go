//go:build bench

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/attestgate/attestgate/e2e/harness"
)

const (
	soakInterval  = 25 * time.Millisecond // between admissions
	churnInterval = 3 * time.Second
	// The registry is down for outageTime of every outagePeriod, and fails one request in flakiness otherwise.
	outagePeriod, outageTime, flakiness = 100 * time.Second, 5 * time.Second, 25
	// A short lifetime lets the cache fill, renew and expire many times over.
	soakVerifyTTL = "1m"
	samples       = 40
)

var outage = regexp.MustCompile("could not check|not pinned")

// soak is a gate under mixed admissions, changing policies and a flaky registry.
type soak struct {
	*bench
	*gate
	admitted, refused, unchecked, faults, changes atomic.Int64
	// lastFault is when the registry last failed a request.
	lastFault atomic.Pointer[time.Time]
}

func TestSoak(t *testing.T) {
	b := newBench(t)
	s := &soak{bench: b, gate: b.gates[0]}
	policies := append(b.provenancePolicy(), parse(t, mutations)...)
	steady := append(b.usingImages(t, byTag), b.usingImages(t, byDigest)...)
	if *podSecurityDir != "" {
		policies, steady = append(policies, pssPolicies(t)...), append(steady, b.varied(t, 300)...)
	} else {
		t.Log("without POD_SECURITY, the Pod Security policies and their workloads are left out")
	}
	for range 20 {
		steady = append(steady, b.badPods()...)
	}
	s.flags = []string{"--verify-ttl", soakVerifyTTL}
	warmUp(t, b.gates, policies, steady)

	ctx, cancel := context.WithTimeout(t.Context(), *soakTime)
	defer cancel()
	began, cpu := time.Now(), s.cpu()
	s.lastFault.Store(&began)
	b.registry.Intercept(s.flaky(began))
	var group sync.WaitGroup
	var history []sample
	admissions, releases := random(3), random(4)
	group.Go(func() {
		every(ctx, soakInterval, func(int) {
			w := pick(admissions, steady...)
			if admissions.IntN(4) == 0 {
				w = w.as("CREATE", false, []byte("null"))
			}
			group.Go(func() { s.judge(t, w) })
		})
	})
	group.Go(func() { every(ctx, time.Second, func(int) { s.moveTag(t, releases) }) })
	group.Go(func() { every(ctx, *soakTime/samples, func(int) { history = append(history, s.sample(began)) }) })
	t.Run("churn", func(t *testing.T) { every(ctx, churnInterval, func(round int) { s.churn(t, round) }) })
	group.Wait()

	fmt.Println("\n| Minute | Private MB | Live heap MB | Goroutines | Open files | Cached results |\n|--:|--:|--:|--:|--:|--:|")
	for _, p := range history {
		fmt.Printf("| %.1f | %.1f | %.1f | %.0f | %.0f | %.0f |\n", p["minute"], p["private MB"], p["live heap MB"], p["goroutines"], p["open files"], p["cached results"])
	}
	t.Logf("%d admitted, %d refused, %d could not be checked; %d registry faults, %d policy changes; %.1f%% of a core", s.admitted.Load(), s.refused.Load(),
		s.unchecked.Load(), s.faults.Load(), s.changes.Load(), 100*(s.cpu()-cpu).Seconds()/time.Since(began).Seconds())
	if s.unchecked.Load() > s.admitted.Load()/5 {
		t.Error("the gate did not recover from the registry's faults")
	}
	checkFlat(t, history)
}

// every calls do at an interval until ctx ends.
func every(ctx context.Context, interval time.Duration, do func(round int)) {
	ticks := time.Tick(interval)
	for round := 0; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			do(round)
		}
	}
}

func (s *soak) flaky(began time.Time) func(http.ResponseWriter, *http.Request) bool {
	var mu sync.Mutex
	dice := random(5)
	return func(w http.ResponseWriter, _ *http.Request) bool {
		mu.Lock()
		roll := dice.IntN(4 * flakiness)
		mu.Unlock()
		if down := time.Since(began)%outagePeriod > outagePeriod-outageTime; !down && roll >= 4 {
			return false
		}
		defer func() { s.lastFault.Store(new(time.Now())) }()
		switch {
		case s.faults.Add(1)%4 == 0:
			w.WriteHeader(http.StatusTooManyRequests)
		case roll%3 == 0:
			w.WriteHeader(http.StatusInternalServerError)
		case roll%3 == 1:
			time.Sleep(2 * time.Second)
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			panic(http.ErrAbortHandler) // drops the connection
		}
		return true
	}
}

// judge allows one answer beside the right one: a refusal because the registry failed
// meanwhile. If it was back for the second phase, that is for a tag that is not pinned.
func (s *soak) judge(t *testing.T, w *workload) {
	began := time.Now()
	o := s.admit(w)
	switch err := o.check(w); {
	case !o.allowed && outage.MatchString(o.message) && s.lastFault.Load().After(began):
		s.unchecked.Add(1)
	case err != nil:
		t.Errorf("wrong verdict: %v", err)
	case o.allowed:
		s.admitted.Add(1)
	default:
		s.refused.Add(1)
	}
}

// moveTag points a tag at a new image, signed or not, which must be judged as such at once.
func (s *soak) moveTag(t *testing.T, dice *rand.Rand) {
	s.registry.Requests() // the registry's own log would grow without end
	image := s.registry.PushImage(fmt.Sprintf("moving/app-%d:latest", dice.IntN(10)))
	if dice.IntN(3) == 0 {
		s.judge(t, refusedPod(image))
	} else {
		s.judge(t, podOf(s.sign(image, s.signer, pick(dice, formats...), trustedBuilder)))
	}
}

// churn adds a policy under a new name, edits it and deletes it. Each state must decide
// the verdicts. A Pod is stored meanwhile, so that there is something to scan and report on.
func (s *soak) churn(t *testing.T, round int) {
	name := fmt.Sprint("churn-", round)
	labelled := func(value string, allowed bool) *workload {
		pod := simplePod("registry.example.com/churn:v1")
		at(pod, "metadata", "labels")["churn"] = value
		return newWorkload(pod, allowed)
	}
	pod := &unstructured.Unstructured{Object: clone(simplePod("registry.example.com/churn:v1"))}
	pod.SetName(name)
	pod.SetNamespace(namespace)
	harness.Must(t, s.cluster.Client.Create(t.Context(), pod))
	var stored *unstructured.Unstructured
	for _, values := range [][2]string{{"a", "b"}, {"b", "a"}} {
		stored = s.cluster.Apply(t, string(encode(forbiddingLabel(name, "churn", values[0]))))[0]
		s.cluster.WaitFor(t, stored, "Ready", metav1.ConditionTrue)
		s.judge(t, labelled(values[0], false))
		s.judge(t, labelled(values[1], true))
	}
	harness.Must(t, s.cluster.Client.Delete(t.Context(), stored))
	harness.Eventually(t, func() error { w := labelled("b", true); return s.admit(w).check(w) })
	harness.Must(t, s.cluster.Client.Delete(t.Context(), pod))
	s.changes.Add(3)
}

type sample map[string]float64

func (s *soak) sample(began time.Time) sample {
	metric := s.readMetrics()
	return sample{
		"minute": time.Since(began).Minutes(), "private MB": s.megabytes("RssAnon"), "live heap MB": metric("go_gc_heap_live_bytes") / (1 << 20),
		"goroutines": metric("go_goroutines"), "open files": metric("process_open_fds"), "cached results": metric("attestgate_cache_entries"),
	}
}

func (g *gate) readMetrics() func(name string) float64 {
	text := get("http://" + g.metrics + "/metrics")
	return func(name string) float64 {
		return must(strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + ` (\S+)`).FindSubmatch(text)[1]), 64))
	}
}

// checkFlat compares the last quarter of the run with the second, by when the caches have filled.
// An outage raises every figure for a while, but only a leak raises its lowest value.
func checkFlat(t *testing.T, history []sample) {
	quarter := func(n int, figure string) float64 {
		var values []float64
		for _, p := range history[(n-1)*len(history)/4 : n*len(history)/4] {
			values = append(values, p[figure])
		}
		return slices.Min(values)
	}
	for _, figure := range []string{"private MB", "live heap MB", "goroutines", "open files"} {
		early, late := quarter(2, figure), quarter(4, figure)
		if t.Logf("%s: at least %s in the second quarter, %s in the last", figure, number(early), number(late)); late > 1.2*early {
			t.Errorf("%s grew by more than a fifth", figure)
		}
	}
}
