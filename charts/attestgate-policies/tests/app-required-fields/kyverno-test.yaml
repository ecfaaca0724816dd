apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: app-required-fields}
policies: [../../../../examples/kustomize/base/policies/app-required-fields.yaml]
resources: [resources.yaml]
results:
  - policy: app-required-fields
    rule: governance-fields
    kind: App
    resources: [shop/complete]
    result: pass
  - policy: app-required-fields
    rule: governance-fields
    kind: App
    resources: [shop/no-purpose, shop/unknown-tier]
    result: fail
  - policy: app-required-fields
    rule: at-least-one-scope
    kind: App
    resources: [shop/no-scopes]
    result: fail
