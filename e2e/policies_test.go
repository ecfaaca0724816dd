//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

// enforcing returns a ClusterPolicy whose one rule, r, is given as the members of a YAML flow mapping.
func enforcing(name, resources, rule string) string {
	return fmt.Sprintf(`{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: %s},
  spec: {validationFailureAction: Enforce, background: false, rules: [{name: r, match: {any: [{resources: {%s}}]}, %s}]}}`, name, resources, rule)
}

const (
	denyAll   = "validate: {message: not here, deny: {}}"
	needsTeam = `validate: {message: needs a team, pattern: {metadata: {labels: {team: "?*"}}}}`
)

// denyUnless refuses with the value of an expression, unless it equals the object's name.
func denyUnless(expression string) string {
	return fmt.Sprintf(`validate: {message: "only {{ %s }}", deny: {conditions: {all: [{key: "{{ %[1]s }}", operator: NotEquals, value: "{{ request.name }}"}]}}}`, expression)
}

// askPod submits a Pod as a dry run.
func askPod(t *testing.T, c *harness.Cluster, namespace, name string, images ...string) error {
	t.Helper()
	if images == nil {
		images = []string{"app.invalid/web"}
	}
	_, err := c.Create(t, harness.Pod(namespace, name, images...), client.DryRunAll)
	return err
}

func TestPoliciesAreCheckedAtTheirOwnAdmission(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	c.Install(t, strings.Replace(enforcing("older", "kinds: [Pod], names: [none]", denyAll), "kyverno.io/v1", "kyverno.io/v2beta1", 1))

	for rule, words := range map[string][]string{
		"validate: {deny: {conditions: {all: [{key: a, operator: Resembles, value: b}]}}}":            {"spec.rules[0].validate.deny.conditions", "Resembles"},
		"validate: {manifests: {attestors: []}}":                                                      {"spec.rules[0].validate.manifests"},
		"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {publicKeys: x}}]}]}]": {"spec.rules[0].verifyImages[0]", "entries[0].keys"},
		"validate: {foreach: [{list: a, foreach: [{list: b, patern: {}}]}]}":                          {"patern"},
	} {
		_, err := c.TryApply(t, enforcing("invalid", "kinds: [Pod]", rule))
		harness.Must(t, harness.Refused(err, words...))
	}

	printed, err := c.Kubectl(t, "---\n"+strings.Replace(enforcing("early", "kinds: [Gadget]", denyAll), "Enforce", "enforce", 1), "apply", "-f", "-")
	harness.Must(t, err)
	if !strings.Contains(printed, "Warning: rule r: the cluster does not serve the kind Gadget") || strings.Count(printed, "Warning: ") != 2 {
		t.Errorf("want warnings about the kind and the letter case, got:\n%s", printed)
	}
	c.WaitFor(t, harness.Objects(t, enforcing("early", "", denyAll))[0], "Ready", metav1.ConditionTrue)
	// The kind is routed before its CRD comes, so not even its first object gets through.
	configuration, err := validatingConfiguration(t, c)
	if harness.Must(t, err); !strings.Contains(configuration.String(), "gadgets") {
		t.Error("no webhook expects gadgets")
	}
	c.Apply(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.test},
  spec: {group: example.test, scope: Cluster, names: {kind: Gadget, plural: gadgets},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	_, err = c.Kubectl(t, `{"apiVersion": "example.test/v1", "kind": "Gadget", "metadata": {"name": "g"}}`, "create", "--raw", "/apis/example.test/v1/gadgets", "-f", "-")
	harness.Must(t, harness.Refused(err, "resource Gadget//g was blocked"))
}

func TestReadyMeansEnforced(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	for i := range 10 {
		namespace := c.NewNamespace(t)
		manifest := strings.Replace(enforcing("team", "kinds: [Pod]", needsTeam), "ClusterPolicy, metadata: {", "Policy, metadata: {namespace: "+namespace+", ", 1)
		stored := c.Install(t, manifest)[0]
		harness.Must(t, harness.Refused(askPod(t, c, namespace, "web"), "needs a team"))
		status := fmt.Sprint(stored.Object["status"])
		if i == 0 && (!strings.Contains(status, "validate:1") || !strings.Contains(status, "name:autogen-cronjob-r")) {
			t.Errorf("status: %s", status)
		}
	}
	harness.Must(t, askPod(t, c, c.NewNamespace(t), "web"))
}

func TestAPolicyIsNotReadyWhileTheGateCannotBeReached(t *testing.T) {
	c := harness.Shared(t)
	stored := c.Apply(t, enforcing("team", "kinds: [Pod]", needsTeam))[0]
	c.StartGate(t, "--webhook-url", "https://"+harness.FreeAddress(t))
	if message := c.WaitFor(t, stored, "Ready", metav1.ConditionFalse); !strings.Contains(message, "connection refused") {
		t.Errorf("the status says %q", message)
	}
}

func TestAStoredPolicyThatDoesNotCompileFailsClosed(t *testing.T) {
	c := harness.Shared(t)
	namespace := c.NewNamespace(t)
	stored := c.Apply(t, enforcing("stale", "kinds: [Pod], namespaces: ["+namespace+"]", "validate: {assert: {object: {}}}"))[0]
	c.StartGate(t)
	if message := c.WaitFor(t, stored, "Ready", metav1.ConditionFalse); !strings.Contains(message, "validate.assert") {
		t.Errorf("the status says %q", message)
	}
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "web"), "does not compile"))
	harness.Must(t, askPod(t, c, c.NewNamespace(t), "web"))
	_, err := c.Kubectl(t, "", "label", "cpol", "stale", "reviewed=yes")
	harness.Must(t, err)
}

func TestG17_AConfigMapIsAlwaysCurrent(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	namespace := c.NewNamespace(t)
	c.Install(t, enforcing("names", "kinds: [Pod]", "context: [{name: allowed, configMap: {namespace: "+namespace+", name: allowed}}], "+denyUnless("allowed.data.name")))
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "web"), "allowed"))
	for i := range 10 {
		name := fmt.Sprint("web-", i)
		c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: allowed}, data: {name: %s}}", namespace, name))
		harness.Must(t, askPod(t, c, namespace, name))
		harness.Must(t, harness.Refused(askPod(t, c, namespace, "other"), "only "+name))
	}
}

func TestRulesSeeTheAPIRolesAndSubresources(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	namespace := c.NewNamespace(t, "pod=chosen")
	in := ", namespaces: [" + namespace + "]"
	c.Apply(t, workload("Deployment", namespace, "web", "app.invalid/web")+"\n---\n"+harness.Pod(namespace, "web", "app.invalid/web"))
	c.Install(t, strings.Join([]string{
		enforcing("api", "kinds: [Pod], operations: [CREATE]"+in, `context: [{name: ns, apiCall: {urlPath: "/api/v1/namespaces/{{ request.namespace }}"}}], `+denyUnless("ns.metadata.labels.pod")),
		enforcing("scale", "kinds: [Deployment/scale]"+in, "validate: {pattern: {spec: {replicas: '<3'}}}"),
		enforcing("exec", "kinds: [Pod/exec]"+in, denyAll),
		enforcing("evict", "kinds: [Eviction]"+in, denyAll),
		enforcing("interns", "kinds: [ConfigMap]"+in+"}, roles: ['"+namespace+":intern']}, {clusterRoles: [temp], resources: {kinds: [ConfigMap]", denyAll),
	}, "\n---\n"))

	harness.Must(t, askPod(t, c, namespace, "chosen"))
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "other"), "only chosen"))

	_, err := c.Kubectl(t, "", "-n", namespace, "scale", "deployment/web", "--replicas=2")
	harness.Must(t, err)
	_, err = c.Kubectl(t, "", "-n", namespace, "scale", "deployment/web", "--replicas=3")
	harness.Must(t, harness.Refused(err, "\nscale:\n"))
	_, err = c.Kubectl(t, "", "-n", namespace, "exec", "web", "--", "true")
	harness.Must(t, harness.Refused(err, "\nexec:\n"))
	_, err = c.Kubectl(t, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}`,
		"create", "--raw", "/api/v1/namespaces/"+namespace+"/pods/web/eviction", "-f", "-")
	harness.Must(t, harness.Refused(err, "\nevict:\n"))

	for kind, role := range map[string]string{"Role": "intern", "ClusterRole": "temp"} {
		user := c.As(t, role, "system:masters", role+"s")
		ask := func() error {
			_, err := user.Create(t, "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: "+namespace+", name: notes}}", client.DryRunAll)
			return err
		}
		harness.Must(t, ask())
		c.Apply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: %s, name: %s},
  subjects: [{kind: Group, name: %[2]ss}], roleRef: {kind: %s, name: %[2]s}}`, namespace, role, kind))
		harness.Eventually(t, func() error { return harness.Refused(ask(), "\ninterns:\n") })
	}
}

func TestG28_ServiceCallsAreFencedAndCarryNoToken(t *testing.T) {
	var calls atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		fmt.Fprintf(w, `{"name": "chosen%s"}`, r.Header.Get("Authorization"))
	}))
	defer service.Close()
	c := harness.Shared(t)
	namespace, address := c.NewNamespace(t), harness.FreeAddress(t)
	gate := c.StartGateAt(t, address)
	c.Install(t, enforcing("service", "kinds: [Pod]", `context: [{name: reply, apiCall: {service: {url: "`+service.URL+`"}}}], `+denyUnless("reply.name")))
	harness.Must(t, askPod(t, c, namespace, "chosen"))
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "other"), "only chosen"))

	gate.Stop()
	calls.Store(0)
	c.StartBareGate(t, address)
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "chosen"), "--allow-network"))
	if calls.Load() > 0 {
		t.Error("the service was called through the fence")
	}
}

func TestG27_ExceptionsCountOnlyInTheirNamespace(t *testing.T) {
	c := harness.Shared(t)
	trusted, tenant, address := c.NewNamespace(t), c.NewNamespace(t), harness.FreeAddress(t)
	exception := func(version, namespace, pod string) string {
		return fmt.Sprintf(`{apiVersion: kyverno.io/%s, kind: PolicyException, metadata: {namespace: %s, name: %s},
  spec: {exceptions: [{policyName: team, ruleNames: [r]}], match: {any: [{resources: {kinds: [Pod], names: [%[3]s]}}]}}}`, version, namespace, pod)
	}
	gate := c.StartGateAt(t, address, "--exception-namespace", trusted)
	c.Install(t, enforcing("team", "kinds: [Pod]", needsTeam))
	printed, err := c.Kubectl(t, "---\n"+exception("v2", tenant, "mine"), "apply", "-f", "-")
	if harness.Must(t, err); !strings.Contains(printed, "Warning: this exception has no effect") {
		t.Errorf("kubectl printed %q", printed)
	}
	granted := c.Apply(t, exception("v2beta1", trusted, "legacy"))[0]
	harness.Eventually(t, func() error { return askPod(t, c, tenant, "legacy") })
	harness.Must(t, harness.Refused(askPod(t, c, tenant, "mine"), "needs a team"))
	harness.Must(t, c.Client.Delete(t.Context(), granted))
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, tenant, "legacy"), "needs a team") })

	c.Apply(t, exception("v2", trusted, "legacy"))
	gate.Stop()
	c.StartGateAt(t, address)
	harness.Must(t, harness.Refused(askPod(t, c, tenant, "legacy"), "needs a team"))
}

func TestG20_ALaggingNamespaceIsReadLive(t *testing.T) {
	c := harness.Shared(t)
	namespace := c.NewNamespace(t)
	var failing atomic.Bool
	var reads atomic.Int32
	lagging, _ := c.Behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.URL.Path == "/api/v1/namespaces" && r.URL.Query().Has("watch"):
			<-r.Context().Done()
		case r.URL.Path == "/api/v1/namespaces/"+namespace && reads.Add(1) > 0 && failing.Load():
			w.WriteHeader(http.StatusInternalServerError)
		default:
			return false
		}
		return true
	})
	lagging.StartGate(t)
	// The unselected policy alone would bring every Pod to the gate.
	c.Install(t, enforcing("everywhere", "kinds: [Pod], names: [forbidden]", denyAll)+"\n---\n"+
		enforcing("selected", "kinds: [Pod], namespaceSelector: {matchLabels: {guarded: 'yes'}}", needsTeam))
	harness.Must(t, askPod(t, c, namespace, "web"))
	if reads.Load() > 0 {
		t.Error("a namespace that had not changed was read live")
	}

	c.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+", labels: {guarded: 'yes'}}}")
	// Only the API server's own copy may still catch up: the gate's never does.
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, namespace, "web"), "needs a team") })
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "forbidden"), "needs a team", "not here"))
	harness.Must(t, errors.Join(askPod(t, c, c.NewNamespace(t), "web"), harness.Refused(askPod(t, c, c.NewNamespace(t, "guarded=yes"), "web"), "needs a team")))

	failing.Store(true)
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "web"), "\nselected:\n", "500"))
}

func TestAPolicyThatNamesAVersionChangesNothingForAnother(t *testing.T) {
	c := harness.Shared(t)
	c.StartGate(t)
	namespace := c.NewNamespace(t)
	submit := func(version, name, spec string) error {
		_, err := c.Create(t, fmt.Sprintf(`{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler, metadata: {name: %s, namespace: %s},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 2, %s}}`, version, name, namespace, spec), client.DryRunAll)
		return err
	}
	c.Install(t, enforcing("as-sent", "kinds: [HorizontalPodAutoscaler], names: [sent]", "validate: {message: too old, pattern: {apiVersion: autoscaling/v2}}"))
	c.Install(t, enforcing("older", "kinds: [autoscaling/v1/HorizontalPodAutoscaler], names: [none]", denyAll))
	c.Install(t, enforcing("newer", "kinds: [autoscaling/v2/HorizontalPodAutoscaler], names: [converted]",
		"validate: {message: 'sent as {{ request.requestKind.version }}', deny: {}}"))

	harness.Must(t, harness.Refused(submit("v1", "converted", ""), "sent as v1"))
	harness.Must(t, harness.Refused(submit("v1", "sent", ""), "too old"))
	harness.Must(t, submit("v2", "sent", ""))
}
