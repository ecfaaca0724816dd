apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: requests-and-limits}
policies: [../../../../examples/kustomize/base/policies/requests-and-limits.yaml]
resources: [resources.yaml]
variables: ../namespaces.yaml
results:
  - policy: requests-and-limits
    rule: declared
    kind: Pod
    resources: [shop/sized]
    result: pass
  - policy: requests-and-limits
    rule: declared
    kind: Pod
    resources: [shop/no-limits]
    result: fail
  - policy: requests-and-limits
    rule: autogen-cronjob-declared
    kind: CronJob
    resources: [shop/unsized-job]
    result: fail
