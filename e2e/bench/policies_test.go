//go:build bench

package bench

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const (
	provenanceType = "https://slsa.dev/provenance/v0.2"
	trustedBuilder = "https://ci.example.com/release"
)

// clusterPolicy returns an enforcing policy whose rules are about Pods.
func clusterPolicy(name string, rules ...object) object {
	for i, rule := range rules {
		rule["name"], rule["match"] = fmt.Sprint("rule-", i), object{"any": []object{{"resources": object{"kinds": []string{"Pod"}}}}}
	}
	return object{"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": object{"name": name},
		"spec": object{"validationFailureAction": "Enforce", "rules": rules}}
}

// podSecurityPolicies returns the baseline and restricted policies of a folder, enforcing.
func podSecurityPolicies(t *testing.T, folder string) (policies []object) {
	for _, file := range must(filepath.Glob(filepath.Join(folder, "*", "*", "*.yaml"))) {
		name, level := filepath.Base(filepath.Dir(file)), filepath.Base(filepath.Dir(filepath.Dir(file)))
		// The range of host ports is an alternative to another policy.
		if filepath.Base(file) == name+".yaml" && (level == "baseline" || level == "restricted") && name != "disallow-host-ports-range" {
			p := parse(t, harness.ReadFile(t, file))[0]
			at(p, "spec")["validationFailureAction"] = "Enforce"
			policies = append(policies, p)
		}
	}
	return policies
}

// pssPolicies returns the Pod Security set that the targets were set for.
func pssPolicies(t *testing.T) []object {
	if *podSecurityDir == "" {
		t.Skip("left out: it needs POD_SECURITY, the pod-security folder of github.com/kyverno/policies")
	}
	policies, rules := podSecurityPolicies(t, *podSecurityDir), 0
	for _, p := range policies {
		rules += len(at(p, "spec")["rules"].([]any))
	}
	if len(policies) != 17 || rules != 19 {
		t.Fatalf("%s has %d policies with %d rules, want 17 with 19", *podSecurityDir, len(policies), rules)
	}
	return policies
}

// copies returns each policy under n names.
func copies(policies []object, n int) (all []object) {
	for i := range n {
		for _, p := range policies {
			p = clone(p)
			at(p, "metadata")["name"] = fmt.Sprint(at(p, "metadata")["name"], "-", i)
			all = append(all, p)
		}
	}
	return all
}

func (b *bench) keyAttestor() object {
	return object{"keys": object{"publicKeys": b.signer.PublicKey(), "rekor": object{"ignoreTlog": true}, "ctlog": object{"ignoreSCT": true}}}
}

// imagePolicy wants a signature and an attestation with a given field of the registry's images, and pins them.
func (b *bench) imagePolicy(attestor object, predicateType, field, value string) []object {
	attestors := []object{{"entries": []object{attestor}}}
	p := clusterPolicy("images", object{"verifyImages": []object{{
		"imageReferences": []string{b.registry.Host + "/*"}, "attestors": attestors,
		"attestations": []object{{"type": predicateType, "attestors": attestors, "conditions": []object{{
			"all": []object{{"key": "{{ " + field + " }}", "operator": "Equals", "value": value}},
		}}}},
	}}})
	at(p, "spec")["background"] = false
	return []object{p}
}

func (b *bench) provenancePolicy() []object {
	return b.imagePolicy(b.keyAttestor(), provenanceType, "builder.id", trustedBuilder)
}

func (b *bench) bothPolicySets(t *testing.T) []object {
	return append(pssPolicies(t), b.provenancePolicy()...)
}

// push adds an unsigned image in a repository of its own.
func (b *bench) push() registry.Image {
	b.pushed++
	return b.registry.PushImage(fmt.Sprintf("apps/app-%d:v1", b.pushed))
}

func (b *bench) sign(image registry.Image, signer *verifytest.Signer, format verifytest.Format, builder string) registry.Image {
	var materials []object
	for i := range 20 {
		materials = append(materials, object{"uri": fmt.Sprint("git+https://example.com/library-", i), "digest": object{"sha1": fmt.Sprintf("%040x", i)}})
	}
	b.registry.Sign(image, signer, format, nil)
	b.registry.Attest(image, signer, format, provenanceType, object{"builder": object{"id": builder}, "buildType": "https://example.com/make", "materials": materials})
	return image
}

// release pushes n images that the image policy admits.
func (b *bench) release(n int) (images []registry.Image) {
	for range n {
		images = append(images, b.sign(b.push(), b.signer, verifytest.Legacy, trustedBuilder))
	}
	return images
}

// badPods have an unsigned image, a wrong key and a failed condition.
func (b *bench) badPods() []*workload {
	return []*workload{
		refusedPod(b.push()),
		refusedPod(b.sign(b.push(), verifytest.NewKeySigner(), verifytest.Legacy, trustedBuilder)),
		refusedPod(b.sign(b.push(), b.signer, verifytest.Legacy, "https://ci.example.com/laptop")),
	}
}

var formats = []verifytest.Format{verifytest.Legacy, verifytest.Bundle}

// forbiddingLabel refuses the Pods that have a label with a given value.
func forbiddingLabel(name, key, value string) object {
	return clusterPolicy(name, object{"validate": object{
		"message": "This label is forbidden.", "pattern": object{"metadata": object{"=(labels)": object{"=(" + key + ")": "!" + value}}},
	}})
}

// mutations uses each way to change an object: a merge with anchors, a JSON patch and a loop.
const mutations = `
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: defaults}
spec:
  rules:
  - name: merge
    match: {any: [{resources: {kinds: [Pod]}}]}
    mutate:
      patchStrategicMerge:
        metadata: {labels: {+(owner): "{{ request.namespace }}"}}
        spec:
          +(automountServiceAccountToken): false
          containers: [{(name): "?*", imagePullPolicy: Always}]
  - name: patch
    match: {any: [{resources: {kinds: [Deployment]}}]}
    mutate:
      patchesJson6902: '[{"op": "add", "path": "/spec/minReadySeconds", "value": 5}]'
  - name: loop
    match: {any: [{resources: {kinds: [Pod]}}]}
    mutate:
      foreach:
      - list: request.object.spec.containers
        patchStrategicMerge:
          spec:
            containers: [{(name): "{{ element.name }}", resources: {limits: {+(cpu): "1"}}}]
`
