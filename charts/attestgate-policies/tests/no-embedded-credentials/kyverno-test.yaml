apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: no-embedded-credentials}
policies: [../../../../examples/kustomize/base/policies/no-embedded-credentials.yaml]
resources: [resources.yaml]
variables: ../namespaces.yaml
results:
  - policy: no-embedded-credentials
    rule: pod-env
    kind: Pod
    resources: [shop/by-reference]
    result: pass
  - policy: no-embedded-credentials
    rule: pod-env
    kind: Pod
    resources: [shop/plain-password, shop/password-in-url]
    result: fail
  - policy: no-embedded-credentials-apps
    rule: app-env
    kind: App
    resources: [shop/plain-token]
    result: fail
