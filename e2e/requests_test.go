//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

// The API server asks about each object of a collection, with no request.name and no object.
func TestDeletingACollectionIsJudgedObjectByObject(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	namespace := c.NewNamespace(t)
	for _, name := range []string{"kept", "free"} {
		c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s, labels: {is: %[2]s}}}", namespace, name))
	}
	c.Install(t, enforcing("by-name", "kinds: [ConfigMap], operations: [DELETE], names: [kept]", denyAll)+"\n---\n"+
		enforcing("by-label", "kinds: [ConfigMap], operations: [DELETE], selector: {matchLabels: {is: kept}}", denyAll)+"\n---\n"+
		enforcing("by-variable", "kinds: [ConfigMap], operations: [DELETE]",
			`validate: {deny: {conditions: {all: [{key: "{{ request.name || '' }}", operator: Equals, value: kept}]}}}`))
	remove := func(label string) error {
		return c.Client.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace(namespace), client.MatchingLabels{"is": label})
	}
	harness.Must(t, errors.Join(remove("free"), harness.Refused(remove("kept"), "/kept was blocked", "\nby-name:", "\nby-label:", "\nby-variable:")))
}

// A later webhook's change makes the API server call the mutating phase again.
func TestG5_AnImageThatALaterWebhookAddsIsPinnedOnReinvocation(t *testing.T) {
	g := startGated(t)
	web, sidecar := g.release("web:v1"), g.release("sidecar:v1")
	g.Apply(t, injector(t, byTag(sidecar)))
	harness.Eventually(t, func() error {
		stored, err := g.Create(t, harness.Pod(g.namespace, "web", byTag(web)), client.DryRunAll)
		harness.Must(t, err)
		if text := fmt.Sprint(stored.Object["spec"]); strings.Count(text, web.String()) != 1 || strings.Count(text, sidecar.String()) != 1 {
			return fmt.Errorf("stored %s", text)
		}
		return nil
	})
}

// injector serves a webhook that adds a container to Pods, and returns its configuration.
func injector(t *testing.T, image string) string {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil, `[{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": %q}}]`, image)}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: later},
  webhooks: [{name: later.example.test, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %s},
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}`,
		server.URL, base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
}

func TestAKindThatGoesAndComesBackIsGuardedAgain(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.example.test},
  spec: {group: example.test, scope: Cluster, names: {kind: Widget, plural: %[1]s},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
	create := func(plural string) error {
		_, err := c.Kubectl(t, `{"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "w"}}`,
			"create", "--raw", "/apis/example.test/v1/"+plural+"?dryRun="+metav1.DryRunAll, "-f", "-")
		return harness.Refused(err, "not here")
	}
	c.Apply(t, fmt.Sprintf(crd, "widgets"))
	c.Install(t, enforcing("widgets", "kinds: [Widget]", denyAll))
	harness.Must(t, create("widgets"))
	_, err := c.Kubectl(t, "", "delete", "crd", "widgets.example.test")
	harness.Must(t, err)
	c.Apply(t, fmt.Sprintf(crd, "renamed"))
	harness.Eventually(t, func() error { return create("renamed") })
}

func TestG33_AWildcardSparesANodeThatAnotherPolicyRoutes(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	c.Install(t, enforcing("nodes", "kinds: [Node], names: [named]", denyAll)+"\n---\n"+enforcing("everything", "kinds: ['*']", denyAll))
	ask := func(name string) error {
		_, err := c.Create(t, "{apiVersion: v1, kind: Node, metadata: {name: "+name+"}}", client.DryRunAll)
		return err
	}
	harness.Must(t, errors.Join(ask("other"), harness.Refused(ask("named"), "\nnodes:")))
}

// The API server takes a review that the gate does not read for an error, which Ignore excuses.
func TestG20_NoTextInAPodGetsItPastIgnore(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t, "--shutdown-delay", "0s")
	c.Install(t, strings.Replace(enforcing("pods", "kinds: [Pod]", denyAll), "rules:", "failurePolicy: Ignore, rules:", 1))
	for _, mark := range []string{"{", "<"} {
		pod := fmt.Sprintf(`{"metadata": {"name": "web"}, "spec": {"containers": [{"name": "c", "image": "web", "args": [%q]}]}}`, strings.Repeat(mark, 1300<<10))
		_, err := c.Kubectl(t, pod, "create", "--raw", "/api/v1/namespaces/default/pods?dryRun="+metav1.DryRunAll, "-f", "-")
		harness.Must(t, harness.Refused(err, "not here"))
	}
}
