---
# Source: attestgate-policies/templates/requests-and-limits.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: requests-and-limits
  annotations:
    policies.kyverno.io/category: Runtime contract
    policies.kyverno.io/severity: medium
spec:
  background: true
  rules:
    - name: declared
      match:
        any:
          - resources:
              operations: ["CREATE","UPDATE"]
              kinds: [Pod]
              namespaceSelector:
                matchExpressions:
                  - {key: "tendtech.io/app", operator: Exists}
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: Every container must declare CPU and memory requests and limits.
        pattern:
          spec:
            containers:
              - resources:
                  requests: {cpu: "?*", memory: "?*"}
                  limits: {cpu: "?*", memory: "?*"}
            =(initContainers):
              - resources:
                  requests: {cpu: "?*", memory: "?*"}
                  limits: {cpu: "?*", memory: "?*"}

