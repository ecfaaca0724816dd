apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: app-expiry}
policies: [../../../../examples/kustomize/base/policies/app-expiry.yaml]
resources: [resources.yaml]
results:
  - policy: app-expiry
    rule: in-the-future
    kind: App
    resources: [shop/future]
    result: pass
  - policy: app-expiry
    rule: in-the-future
    kind: App
    resources: [shop/expired]
    result: fail
  - policy: app-expiry
    rule: in-the-future
    kind: App
    resources: [shop/unset]
    result: pass
