apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: registry-only-images}
policies: [../../../../examples/kustomize/base/policies/registry-only-images.yaml]
resources: [resources.yaml]
variables: ../namespaces.yaml
results:
  - policy: registry-only-images
    rule: pod-images
    kind: Pod
    resources: [shop/in-house]
    result: pass
  - policy: registry-only-images
    rule: pod-images
    kind: Pod
    resources: [shop/foreign-init, shop/look-alike]
    result: fail
  - policy: registry-only-images
    rule: autogen-pod-images
    kind: Deployment
    resources: [shop/foreign-template]
    result: fail
  - policy: registry-only-apps
    rule: app-image
    kind: App
    resources: [shop/foreign-app]
    result: fail
