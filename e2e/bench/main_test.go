//go:build bench

// Package bench measures the real programs beside their peers and the floor, and soaks the gate.
// Run it with make bench and make soak; docs/performance.md describes the cases.
package bench

import (
	"encoding/json"
	"flag"
	"io/fs"
	"math/rand/v2"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

var (
	floorPath      = flag.String("floor", "", "path of the program in floor/")
	kyvernoCLI     = flag.String("kyverno", "", "path of Kyverno's CLI")
	kyvernoServer  = flag.String("kyverno-server", "", "path of Kyverno's admission controller")
	kyvernoCRDs    = flag.String("kyverno-crds", "", "folder of Kyverno's CRDs")
	cosigns        = flag.String("cosign", "", "paths of cosign, separated by spaces; the fastest counts")
	podSecurityDir = flag.String("pod-security", "", "the pod-security folder of github.com/kyverno/policies")
	testsDir       = flag.String("tests", "", "folder of kyverno-test.yaml suites")
	seed           = flag.Uint64("seed", 1, "seed of the workloads")
	steadyTime     = flag.Duration("steady", 5*time.Second, "least time for which a steady case is measured")
	soakTime       = flag.Duration("soak", 20*time.Minute, "length of the soak")
	outDir         = flag.String("out", "", "folder for the results")
	profiling      = flag.Bool("profile", false, "save profiles of the gate in each steady case")
)

// Who a figure is of.
const (
	ours  = "attestgate"
	peer  = "peer"
	floor = "floor"
)

const (
	namespace     = "shop"
	registryDelay = 30 * time.Millisecond
)

func TestMain(m *testing.M) { harness.Main(m) }

// bench is what the cases of one run share.
type bench struct {
	// gates are attestgate, then Kyverno if it was given, then the floor.
	gates    []*gate
	registry *verifytest.Registry
	signer   *verifytest.Signer
	figures  figures

	pushed    int
	defaulted map[string]object
}

func newBench(t *testing.T) *bench {
	for _, device := range must(net.Interfaces()) {
		if device.Flags&net.FlagUp != 0 && device.Flags&net.FlagLoopback == 0 {
			t.Fatal("the peers reach for public services, so this needs a network namespace: allow unshare --net")
		}
	}
	b := &bench{
		registry: harness.NewRegistry(t, verifytest.RegistryOptions{Delay: registryDelay, Bearer: true}),
		signer:   verifytest.NewKeySigner(), defaulted: map[string]object{},
	}
	b.gates = []*gate{newAttestgate(t)}
	return b
}

func TestBench(t *testing.T) {
	b := newBench(t)
	if *kyvernoServer != "" {
		b.gates = append(b.gates, newKyverno(t))
	} else {
		t.Log("without KYVERNO_SERVER, the gate is measured beside the floor alone")
	}
	b.gates = append(b.gates, newFloor(t, b.registry.Host))
	// Neighbours with the same policies share their processes.
	for _, c := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"pss", b.podSecurity}, {"api-server", b.throughAPIServer}, {"pss10x", b.podSecurityTenfold},
		{"warm-digest", b.warmDigest}, {"warm-tag", b.warmTag}, {"cold", b.cold}, {"storm", b.storm},
		{"memory", b.memory},
		{"flood", b.flood}, {"stall", b.stall}, {"throttle", b.throttle}, {"many-images", b.manyImages}, {"large-pods", b.largePods},
		{"verify", b.verify}, {"apply", b.apply}, {"test", b.test},
		{"update", b.update}, {"stored", b.stored}, {"cel", b.cel}, {"pod-security-rule", b.podSecurityRule}, {"mutate", b.mutate}, {"foreach", b.foreach},
		{"evidence", b.evidence}, {"sbom", b.sbom}, {"many-policies", b.manyPolicies}, {"many-files", b.manyFiles}, {"library", b.library},
	} {
		t.Run(c.name, c.run)
	}
	b.figures.report(t)
}

// random gives the same numbers for a purpose whichever cases run.
func random(purpose uint64) *rand.Rand { return rand.New(rand.NewPCG(*seed, purpose)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type object = map[string]any

func encode(value any) []byte { return must(json.Marshal(value)) }

func decode(text []byte) (value object) {
	must(0, json.Unmarshal(text, &value))
	return value
}

func clone(value object) object { return decode(encode(value)) }

// at returns the object that lies at a path of keys.
func at(value object, path ...string) object {
	for _, key := range path {
		value, _ = value[key].(object)
	}
	return value
}

func parse(t testing.TB, manifests string) (objects []object) {
	for _, o := range harness.Objects(t, manifests) {
		objects = append(objects, o.Object)
	}
	return objects
}

func yamlFiles(t testing.TB, folder string) (files []string) {
	harness.Must(t, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".yaml" {
			files = append(files, path)
		}
		return err
	}))
	return files
}
