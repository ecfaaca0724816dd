apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: protect-app-label}
policies: [../../../../examples/kustomize/base/policies/protect-app-label.yaml, remove-label.yaml]
resources: [resources.yaml]
userinfo: developer.yaml
results:
  - {policy: protect-app-label, rule: listed-subjects-only, kind: Namespace, operation: UPDATE, resources: [unlabelled], result: fail}
  - {policy: protect-app-label, rule: listed-subjects-only, kind: Namespace, operation: UPDATE, resources: [still-labelled], result: skip}
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: protect-app-label-listed}
policies: [../../../../examples/kustomize/base/policies/protect-app-label.yaml, remove-label.yaml]
resources: [resources.yaml]
userinfo: administrator.yaml
results:
  - {policy: protect-app-label, rule: listed-subjects-only, kind: Namespace, operation: UPDATE, resources: [unlabelled], result: skip}
