package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestTestScripts(t *testing.T) { runOfflineScripts(t, "testdata/test") }

const gatePolicy = `apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: gate}
spec:
  rules:
    - name: signed
      match: {resources: {kinds: [Pod]}}
      verifyImages:
        - imageReferences: ["*"]
          failureAction: Enforce
          attestors: [{entries: [{keys: {publicKeys: "KEY", rekor: {ignoreTlog: true}, ctlog: {ignoreSCT: true}}}]}]
`

const gateTest = `policies: [policy.yaml]
resources: [pods.yaml]
imageLayouts: {registry.example/app: images}
results:
  - {policy: gate, rule: signed, resources: [signed], result: pass, patchedResources: pinned.yaml}
  - {policy: gate, rule: signed, resources: [unsigned], result: fail}
  - {policy: gate, rule: signed, resources: [elsewhere], result: error}
`

func TestImageRulesRunAgainstALayout(t *testing.T) {
	registry, signer, dir := verifytest.NewRegistry(verifytest.RegistryOptions{}), verifytest.NewKeySigner(), t.TempDir()
	defer registry.Close()
	signed := registry.PushImage("app:signed")
	registry.Sign(signed, signer, verifytest.Legacy, nil)
	registry.PushImage("app:unsigned")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	images, err := layout.Write(filepath.Join(dir, "images"), empty.Index)
	check(err)
	for _, tag := range []string{"signed", "unsigned", strings.Replace(signed.Digest, ":", "-", 1) + ".sig"} {
		image, err := crane.Pull(registry.Host + "/app:" + tag)
		check(err)
		check(images.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	}
	pod := func(name, image string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: {containers: [{name: c, image: '" + image + "'}]}}\n"
	}
	for name, text := range map[string]string{
		"kyverno-test.yaml": gateTest,
		"policy.yaml":       strings.Replace(gatePolicy, "KEY", strings.ReplaceAll(signer.PublicKey(), "\n", `\n`), 1),
		"pinned.yaml":       pod("signed", "registry.example/app:signed@"+signed.Digest),
		"pods.yaml":         pod("signed", "registry.example/app:signed") + pod("unsigned", "registry.example/app:unsigned") + pod("elsewhere", registry.Host+"/app:signed"),
	} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	registry.Requests()

	var output strings.Builder
	root := newRootCommand()
	root.SetOut(&output)
	root.SetArgs([]string{"test", dir, "--strict", "--allow-http-registry"})
	if err := root.ExecuteContext(t.Context()); err != nil || !strings.Contains(output.String(), "3 tests passed") {
		t.Errorf("%v\n%s", err, &output)
	}
	if requests := registry.Requests(); len(requests) > 0 {
		t.Errorf("the registry was asked: %v", requests)
	}
}
