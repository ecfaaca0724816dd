//go:build e2e

package background

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	needsTeam = `{name: team, match: {any: [{resources: {kinds: [ConfigMap], namespaces: [NS]}}]},
		validate: {message: needs a team, pattern: {metadata: {labels: {team: "?*"}}}}}`
	deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: NS, name: web}, spec: {replicas: 3, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "registry.tendtech.example/web:1", env: [{name: MODE, value: live}], %s}]}}}}`
)

func TestG30_AViolatorOfThePlatformIsReportedAndLeftRunning(t *testing.T) {
	platform := harness.Path("..", "shared", "platform")
	if _, err := os.Stat(platform); err != nil {
		t.Skip("left out: ../shared/platform is not there")
	}
	s := newScene(t, "tendtech.io/app=shop")
	s.apply(harness.ReadFile(t, filepath.Join(platform, "app-crd.yaml")), "{apiVersion: v1, kind: Namespace, metadata: {name: tendtech-system}}",
		fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: tendtech-system, name: release-key}, stringData: {cosign.pub: %q}}", verifytest.NewKeySigner().PublicKey()))
	web := s.apply(fmt.Sprintf(deployment, ""))
	expired := s.apply(`{apiVersion: tendtech.io/v1alpha1, kind: App, metadata: {namespace: NS, name: old}, spec: {image: "registry.tendtech.example/web:1", expiry: "2020-01-01T00:00:00Z"}}`)
	files, _ := filepath.Glob(filepath.Join(platform, "policies", "*", "policy.yaml"))
	preview, _ := exec.Command(harness.Binary(), append([]string{"apply", "--cluster", "--kubeconfig", s.Kubeconfig, "--namespace", s.ns},
		filepath.Join(platform, "policies", "requests-and-limits", "policy.yaml"))...).CombinedOutput()

	s.StartGate(t)
	var policies []string
	for _, file := range files {
		policies = append(policies, harness.ReadFile(t, file))
	}
	s.apply(policies...)
	// Neither the unsigned image nor the past expiry shows: those policies judge admissions only.
	s.awaitResults(web, "no-embedded-credentials=pass registry-only-images=pass requests-and-limits=fail")
	s.awaitResults(expired, "app-required-fields=fail registry-only-apps=pass")
	s.awaitEvent(web, "Resource Passed: policy requests-and-limits/autogen-declared fail: validation error")
	if s.field(web, "metadata", "resourceVersion") != web.GetResourceVersion() {
		t.Error("the violator was changed")
	}
	entries := s.get(reportOf(web)).Object["results"].([]any)
	if message := entries[len(entries)-1].(map[string]any)["message"].(string); !strings.Contains(string(preview), message) {
		t.Errorf("apply --cluster did not preview %q:\n%s", message, preview)
	}
	table, err := s.Kubectl(t, "", "get", "polr", "-A")
	if words := strings.Join(strings.Fields(table), " "); err != nil || !strings.Contains(words, "KIND NAME PASS FAIL WARN ERROR SKIP") || !strings.Contains(words, "Deployment web 2 1 0 0 0") {
		t.Errorf("kubectl get polr -A: %v\n%s", err, table)
	}

	harness.Must(t, harness.Refused(s.tryPatch(web, `{"metadata":{"labels":{"edited":"yes"}}}`), "requests-and-limits"))
	harness.Must(t, harness.Refused(s.tryPatch(web, `{"spec":{"replicas":4}}`), "requests-and-limits"))
	s.patch(web, `{"spec":{"replicas":1}}`)
	s.apply(fmt.Sprintf(deployment, "resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}"))
	s.awaitResults(web, "no-embedded-credentials=pass registry-only-images=pass requests-and-limits=pass")
	s.delete(web)
	s.awaitResults(web, gone)
}

func TestG35_ReportsFollowObjectsAndPoliciesAndAreWrittenOnlyOnChange(t *testing.T) {
	s := newScene(t)
	old := s.apply(configMap("old", "", ""))
	gate := s.StartGate(t, "--scan-interval", "1s")
	scanned := s.apply(clusterPolicy("scanned", "", needsTeam))
	admitted := s.apply(clusterPolicy("admitted", "background: false, emitWarning: true", needsTeam))
	out, err := s.Kubectl(t, s.text("---\n"+configMap("new", "", "")), "create", "-f", "-")
	if err != nil || !strings.Contains(out, "Warning: policy admitted.team") {
		t.Errorf("no warning: %v: %s", err, out)
	}
	fresh := s.get(s.configMap("new"))
	s.awaitResults(old, "scanned=fail")
	s.awaitResults(fresh, "admitted=fail* scanned=fail")
	s.awaitEvent(admitted, "Resource Passed: ConfigMap NS/new: [team] fail; validation error: needs a team")

	writes, version := metric(t, gate, reportWrites), s.field(reportOf(fresh), "metadata", "resourceVersion")
	for range 1000 {
		s.patch(fresh, "{}")
	}
	time.Sleep(2 * time.Second) // for a whole scan, and for the last update's result
	if more := metric(t, gate, reportWrites) - writes; more != 0 || s.field(reportOf(fresh), "metadata", "resourceVersion") != version {
		t.Errorf("identical updates and scans wrote %v times", more)
	}

	s.patch(reportOf(old), `{"results":[],"summary":{"fail":0}}`)
	s.awaitResults(old, "scanned=fail")
	s.delete(reportOf(old))
	s.awaitResults(old, "scanned=fail")
	s.patch(fresh, `{"metadata":{"labels":{"team":"a"}}}`)
	s.awaitResults(fresh, "admitted=pass* scanned=pass")
	s.delete(scanned)
	s.awaitResults(old, gone)
	s.awaitResults(fresh, "admitted=pass*")
	gate.Stop()
	s.delete(admitted)
	s.StartGate(t)
	s.awaitResults(fresh, gone)
}

func TestG35_AStalledWriterSlowsNoAdmission(t *testing.T) {
	s := newScene(t)
	gate := s.StartGate(t, "--report-rate", "0.01")
	s.apply(clusterPolicy("admitted", "background: false", needsTeam))
	// Were admissions to wait for the writer, all but its burst would time out.
	for i := range 40 {
		s.apply(configMap(fmt.Sprint("c", i), "", ""))
	}
	s.awaitResults(s.get(s.configMap("c0")), "admitted=fail*")
	if judged := metric(t, gate, `attestgate_policy_results_total{policy="admitted",reason="",result="fail"}`); judged != 40 || metric(t, gate, reportWrites) > 10 {
		t.Errorf("%v admissions were answered and %v reports written", judged, metric(t, gate, reportWrites))
	}
}

func imageRule(signer *verifytest.Signer) string {
	return fmt.Sprintf(`{name: signed, match: {any: [{resources: {kinds: [Pod], namespaces: [NS]}}]}, verifyImages: [{imageReferences: ["*"],
		attestors: [{entries: [{keys: {publicKeys: %q, rekor: {ignoreTlog: true}, ctlog: {ignoreSCT: true}}}]}]}]}`, signer.PublicKey())
}

func TestG35_ASignedWorkloadThatPredatesThePolicyPasses(t *testing.T) {
	s, registry, signer := newScene(t), harness.NewRegistry(t, verifytest.RegistryOptions{}), verifytest.NewKeySigner()
	image := registry.PushImage("signed:1")
	registry.Sign(image, signer, verifytest.Legacy, nil)
	tag, _, _ := strings.Cut(image.String(), "@")
	signed, unsigned := s.apply(harness.Pod("NS", "signed", tag)), s.apply(harness.Pod("NS", "unsigned", registry.PushImage("unsigned:1").String()))
	s.StartGate(t)
	s.apply(clusterPolicy("images", "validationFailureAction: Enforce", imageRule(signer)))
	s.awaitResults(signed, "images=pass")
	s.awaitResults(unsigned, "images=fail")
}

func TestG35_AnUpdateOfOneImageHidesNoOther(t *testing.T) {
	s, registry, signer := newScene(t), harness.NewRegistry(t, verifytest.RegistryOptions{}), verifytest.NewKeySigner()
	signed, unsigned := registry.PushImage("signed:1"), registry.PushImage("unsigned:1").String()
	registry.Sign(signed, signer, verifytest.Legacy, nil)
	s.StartGate(t)
	s.apply(clusterPolicy("images", "background: false", imageRule(signer)))
	pod := s.apply(harness.Pod("NS", "two", unsigned, unsigned))
	s.awaitResults(pod, "images=fail*")
	first := s.field(reportOf(pod), "results")
	s.apply(harness.Pod("NS", "two", signed.String(), unsigned))
	s.becomes("true", func() string { return fmt.Sprint(s.field(reportOf(pod), "results") != first) })
	if got := s.results(pod); got != "images=fail*" {
		t.Errorf("with one unsigned image left: %s", got)
	}
	s.apply(harness.Pod("NS", "two", signed.String(), signed.String()))
	s.awaitResults(pod, "images=pass*")
}

func TestG32_AuditIsRecordedAndADryRunLeavesNothing(t *testing.T) {
	s := newScene(t)
	_, follower := s.startPair()
	s.apply(clusterPolicy("images", "background: false", imageRule(verifytest.NewKeySigner())), clusterPolicy("copy", "", copyRule("Pod", "", "")))
	image := harness.FreeAddress(t) + "/down:1"
	dry, err := s.Create(t, s.text(harness.Pod("NS", "dry", image)), client.DryRunAll)
	harness.Must(t, err)
	if s.records("trigger") != "0" {
		t.Error("a dry run was written down as a trigger")
	}
	pod := s.apply(harness.Pod("NS", "real", image))
	if !strings.Contains(s.field(pod, "spec", "containers"), "image:"+image+" ") {
		t.Error("an Audit rule changed the image")
	}
	s.awaitResults(pod, "images=error*")
	s.awaitData(s.configMap("for-real"), "map[of:real]")
	s.hasData(s.configMap("for-dry"), gone)
	if s.results(dry) != gone || metric(t, follower, reportWrites) != 1 {
		t.Error("the follower must write one report, and none for the dry run")
	}
	s.patch(pod, `{"metadata":{"labels":{"edited":"yes"}}}`)
	follower.Stop()
	s.awaitResults(pod, "images=error*")
}

func TestScansFollowKindsAndNamespaceLabels(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	rule := `{name: %[1]s, match: {any: [{resources: {kinds: [%[1]s], %s}}]}, validate: {pattern: {metadata: {labels: {team: "?*"}}}}}`
	s.apply(clusterPolicy("teams", "", fmt.Sprintf(rule, "Gadget", "namespaceSelector: {matchLabels: {watched: NS}}"), fmt.Sprintf(rule, "Namespace", "names: [NS]")))
	namespace := s.get(s.named("Namespace", "", "NS"))
	s.awaitResults(namespace, "teams=fail")
	definition := s.apply(crd("Gadget"))
	gadget := s.apply("{apiVersion: example.com/v1, kind: Gadget, metadata: {namespace: NS, name: g}}")
	s.patch(namespace, s.text(`{"metadata":{"labels":{"watched":"NS"}}}`))
	s.awaitResults(gadget, "teams=fail")
	s.patch(namespace, `{"metadata":{"labels":{"watched":null}}}`)
	s.awaitResults(gadget, gone)
	s.patch(namespace, s.text(`{"metadata":{"labels":{"watched":"NS"}}}`))
	s.awaitResults(gadget, "teams=fail")
	s.delete(definition)
	s.awaitResults(gadget, gone)
}

func TestAScanSeesManagedFields(t *testing.T) {
	s := newScene(t)
	old := s.apply(configMap("old", "", "a: b"))
	s.StartGate(t)
	s.apply(clusterPolicy("managed", "", strings.Replace(needsTeam, `labels: {team: "?*"}`, `managedFields: [{manager: "?*"}]`, 1)))
	s.awaitResults(old, "managed=pass")
}

func crd(kind string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[2]ss.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: %[1]s, plural: %[2]ss}, versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, kind, strings.ToLower(kind))
}

func TestAGlobalContextEntryIsNotReadyOnceItsResourceIsRefused(t *testing.T) {
	s := newScene(t)
	definition := s.apply(crd("Fad"))
	s.StartGate(t)
	entry := s.Apply(t, "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: fads}, spec: {kubernetesResource: {group: example.com, version: v1, resource: fads}}}")[0]
	defer s.delete(entry)
	s.WaitFor(t, entry, "Ready", "True")
	s.delete(definition)
	s.WaitFor(t, entry, "Ready", "False")
	s.apply(crd("Fad"))
	s.WaitFor(t, entry, "Ready", "True")
}

func TestGlobalContextEntriesFeedRules(t *testing.T) {
	s := newScene(t)
	s.startPair()
	limit := s.apply(configMap("limit", "", "most: '1'"))
	for _, entry := range s.Apply(t, s.text(
		`{apiVersion: kyverno.io/v2alpha1, kind: GlobalContextEntry, metadata: {name: accounts},
			spec: {kubernetesResource: {version: v1, resource: serviceaccounts, namespace: NS}, projections: [{name: count, jmesPath: length(@)}]}}`,
		`{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: limit}, spec: {apiCall: {urlPath: /api/v1/namespaces/NS/configmaps/limit, refreshInterval: 1s, retryLimit: 1}}}`)) {
		s.WaitFor(t, entry, "Ready", "True")
		if ready := s.field(entry, "status", "ready"); ready != "true" {
			t.Errorf("status.ready is %s", ready)
		}
		t.Cleanup(func() { s.delete(entry) })
	}
	policy := s.apply(clusterPolicy("few", "validationFailureAction: Enforce, background: false", `{name: few, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS], operations: [CREATE]}}]},
		context: [{name: count, globalReference: {name: accounts.count}}, {name: most, globalReference: {name: limit, jmesPath: to_number(data.most)}}],
		validate: {message: too many, deny: {conditions: {all: [{key: "{{count}}", operator: GreaterThanOrEquals, value: "{{most}}"}]}}}}`))
	another := func() error {
		_, err := s.Create(t, s.text("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: NS, name: second}}"), client.DryRunAll)
		return err
	}
	s.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: NS, name: first}}")
	harness.Eventually(t, func() error { return harness.Refused(another(), "too many") })
	s.patch(limit, `{"data":{"most":"2"}}`)
	harness.Eventually(t, another)
	s.delete(limit)
	harness.Eventually(t, func() error { return harness.Refused(another(), "GlobalContextEntry limit is not ready") })
	_, err := s.Create(t, s.text("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: NS, name: third}}"))
	harness.Must(t, harness.Refused(err))
	s.awaitEvent(policy, "Resource Blocked: ServiceAccount NS/third: [few] error (blocked)")
}
