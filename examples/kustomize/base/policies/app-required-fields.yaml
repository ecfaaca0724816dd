---
# Source: attestgate-policies/templates/app-required-fields.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: app-required-fields
  annotations:
    policies.kyverno.io/category: Runtime contract
    policies.kyverno.io/severity: medium
spec:
  background: true
  rules:
    - name: governance-fields
      match:
        any:
          - resources:
              operations: ["CREATE","UPDATE"]
              kinds: [tendtech.io/v1alpha1/App]
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: An App needs an image, a purpose, a tier (sandbox or production), an owner, an expiry and data scopes.
        pattern:
          spec:
            image: "?*"
            purpose: "?*"
            tier: "sandbox | production"
            owner: "?*"
            expiry: "?*"
            dataScopes: ["?*"]
    # A list pattern is satisfied by an empty list.
    - name: at-least-one-scope
      match:
        any:
          - resources:
              operations: ["CREATE","UPDATE"]
              kinds: [tendtech.io/v1alpha1/App]
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: An App needs at least one data scope.
        deny:
          conditions:
            all:
              - key: "{{ length(request.object.spec.dataScopes || `[]`) }}"
                operator: Equals
                value: 0

