apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: app-field-defaults}
policies: [../../../../examples/kustomize/base/policies/app-field-defaults.yaml]
resources: [resources.yaml]
userinfo: user.yaml
results:
  - policy: app-field-defaults
    rule: owner
    kind: App
    resources: [shop/bare]
    result: pass
    patchedResources: patched.yaml
  - policy: app-field-defaults
    rule: data-scopes
    kind: App
    resources: [shop/bare]
    result: pass
    patchedResources: patched.yaml
  - policy: app-field-defaults
    rule: owner
    kind: App
    resources: [shop/explicit]
    result: skip
  - policy: app-field-defaults
    rule: expiry
    kind: App
    resources: [shop/explicit]
    result: skip
  - policy: app-field-defaults
    rule: data-scopes
    kind: App
    resources: [shop/explicit]
    result: skip
