//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	appLabel       = "tendtech.io/app=shop"
	provenanceType = "https://slsa.dev/provenance/v1"
	releaseBuilder = "https://ci.tendtech.example/release"
)

func provenanceBy(builder string) json.RawMessage {
	return fmt.Appendf(nil, `{"buildDefinition":{"buildType":"https://ci.tendtech.example/build"},"runDetails":{"builder":{"id":%q}}}`, builder)
}

func keySecret(namespace, publicKey string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: release-key}, stringData: {cosign.pub: %q}}", namespace, publicKey)
}

func byTag(image registry.Image) string {
	tag, _, _ := strings.Cut(image.String(), "@")
	return tag
}

// gated is a cluster that runs the example gate, with a labelled namespace.
type gated struct {
	*harness.Cluster
	gate      *harness.Gate
	registry  *verifytest.Registry
	signer    *verifytest.Signer
	namespace string
}

func startGated(t *testing.T, flags ...string) *gated {
	return startGatedIn(t, harness.Shared(t), flags...)
}

func startGatedIn(t *testing.T, c *harness.Cluster, flags ...string) *gated {
	g := &gated{Cluster: c, registry: harness.NewRegistry(t, verifytest.RegistryOptions{}), signer: verifytest.NewKeySigner()}
	g.gate, g.namespace = g.StartGate(t, flags...), g.NewNamespace(t, appLabel)
	g.Apply(t, keySecret(harness.Namespace, g.signer.PublicKey()))
	g.Install(t, harness.ReadFile(t, harness.Path("examples", "gate", "policy.yaml")))
	return g
}

// release pushes an image that the example gate admits.
func (g *gated) release(repoTag string) registry.Image {
	image := g.registry.PushImage(repoTag)
	g.registry.Sign(image, g.signer, verifytest.Legacy, nil)
	g.registry.Attest(image, g.signer, verifytest.Legacy, provenanceType, provenanceBy(releaseBuilder))
	return image
}

// workload returns a Pod, a Deployment or a CronJob with one container, c0.
func workload(kind, namespace, name, image string) string {
	metadata := fmt.Sprintf("kind: %s, metadata: {namespace: %s, name: %s}", kind, namespace, name)
	template := fmt.Sprintf("template: {metadata: {labels: {app: %s}}, spec: {containers: [{name: c0, image: %q}]", name, image)
	switch kind {
	case "Deployment":
		return fmt.Sprintf("{apiVersion: apps/v1, %s, spec: {selector: {matchLabels: {app: %s}}, %s}}}}", metadata, name, template)
	case "CronJob":
		return fmt.Sprintf("{apiVersion: batch/v1, %s, spec: {schedule: '@daily', jobTemplate: {spec: {%s, restartPolicy: Never}}}}}}", metadata, template)
	}
	return harness.Pod(namespace, name, image)
}

// imageOf returns the first container's image in a Pod or a controller.
func imageOf(object *unstructured.Unstructured) string {
	for _, path := range []string{"spec", "spec.template.spec", "spec.jobTemplate.spec.template.spec"} {
		if containers, _, _ := unstructured.NestedSlice(object.Object, strings.Split(path+".containers", ".")...); len(containers) > 0 {
			return containers[0].(map[string]any)["image"].(string)
		}
	}
	return ""
}

func TestG12_GateAdmitsWhatCosignSignedAndRefusesTheRest(t *testing.T) {
	g := startGated(t)
	key, stranger := harness.NewKey(t), harness.NewKey(t)
	g.Apply(t, keySecret(harness.Namespace, key.Public))
	unlabelled := g.NewNamespace(t)

	for _, cosign := range []string{"cosign2", "cosign3"} {
		push := func(name string) registry.Image { return g.registry.PushImage(cosign + "/" + name + ":v1") }
		signed, unsigned, foreign, unattested, laptop := push("signed"), push("unsigned"), push("foreign"), push("unattested"), push("laptop")
		key.Sign(t, cosign, signed.String(), unattested.String(), laptop.String())
		key.Attest(t, cosign, provenanceType, string(provenanceBy(releaseBuilder)), signed.String())
		key.Attest(t, cosign, provenanceType, string(provenanceBy("https://laptop.example")), laptop.String())
		stranger.Sign(t, cosign, foreign.String())

		for kind, rule := range map[string]string{"Pod": "", "Deployment": "autogen-", "CronJob": "autogen-cronjob-"} {
			t.Run(cosign+"/"+kind, func(t *testing.T) {
				stored, err := g.Create(t, workload(kind, g.namespace, cosign, byTag(signed)))
				harness.Must(t, err)
				if want := byTag(signed) + "@" + signed.Digest; imageOf(stored) != want || len(stored.GetAnnotations()) > 0 {
					t.Errorf("stored %s with annotations %v, want %s and none", imageOf(stored), stored.GetAnnotations(), want)
				}
				for reason, image := range map[string]registry.Image{
					"unsigned": unsigned, "wrong signer": foreign, "attestation missing": unattested, "condition failed": laptop,
				} {
					_, err := g.Create(t, workload(kind, g.namespace, "refused", byTag(image)))
					harness.Must(t, harness.Refused(err, "resource "+kind+"/"+g.namespace+"/refused was blocked",
						"\nattestation-gate:\n  "+rule+"signed-with-provenance: ", "c0", byTag(image), ": "+reason))
				}

				g.registry.Requests()
				stored, err = g.Create(t, workload(kind, unlabelled, cosign, byTag(signed)))
				harness.Must(t, err)
				if requests := g.registry.Requests(); imageOf(stored) != byTag(signed) || len(requests) > 0 {
					t.Errorf("in an unlabelled namespace: stored %s after the requests %v", imageOf(stored), requests)
				}
			})
		}
	}

	table, err := g.Kubectl(t, "", "get", "cpol")
	harness.Must(t, err)
	if got := strings.Join(strings.Fields(table), " "); !strings.HasPrefix(got, "NAME ADMISSION BACKGROUND READY AGE MESSAGE attestation-gate true false True ") {
		t.Errorf("kubectl get cpol:\n%s", table)
	}
}
