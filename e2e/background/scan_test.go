//go:build e2e && bench

package background

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

var podSecurity = flag.String("pod-security", "", "the pod-security `folder` of github.com/kyverno/policies")

// Every other Pod meets the restricted profile.
const benchPod = `{apiVersion: v1, kind: Pod, metadata: {namespace: NS, name: web, labels: {app: web, tier: front, version: v1}}, spec: {
	securityContext: {runAsNonRoot: %t, seccompProfile: {type: RuntimeDefault}}, volumes: [{name: config, configMap: {name: web}}], containers: [
	{name: web, image: "example.com/web:1", ports: [{containerPort: 8080}], env: [{name: MODE, value: live}, {name: LEVEL, value: info}], volumeMounts: [{name: config, mountPath: /etc/web}],
	resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 128Mi}}, securityContext: {allowPrivilegeEscalation: %t, capabilities: {drop: [ALL]}}},
	{name: proxy, image: "example.com/proxy:1", readinessProbe: {httpGet: {path: /ready, port: 9090}}, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}`

// TestScanBenchmark is run by make bench-scan. It fails on a wrong count of reports or writes, and never on a time.
func TestScanBenchmark(t *testing.T) {
	var policies []string
	files, _ := filepath.Glob(filepath.Join(*podSecurity, "*", "*", "*.yaml"))
	for _, file := range files {
		name, level := filepath.Base(filepath.Dir(file)), filepath.Base(filepath.Dir(filepath.Dir(file)))
		if filepath.Base(file) == name+".yaml" && (level == "baseline" || level == "restricted") && name != "disallow-host-ports-range" {
			policies = append(policies, harness.ReadFile(t, file))
		}
	}
	if len(policies) != 17 {
		t.Fatalf("-pod-security %q has %d policies, want 17", *podSecurity, len(policies))
	}
	for _, pods := range []int{1000, 10_000} {
		t.Run(strconv.Itoa(pods), func(t *testing.T) { benchmarkScan(t, pods, strings.Join(policies, "\n---\n")) })
	}
}

func benchmarkScan(t *testing.T, count int, policies string) {
	c := harness.NewCluster(t, harness.Path("charts", "attestgate", "crds"))
	s := &scene{c, t, c.NewNamespace(t)}
	pods := harness.Objects(t, s.text(fmt.Sprintf(benchPod, true, false), fmt.Sprintf(benchPod, false, true)))
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range count {
		pod := pods[i%2].DeepCopy()
		pod.SetName(fmt.Sprint("web-", i))
		creating.Go(func() error { return c.Client.Create(ctx, pod) })
	}
	harness.Must(t, creating.Wait())

	separateCores(t)

	// The idle gate has the same policies, and no leader's work.
	c.Apply(t, policies)
	gate := c.StartGate(t, "--admission-only")
	idleUntil := time.Now().Add(15 * time.Second)
	idle := admit(t, c, gate, pods[0], func() bool { return time.Now().After(idleUntil) })
	gate.Stop()

	start := time.Now()
	gate = c.StartGateAt(t, gate.Address, "--log-level", "debug")
	scans := func(n int) func() bool {
		return func() bool { return strings.Count(gate.Output(), `"msg":"scanned","kind":"Pod"`) >= n }
	}
	busy := admit(t, c, gate, pods[0], scans(1))
	reports := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReportList"}}
	s.becomes(strconv.Itoa(count-1), func() string {
		harness.Must(t, c.Client.List(ctx, reports, client.Limit(1)))
		return fmt.Sprint(*reports.GetRemainingItemCount())
	})
	took, writes := time.Since(start), metric(t, gate, reportWrites)

	// Any change of the policies starts a scan.
	start = time.Now()
	s.apply(clusterPolicy("unrelated", "", needsTeam))
	admit(t, c, gate, pods[0], scans(2))
	again, rewrites := time.Since(start), metric(t, gate, reportWrites)-writes
	peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", gate.PID())))
	kib, _ := strconv.Atoi(peak[1])
	t.Logf("%d Pods: complete in %.1f s with %v writes; rescan in %.1f s with %v; %.1f CPU s; peak resident %d MiB; admission p50 and p99 %s idle, %s scanning",
		count, took.Seconds(), writes, again.Seconds(), rewrites, metric(t, gate, "process_cpu_seconds_total"), kib>>10, idle, busy)
	if int(writes) != count || rewrites != 0 {
		t.Error("want one write for each Pod, and none in the rescan")
	}
}

// separateCores gives the control plane half the cores, and this process and the gates it starts
// the others, as in a cluster. Otherwise the API server's work would be measured as the gate's delay.
func separateCores(t *testing.T) {
	pin := func(pid string, from, to int) {
		harness.Must(t, exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", fmt.Sprint(from, "-", to), pid).Run())
	}
	self, cores := strconv.Itoa(os.Getpid()), runtime.NumCPU()
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	var children []string
	for _, list := range lists {
		children = append(children, strings.Fields(harness.ReadFile(t, list))...)
	}
	if len(children) < 2 || cores < 2 {
		t.Fatalf("found %d cores and %d processes of the control plane", cores, len(children))
	}
	for _, child := range children {
		pin(child, cores/2, cores-1)
	}
	pin(self, 0, cores/2-1)
	t.Cleanup(func() { pin(self, 0, cores-1) })
	// In a container, Go runs at least two threads however small its CPU limit.
	t.Setenv("GOMAXPROCS", strconv.Itoa(max(2, cores/2)))
}

// admit sends the gate up to 100 reviews a second until done, and returns two quantiles of their times.
func admit(t *testing.T, c *harness.Cluster, gate *harness.Gate, pod object, done func() bool) string {
	roots := x509.NewCertPool()
	harness.Eventually(t, func() error {
		var configurations admissionregistrationv1.ValidatingWebhookConfigurationList
		harness.Must(t, c.Client.List(ctx, &configurations))
		if len(configurations.Items) == 0 || !roots.AppendCertsFromPEM(configurations.Items[0].Webhooks[0].ClientConfig.CABundle) {
			return fmt.Errorf("no webhook is registered")
		}
		return nil
	})
	caller := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	defer caller.CloseIdleConnections()
	text, _ := pod.MarshalJSON()
	review := fmt.Sprintf(`{"request":{"uid":"1","kind":{"version":"v1","kind":"Pod"},"resource":{"version":"v1","resource":"pods"},"namespace":%q,"operation":"CREATE","dryRun":true,"object":%s}}`, pod.GetNamespace(), text)
	var times []time.Duration
	for deadline := time.Now().Add(20 * time.Minute); len(times)%25 != 0 || len(times) == 0 || !done(); time.Sleep(10 * time.Millisecond) {
		start := time.Now()
		response, err := caller.Post("https://"+gate.Address+"/validate", "application/json", strings.NewReader(review))
		harness.Must(t, err)
		reply, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if times = append(times, time.Since(start)); !strings.Contains(string(reply), `"allowed":true`) || start.After(deadline) {
			t.Fatalf("after %d admissions: %s", len(times), reply)
		}
	}
	slices.Sort(times)
	return fmt.Sprintf("%.2f and %.2f ms", times[len(times)/2].Seconds()*1000, times[len(times)*99/100].Seconds()*1000)
}
