package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/attestgate/attestgate/verify/verifytest"
)

const imageScriptPolicy = `apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: gate}
spec:
  rules:
  - name: signed
    match:
      any:
      - resources:
          kinds: [Pod]
          namespaceSelector: {matchLabels: {gated: "yes"}}
    verifyImages:
    - imageReferences: ["$REG/*"]
      failureAction: Enforce
      attestors:
      - entries: [{keys: {publicKeys: $QUOTED_KEY, rekor: {ignoreTlog: true}}}]
      attestations:
      - type: https://slsa.dev/provenance/v1
        conditions: [{all: [{key: "{{ builder }}", operator: Equals, value: ci}]}]
`

// TestImageScripts runs verify, explain and pin as a user types them. $REG has the tags of
// app that are pushed below, each with its digest in a variable such as $legacy.
func TestImageScripts(t *testing.T) {
	server, sigstore := verifytest.NewRegistry(verifytest.RegistryOptions{}), verifytest.NewSigstore()
	t.Cleanup(server.Close)
	key, noon := verifytest.NewKeySigner(), time.Date(2025, 3, 4, 12, 0, 0, 0, time.UTC)
	variables := map[string]string{"REG": server.Host, "QUOTED_KEY": strconv.Quote(key.PublicKey()), "KEY": key.PublicKey()}
	push := func(tag string, signer *verifytest.Signer, format verifytest.Format, builder string) {
		image := server.PushImage("app:" + tag)
		if variables[tag] = image.Digest; signer != nil {
			server.Sign(image, signer, format, map[string]string{"env": "prod"})
		}
		if builder != "" {
			server.Attest(image, signer, format, "https://slsa.dev/provenance/v1", map[string]string{"builder": builder})
		}
	}
	push("legacy", key, verifytest.Legacy, "ci")
	push("bundle", key, verifytest.Bundle, "ci")
	push("laptop", key, verifytest.Bundle, "laptop")
	push("bare", key, verifytest.Legacy, "")
	push("unsigned", nil, verifytest.Legacy, "")
	push("stranger", verifytest.NewKeySigner(), verifytest.Legacy, "")
	push("keyless", sigstore.Keyless("alice@example.com", "https://issuer.test/\x1b[2J", nil).At(noon), verifytest.Bundle, "")

	testscript.Run(t, testscript.Params{
		Dir: "testdata/verify",
		Setup: func(env *testscript.Env) error {
			for name, value := range variables {
				env.Setenv(name, value)
			}
			env.Setenv("TUF_MIRROR", "http://"+server.Host+"/no-tuf")
			files := map[string]string{"key.pub": "$KEY", "root.json": string(sigstore.TrustedRoot()), "gate.yaml": imageScriptPolicy}
			inputs, _ := filepath.Glob(filepath.Join(env.WorkDir, "*.yaml"))
			for _, input := range inputs {
				text, _ := os.ReadFile(input)
				files[filepath.Base(input)] = string(text)
			}
			for name, text := range files {
				if err := os.WriteFile(filepath.Join(env.WorkDir, name), []byte(os.Expand(text, env.Getenv)), 0o600); err != nil {
					return err
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE ARGS... runs attestgate and wants that exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec("attestgate", args[1:]...); err == nil || !strings.HasSuffix(err.Error(), "exit status "+args[0]) {
					ts.Fatalf("want exit status %s, got %v", args[0], err)
				}
			},
		},
	})
}
