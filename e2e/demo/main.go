// Demo shows the gate at work with nothing but Go: a registry in this process,
// the policy in examples/gate, and AdmissionReviews through the real handler.
// Run it from the repository's root, with make demo.
package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/webhooktest"
)

const policyFile = "examples/gate/policy.yaml"

const clusterObjects = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tendtech.io/app: shop}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: sandbox}}
---
{apiVersion: v1, kind: Secret, metadata: {namespace: attestgate, name: release-key}, data: {cosign.pub: %s}}`

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	registry := verifytest.NewRegistry(verifytest.RegistryOptions{})
	defer registry.Close()
	release, stranger := verifytest.NewKeySigner(), verifytest.NewKeySigner()
	signed := registry.PushImage("web:v1")
	registry.Sign(signed, release, verifytest.Legacy, nil)
	registry.Attest(signed, release, verifytest.Legacy, "https://slsa.dev/provenance/v1",
		json.RawMessage(`{"runDetails": {"builder": {"id": "https://ci.tendtech.example/release"}}}`))
	registry.PushImage("unsigned:v1")
	registry.Sign(registry.PushImage("stranger:v1"), stranger, verifytest.Legacy, nil)

	gate, err := newGate(registry, release.PublicKey())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: in labelled namespaces, images need the release key's\nsignature and provenance. The registry is at %s.\n", policyFile, registry.Host)
	d := demo{out: out, gate: gate, registry: registry}
	d.create("Signed and attested", "shop", "web:v1")
	d.create("The same again: a cache hit, so only the tag is looked up", "shop", "web:v1")
	d.create("The same by digest: the registry is not needed", "shop", "web:v1@"+signed.Digest)
	d.create("Unsigned", "shop", "unsigned:v1")
	d.create("Signed by a stranger", "shop", "stranger:v1")
	registry.PushImage("web:v1")
	d.create("An unsigned image pushed over the signed tag", "shop", "web:v1")
	d.create("Unsigned, in a namespace without the label", "sandbox", "unsigned:v1")
	return nil
}

func newGate(registry *verifytest.Registry, publicKey string) (http.Handler, error) {
	bundle, policyErr := offline.LoadPolicies(context.Background(), policyFile)
	objects, objectsErr := offline.Parse("cluster", fmt.Appendf(nil, clusterObjects, base64.StdEncoding.EncodeToString([]byte(publicKey))))
	verifier, err := verify.New(verify.Options{Registry: registry.Options()})
	if err := errors.Join(policyErr, objectsErr, err); err != nil {
		return nil, err
	}
	set := policy.NewSet(bundle.Policies, nil)
	return &webhook.Handler{
		Engine:   &policy.Engine{Cluster: offline.NewCluster(objects), Verifier: verifier},
		Policies: func() *policy.Set { return set },
	}, nil
}

type demo struct {
	out      io.Writer
	gate     http.Handler
	registry *verifytest.Registry
}

// create submits a Pod and prints what became of it.
func (d demo) create(title, namespace, image string) {
	request := webhooktest.NewRequest(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: web},
		spec: {containers: [{name: app, image: "%s/%s"}]}}`, namespace, d.registry.Host, image))
	start := time.Now()
	outcome := webhooktest.Admit(d.gate, request)
	fmt.Fprintf(d.out, "\n%s (%.1f ms, registry requests: %d)\n", title, time.Since(start).Seconds()*1000, len(d.registry.Requests()))
	if _, violation, denied := strings.Cut(outcome.Denial, "signed-with-provenance: "); denied {
		fmt.Fprintf(d.out, "  DENIED    %s\n", strings.Trim(violation, "'\n"))
	} else if pod := (corev1.Pod{}); outcome.Denial == "" && json.Unmarshal(outcome.Object, &pod) == nil {
		fmt.Fprintf(d.out, "  ADMITTED  %s\n", pod.Spec.Containers[0].Image)
	}
}
