//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func readAll(t *testing.T, pattern string) (files []string, text string) {
	files, err := filepath.Glob(pattern)
	harness.Must(t, err)
	for _, file := range files {
		text += harness.ReadFile(t, file) + "\n---\n"
	}
	return files, text
}

func TestThePlatformThroughTheAPIServer(t *testing.T) {
	platform := harness.Path("..", "shared", "platform")
	if _, err := os.Stat(platform); err != nil {
		t.Skip("left out: the policies of ../shared/platform, which is not there")
	}
	policyFiles, policies := readAll(t, platform+"/policies/*/policy.yaml")
	_, resources := readAll(t, platform+"/policies/*/resources.yaml")

	// Every registry that the resources name is read from one on loopback, where their images are released.
	g := &gated{Cluster: harness.Shared(t), registry: harness.NewRegistry(t, verifytest.RegistryOptions{}), signer: verifytest.NewKeySigner()}
	mirrors := []string{"--allow-http-registry", "--registry-mirror", "registry.tendtech.example=" + g.registry.Host}
	for _, found := range regexp.MustCompile(`image: "?([^\s",}]+)`).FindAllStringSubmatch(resources, -1) {
		image, err := registry.ParseImage(found[1])
		harness.Must(t, err)
		mirrors = append(mirrors, "--registry-mirror", image.Registry+"="+g.registry.Host)
		g.release(image.Path + ":" + image.Tag)
	}
	resources += harness.Pod("shop", "unsigned", "registry.tendtech.example/"+g.registry.PushImage("shop/unsigned:v1").Path+":v1") + `
---
{apiVersion: tendtech.io/v1alpha1, kind: App, metadata: {namespace: shop, name: empty-scopes}, spec: {dataScopes: []}}`
	surroundings := fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tendtech.io/app: shop}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: tooling}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: tendtech-system}}
---
{apiVersion: v1, kind: Secret, metadata: {namespace: tendtech-system, name: release-key}, data: {cosign.pub: %s}}`,
		base64.StdEncoding.EncodeToString([]byte(g.signer.PublicKey())))
	g.StartGate(t, mirrors...)
	g.Apply(t, harness.ReadFile(t, platform+"/app-crd.yaml")+"\n---\n"+surroundings)
	installed := g.Install(t, policies)

	t.Run("an App gets its defaults", func(t *testing.T) {
		app, err := g.As(t, "alice", "system:masters").Create(t, `{apiVersion: tendtech.io/v1alpha1, kind: App, metadata: {namespace: shop, name: new},
  spec: {image: registry.tendtech.example/shop/web:1.0, purpose: Storefront, tier: sandbox}}`)
		harness.Must(t, err)
		spec := app.Object["spec"].(map[string]any)
		expiry, err := time.Parse(time.RFC3339, fmt.Sprint(spec["expiry"]))
		if err != nil || time.Until(expiry).Round(time.Hour) != 720*time.Hour || spec["owner"] != "alice" || fmt.Sprint(spec["dataScopes"]) != "[synthetic-only]" {
			t.Errorf("stored %v", spec)
		}
		harness.Must(t, g.Client.Delete(t.Context(), app))
	})

	offline := slices.Concat([]string{"apply"}, policyFiles, mirrors, []string{
		"--context-file", harness.WriteFile(t, "cluster.yaml", "---\n"+surroundings), "--values-file", platform + "/test-values.yaml",
		"--userinfo", platform + "/policies/app-field-defaults/user.yaml", "--policy-report", "--output-format", "json", "--resource", "-",
	})
	refusing := map[string]bool{}
	for _, object := range harness.Objects(t, resources) {
		manifest, err := object.MarshalJSON()
		harness.Must(t, err)
		_, err = g.Kubectl(t, string(manifest), "apply", "--dry-run=server", "-f", "-")
		server, local := deniedRules(t, err), failedRules(t, offline, string(manifest))
		if !slices.Equal(server, local) {
			t.Errorf("%s: the API server refuses by %v, attestgate apply by %v", object.GetName(), server, local)
		}
		for _, rule := range server {
			refusing[rule] = true
		}
	}
	for _, policy := range installed {
		rules, _, _ := unstructured.NestedSlice(policy.Object, "spec", "rules")
		for _, rule := range rules {
			rule := rule.(map[string]any)
			if name := fmt.Sprint(policy.GetName(), "/", rule["name"]); rule["mutate"] == nil && !refusing[name] {
				t.Errorf("%s refused nothing", name)
			}
		}
	}
}

// deniedRules lists a denial's rules as policy/rule.
func deniedRules(t *testing.T, refusal error) (rules []string) {
	if refusal == nil {
		return nil
	}
	_, listing, found := strings.Cut(refusal.Error(), "was blocked due to the following policies")
	var policies map[string]map[string]string
	if !found || yaml.Unmarshal([]byte(listing), &policies) != nil {
		t.Fatal(refusal)
	}
	for policy, messages := range policies {
		for rule := range messages {
			rules = append(rules, policy+"/"+rule)
		}
	}
	return slices.Sorted(slices.Values(rules))
}

// failedRules runs attestgate apply and lists the rules that did not pass as policy/rule.
func failedRules(t *testing.T, args []string, manifest string) (rules []string) {
	cmd := exec.Command(harness.Binary(), args...)
	cmd.Stdin = strings.NewReader(manifest)
	out, err := harness.Run(cmd)
	var report struct {
		Results []struct{ Policy, Rule, Result string }
	}
	if json.Unmarshal([]byte(out), &report) != nil {
		t.Fatalf("attestgate apply printed %q: %v", out, err)
	}
	for _, result := range report.Results {
		if result.Result == "fail" || result.Result == "error" {
			rules = append(rules, result.Policy+"/"+result.Rule)
		}
	}
	if (err != nil) != (len(rules) > 0) {
		t.Errorf("the rules %v failed, and the command said: %v", rules, err)
	}
	return slices.Sorted(slices.Values(rules))
}
