package webhook

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
	"github.com/attestgate/attestgate/webhook/webhooktest"
)

const provenance = "https://slsa.dev/provenance/v0.2"

// imagePolicy wants a signature and provenance by KEY.
const imagePolicy = `
metadata: {name: gate}
spec:
  validationFailureAction: Enforce
  rules:
  - name: signed
    match: {any: [{resources: {kinds: [Pod]}}]}
    verifyImages:
    - imageReferences: ["127.0.0.1*"]
      attestors: [{entries: [{keys: {publicKeys: KEY, rekor: {ignoreTlog: true}}}]}]
      attestations:
      - type: ` + provenance + `
        conditions: [{all: [{key: "{{ builder.id }}", operator: Equals, value: ci}]}]`

const labelPolicy = `
metadata: {name: labels}
spec:
  validationFailureAction: Enforce
  rules:
  - name: team
    match: {any: [{resources: {kinds: [Pod]}}]}
    validate: {message: A team is required., pattern: {metadata: {labels: {team: "?*"}}}}`

// fixture is a handler with a registry of its own.
type fixture struct {
	*Handler
	registry *verifytest.Registry
	signer   *verifytest.Signer
}

func newFixture(t testing.TB, manifests ...string) *fixture {
	t.Helper()
	f := &fixture{registry: verifytest.NewRegistry(verifytest.RegistryOptions{}), signer: verifytest.NewKeySigner()}
	t.Cleanup(f.registry.Close)
	var policies []*policy.Policy
	for _, manifest := range manifests {
		var wire api.Policy
		must(t, yaml.UnmarshalStrict([]byte("kind: ClusterPolicy"+strings.ReplaceAll(manifest, "KEY", fmt.Sprintf("%q", f.signer.PublicKey()))), &wire))
		compiled, err := policy.Compile(&wire)
		must(t, err)
		policies = append(policies, compiled)
	}
	verifier, err := verify.New(verify.Options{Registry: f.registry.Options()})
	must(t, err)
	set := policy.NewSet(policies, nil)
	f.Handler = &Handler{Engine: &policy.Engine{Verifier: verifier}, Policies: func() *policy.Set { return set }}
	return f
}

// with adds a line to a policy's spec.
func with(manifest, setting string) string {
	return strings.Replace(manifest, "\nspec:", "\nspec:\n  "+setting, 1)
}

func audit(manifest string) string { return strings.Replace(manifest, "Enforce", "Audit", 1) }

// release pushes an image that imagePolicy admits.
func (f *fixture) release(repoTag string) registry.Image {
	image := f.registry.PushImage(repoTag)
	f.registry.Sign(image, f.signer, verifytest.Legacy, nil)
	f.registry.Attest(image, f.signer, verifytest.Legacy, provenance, map[string]any{"builder": map[string]any{"id": "ci"}})
	return image
}

func byTag(image registry.Image) string {
	tag, _, _ := strings.Cut(image.String(), "@")
	return tag
}

func pod(images ...string) *admissionv1.AdmissionRequest {
	var containers []string
	for i, image := range images {
		containers = append(containers, fmt.Sprintf("{name: c%d, image: %q}", i, image))
	}
	return webhooktest.NewRequest("{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web}, spec: {containers: [" + strings.Join(containers, ",") + "]}}")
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantAdmitted(t testing.TB, outcome webhooktest.Outcome, holding ...string) {
	t.Helper()
	if outcome.Denial != "" {
		t.Fatalf("denied: %s", outcome.Denial)
	}
	wantWords(t, string(outcome.Object), holding...)
}

func wantWords(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("no %q in %q", word, text)
		}
	}
}
