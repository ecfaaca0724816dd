apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: attestation-gate}
policies: [../../../../examples/kustomize/base/policies/attestation-gate.yaml]
resources: [resources.yaml]
clusterResources: [key.yaml]
variables: ../namespaces.yaml
imageLayouts:
  registry.tendtech.example/shop/web:released: images/released
  registry.tendtech.example/shop/web:unsigned: images/unsigned
  registry.tendtech.example/shop/web:unattested: images/unattested
  registry.tendtech.example/shop/web:other-builder: images/other-builder
results:
  - policy: attestation-gate
    rule: signed-with-provenance
    kind: Pod
    resources: [shop/released]
    result: pass
  - policy: attestation-gate
    rule: signed-with-provenance
    kind: Pod
    resources: [shop/unsigned, shop/unattested, shop/other-builder]
    result: fail
  - policy: attestation-gate
    rule: signed-with-provenance
    kind: Pod
    resources: [tooling/outside-the-gate]
    result: skip
