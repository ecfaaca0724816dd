//go:build e2e

package ship

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/attestgate/attestgate/e2e/harness"
)

// createViolators returns a Pod and an App, each under the name of the policy that it breaks.
func (p *platform) createViolators(t *testing.T, shop string) map[string]*unstructured.Unstructured {
	violators := map[string]*unstructured.Unstructured{}
	for policy, manifest := range map[string]string{"requests-and-limits": pod(shop, "signed", ""), "app-required-fields": app(shop, "")} {
		object, err := p.Create(t, manifest)
		harness.Must(t, err)
		violators[policy] = object
	}
	return violators
}

// checkBackground makes the gate use each permission that its work outside admission needs.
func (p *platform) checkBackground(t *testing.T, violators map[string]*unstructured.Unstructured) {
	prints := func(want string, args ...string) {
		t.Helper()
		harness.Eventually(t, func() error {
			out, err := p.Kubectl(t, "", args...)
			if err == nil && !strings.Contains(out, want) {
				err = fmt.Errorf("kubectl %v: want %q in %q", args, want, out)
			}
			return err
		})
	}
	for policy, object := range violators {
		prints(policy, "-n", object.GetNamespace(), "get", "policyreport", string(object.GetUID()), "-o", `jsonpath={.results[?(@.result=="fail")].policy}`)
		prints("PolicyViolation", "-n", object.GetNamespace(), "get", "events", "--field-selector", "involvedObject.name="+object.GetName())
	}

	p.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: test-old}}")
	p.Install(t, `
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: furnish}
spec:
  rules:
    - name: deny-all
      match: {resources: {kinds: [Namespace], names: [test-*]}}
      generate:
        {synchronize: true, apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, name: deny-all,
         namespace: "{{ request.object.metadata.name }}", data: {spec: {podSelector: {}}}}
    - name: label
      match: {resources: {kinds: [Namespace], names: [test-*]}}
      mutate:
        mutateExistingOnPolicyUpdate: true
        targets: [{apiVersion: v1, kind: Namespace, name: "{{ request.object.metadata.name }}"}]
        patchStrategicMerge: {metadata: {labels: {furnished: "yes"}}}`)
	prints("furnished=yes", "get", "namespace", "test-old", "--show-labels")
	p.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: test-new}}")
	prints("deny-all", "-n", "test-new", "get", "networkpolicies")
	p.kubectl(t, "-n", "test-new", "delete", "networkpolicy", "deny-all", "--wait=false")
	prints("deny-all", "-n", "test-new", "get", "networkpolicies")
	p.kubectl(t, "delete", "clusterpolicy", "furnish")
	prints("No resources", "-n", "test-new", "get", "networkpolicies")
}
