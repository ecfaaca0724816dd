//go:build e2e

// Package background tests scans, reports, generate and mutate-existing against a real API server.
package background

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var ctx = context.Background()

type object = *unstructured.Unstructured

// scene is one test's view of the cluster, with a namespace that manifests call NS.
type scene struct {
	*harness.Cluster
	t  testing.TB
	ns string
}

func newScene(t testing.TB, labels ...string) *scene {
	c := harness.Shared(t)
	return &scene{c, t, c.NewNamespace(t, labels...)}
}

var placeholder = regexp.MustCompile(`\bNS\b`)

func (s *scene) text(documents ...string) string {
	return placeholder.ReplaceAllString(strings.ReplaceAll(strings.Join(documents, "\n---\n"), "\t", " "), s.ns)
}

// apply returns the first document as stored, once the policies among them are Ready.
func (s *scene) apply(documents ...string) object {
	s.t.Helper()
	return s.Install(s.t, s.text(documents...))[0]
}

// named returns a stub of an object in the core group.
func (s *scene) named(kind, namespace, name string) object {
	return harness.Objects(s.t, s.text(fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {namespace: %q, name: %q}}", kind, namespace, name)))[0]
}

func (s *scene) configMap(name string) object { return s.named("ConfigMap", "NS", name) }

func configMap(name, metadata, data string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, data: {%s}, metadata: {namespace: NS, name: %s, %s}}", data, name, metadata)
}

func clusterPolicy(name, spec string, rules ...string) string {
	return fmt.Sprintf("{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: %s}, spec: {rules: [%s], %s}}", name, strings.Join(rules, ", "), spec)
}

// get returns nil for an object that does not exist.
func (s *scene) get(stub object) object {
	s.t.Helper()
	live := stub.DeepCopy()
	err := s.Client.Get(ctx, client.ObjectKeyFromObject(stub), live)
	if apierrors.IsNotFound(err) {
		return nil
	}
	harness.Must(s.t, err)
	return live
}

func (s *scene) delete(stub object) {
	s.t.Helper()
	harness.Must(s.t, s.Client.Delete(ctx, stub))
}

func (s *scene) tryPatch(stub object, patch string) error {
	return s.Client.Patch(ctx, stub.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch)))
}

func (s *scene) patch(stub object, patch string) {
	s.t.Helper()
	harness.Must(s.t, s.tryPatch(stub, patch))
}

const gone = "(no object)"

// field prints a field of an object as it is now.
func (s *scene) field(stub object, path ...string) string {
	live := s.get(stub)
	if live == nil {
		return gone
	}
	value, _, _ := unstructured.NestedFieldNoCopy(live.Object, path...)
	return fmt.Sprint(value)
}

func (s *scene) becomes(want string, got func() string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if now := got(); now != want {
			return fmt.Errorf("got %q, want %q", now, want)
		}
		return nil
	})
}

func (s *scene) awaitData(stub object, want string) {
	s.t.Helper()
	s.becomes(want, func() string { return s.field(stub, "data") })
}

func (s *scene) hasData(stub object, want string) {
	s.t.Helper()
	if got := s.field(stub, "data"); got != want {
		s.t.Errorf("%s has %s, want %s", stub.GetName(), got, want)
	}
}

func reportOf(owner object) object {
	report := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport"}}
	if report.SetNamespace(owner.GetNamespace()); owner.GetNamespace() == "" {
		report.SetKind("ClusterPolicyReport")
	}
	report.SetName(string(owner.GetUID()))
	return report
}

// results prints an object's report as policy=result, with a star for what came from admission.
func (s *scene) results(owner object) string {
	report := s.get(reportOf(owner))
	if report == nil {
		return gone
	}
	entries, _, _ := unstructured.NestedSlice(report.Object, "results")
	var words []string
	for _, entry := range entries {
		entry := entry.(map[string]any)
		word := fmt.Sprint(entry["policy"], "=", entry["result"])
		if entry["properties"].(map[string]any)["process"] == "admission review" {
			word += "*"
		}
		words = append(words, word)
	}
	return strings.Join(slices.Compact(words), " ")
}

func (s *scene) awaitResults(owner object, want string) {
	s.t.Helper()
	s.becomes(want, func() string { return s.results(owner) })
}

// awaitEvent waits for an event on an object that holds some words.
func (s *scene) awaitEvent(on object, words string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		var events corev1.EventList
		harness.Must(s.t, s.Client.List(ctx, &events, client.MatchingFields{"involvedObject.uid": string(on.GetUID())}))
		var messages []string
		for _, event := range events.Items {
			messages = append(messages, event.Action+": "+event.Message)
		}
		if all := strings.Join(messages, "\n"); !strings.Contains(all, s.text(words)) {
			return fmt.Errorf("no event with %q in:\n%s", words, all)
		}
		return nil
	})
}

// records counts the gate's Secrets of one sort: trigger or generated.
func (s *scene) records(sort string) string {
	var secrets corev1.SecretList
	harness.Must(s.t, s.Client.List(ctx, &secrets, client.InNamespace(harness.Namespace)))
	return strconv.Itoa(len(slices.DeleteFunc(secrets.Items, func(secret corev1.Secret) bool { return !strings.HasPrefix(secret.Name, "attestgate-"+sort+"-") })))
}

func (s *scene) awaitRecords(sort, want string) {
	s.t.Helper()
	s.becomes(want, func() string { return s.records(sort) })
}

// awaitLedger waits until the leader has saved some progress, which it does a moment after making it.
func (s *scene) awaitLedger(fragment string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		var ledger corev1.Secret
		err := s.Client.Get(ctx, client.ObjectKey{Namespace: harness.Namespace, Name: "attestgate-ledger"}, &ledger)
		if saved := string(ledger.Data["record.json"]); err == nil && !strings.Contains(saved, fragment) {
			err = fmt.Errorf("the ledger lacks %s", fragment)
		}
		return err
	})
}

func metric(t testing.TB, gate *harness.Gate, series string) float64 {
	t.Helper()
	text, err := gate.Get("/metrics")
	harness.Must(t, err)
	_, rest, found := strings.Cut(text, "\n"+series+" ")
	if !found {
		t.Fatalf("there is no metric %s", series)
	}
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	harness.Must(t, err)
	return value
}

const reportWrites = `attestgate_background_writes_total{what="report"}`

// startPair starts a leader and then a follower. The API server calls only the follower.
func (s *scene) startPair() (leader, follower *harness.Gate) {
	address := harness.FreeAddress(s.t)
	leader = s.StartGate(s.t, "--webhook-url", "https://"+address, "--shutdown-delay", "0")
	s.becomes("1", func() string { return fmt.Sprint(metric(s.t, leader, "attestgate_leader")) })
	return leader, s.StartGateAt(s.t, address)
}

// refuseConfigMaps makes the API server refuse new ConfigMaps in NS that the gate has allowed.
// Quotas are checked after every webhook.
func (s *scene) refuseConfigMaps() (lift func()) {
	quota := s.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: NS, name: none}, spec: {hard: {configmaps: "0"}}}`)
	harness.Must(s.t, s.Client.Status().Patch(ctx, quota, client.RawPatch(types.MergePatchType, []byte(`{"status":{"hard":{"configmaps":"0"},"used":{"configmaps":"0"}}}`))))
	create := func() error {
		_, err := s.Create(s.t, s.text(configMap("probe", "", "")), client.DryRunAll)
		return err
	}
	harness.Eventually(s.t, func() error { return harness.Refused(create(), "exceeded quota") })
	return func() {
		s.delete(quota)
		harness.Eventually(s.t, create)
	}
}
