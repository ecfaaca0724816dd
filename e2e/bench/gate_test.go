//go:build bench

package bench

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

// gate is an admission webhook under measurement. Its process outlives a case.
type gate struct {
	who     string
	cluster *harness.Cluster // nil for the floor
	home    string           // the namespace of its Lease
	command func() *exec.Cmd
	// flags are added to the command at its next start.
	flags             []string
	metrics, profiler string

	run      *testing.T
	process  *harness.Process
	policies []byte
	caller
}

func newAttestgate(t *testing.T) *gate {
	g := &gate{who: ours, run: t, home: harness.Namespace, metrics: harness.FreeAddress(t)}
	g.cluster = harness.NewCluster(t, harness.Path("charts", "attestgate", "crds"))
	g.cluster.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
	if *profiling {
		g.profiler = harness.FreeAddress(t)
	}
	address := harness.FreeAddress(t)
	g.command = func() *exec.Cmd {
		return exec.Command(harness.Binary(), "serve", "--kubeconfig", g.cluster.Kubeconfig, "--listen", address, "--webhook-url", "https://"+address,
			"--metrics-listen", g.metrics, "--pprof-listen", g.profiler, "--allow-network", "127.0.0.0/8", "--allow-http-registry")
	}
	return g
}

// newKyverno gives Kyverno its fastest settings: a cache that holds every image, and no reports, events, metrics or logs.
func newKyverno(t *testing.T) *gate {
	g := &gate{who: peer, run: t, home: "kyverno", cluster: harness.NewCluster(t, yamlFiles(t, *kyvernoCRDs)...)}
	g.cluster.Apply(t, `{apiVersion: v1, kind: Namespace, metadata: {name: `+namespace+`}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: kyverno}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kyverno, name: kyverno}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kyverno, name: kyverno-metrics}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "kyverno:admission-controller"}}`)
	g.command = func() *exec.Cmd {
		cmd := exec.Command(*kyvernoServer, "--kubeconfig", g.cluster.Kubeconfig,
			"--serverIP=127.0.0.1:9443", "--webhookServerHost=127.0.0.1", "--metricsHost=127.0.0.1",
			"--caSecretName=ca", "--tlsSecretName=tls", "--backgroundServiceAccountName=background", "--reportsServiceAccountName=reports",
			"--imageVerifyCacheMaxSize=100000", "--admissionReports=false", "--disableMetrics=true", "-v=0",
			"--omitEvents=PolicyApplied,PolicySkipped,PolicyViolation,PolicyError")
		cmd.Env = []string{"HOME=" + t.TempDir(), "KYVERNO_ROLE_NAME=kyverno:admission-controller", "METRICS_CONFIG=kyverno-metrics", "KYVERNO_SVC=kyverno-svc",
			"INIT_CONFIG=kyverno", "KYVERNO_NAMESPACE=kyverno", "KYVERNO_SERVICEACCOUNT_NAME=kyverno", "KYVERNO_DEPLOYMENT=kyverno", "KYVERNO_POD_NAME=kyverno"}
		return cmd
	}
	return g
}

func newFloor(t *testing.T, registry string) *gate {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Must(t, err)
	address := harness.FreeAddress(t)
	args := []string{"serve", address, harness.WriteFile(t, "tls.crt", string(certificate)), harness.WriteFile(t, "tls.key", string(key)), registry}
	g := &gate{who: floor, run: t, command: func() *exec.Cmd { return exec.Command(*floorPath, args...) }}
	g.floorURL, g.roots = "https://"+address, x509.NewCertPool()
	g.roots.AppendCertsFromPEM(certificate)
	return g
}

// enforce returns once the gate is at rest with exactly these policies. New ones get a new process.
func (g *gate) enforce(t *testing.T, policies []object) {
	text := append(encode(policies), encode(g.flags)...)
	if bytes.Equal(text, g.policies) {
		return
	}
	g.stop()
	if g.cluster == nil {
		g.start(t)
		g.routeFloor(bytes.Contains(text, []byte(`"verifyImages"`)) || bytes.Contains(text, []byte(`"mutate"`)))
	} else {
		g.store(t, policies)
		g.start(t)
		for ready := 0; ready < len(policies); {
			harness.Eventually(t, func() error { return g.moreReady(t, &ready) })
			time.Sleep(time.Duration(len(policies)-ready) * 5 * time.Millisecond) // a long list is dear to ask for
		}
		g.settle()
		harness.Eventually(t, func() error { return g.route(t.Context(), g.cluster.Client) })
	}
	harness.Eventually(t, func() error { return g.admit(newWorkload(simplePod("example.com/probe:v1"), true)).err })
	g.policies = text
}

// store replaces the cluster's policies while no gate runs.
func (g *gate) store(t *testing.T, policies []object) {
	for _, kind := range []client.Object{&admissionregistrationv1.MutatingWebhookConfiguration{},
		&admissionregistrationv1.ValidatingWebhookConfiguration{}, &unstructured.Unstructured{Object: clusterPolicy("")}} {
		harness.Must(t, g.cluster.Client.DeleteAllOf(t.Context(), kind))
	}
	var group errgroup.Group
	group.SetLimit(4)
	for _, p := range policies {
		group.Go(func() error {
			return g.cluster.Client.Create(t.Context(), &unstructured.Unstructured{Object: clone(p)})
		})
	}
	harness.Must(t, group.Wait())
}

// moreReady counts the policies that are Ready, and returns an error unless there are more than before.
func (g *gate) moreReady(t *testing.T, count *int) error {
	if g.process.Exited() {
		t.Fatalf("%s exited:\n%s", g.who, g.process.Output())
	}
	list := &unstructured.UnstructuredList{Object: clusterPolicy("")}
	harness.Must(t, g.cluster.Client.List(t.Context(), list))
	ready := 0
	for _, p := range list.Items {
		conditions, _ := at(p.Object, "status")["conditions"].([]any)
		if slices.ContainsFunc(conditions, func(c any) bool { return c.(object)["type"] == "Ready" && c.(object)["status"] == "True" }) {
			ready++
		}
	}
	if ready <= *count {
		return fmt.Errorf("%s has %d of %d policies ready", g.who, ready, len(list.Items))
	}
	*count = ready
	return nil
}

// start replaces the process, and waits for nothing.
func (g *gate) start(t *testing.T) time.Time {
	g.stop()
	if g.cluster != nil {
		harness.Must(t, g.cluster.Client.DeleteAllOf(t.Context(), &coordinationv1.Lease{}, client.InNamespace(g.home)))
	}
	cmd, began := g.command(), time.Now()
	cmd.Args = append(cmd.Args, g.flags...)
	g.process = harness.Start(g.run, cmd)
	return began
}

func (g *gate) stop() {
	if g.process != nil {
		g.process.Kill()
	}
}

// settle waits until the process uses under 5% of a core, so that no case pays for earlier work.
func (g *gate) settle() {
	const glance = 200 * time.Millisecond
	for range 100 {
		before := g.cpu()
		if time.Sleep(glance); g.cpu()-before < glance/20 {
			return
		}
	}
}

// cpu returns the user and system time that the process has used, by the clock that clock_getcpuclockid names.
func (g *gate) cpu() time.Duration {
	var now unix.Timespec
	must(0, unix.ClockGettime(int32(^g.process.PID()<<3|2), &now))
	return time.Duration(now.Nano())
}

// megabytes returns a field of /proc/PID/status: RssAnon, VmRSS or VmHWM.
func (g *gate) megabytes(field string) float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", g.process.PID())))
	return must(strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)) / 1024
}

// resetPeak makes VmHWM count from now.
func (g *gate) resetPeak() {
	must(0, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", g.process.PID()), []byte("5"), 0))
}
