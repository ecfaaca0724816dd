---
# Source: attestgate-policies/templates/registry-only-images.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: registry-only-images
  annotations:
    policies.kyverno.io/category: Runtime contract
    policies.kyverno.io/severity: high
spec:
  background: true
  rules:
    - name: pod-images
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
        message: Images must come from registry.tendtech.example.
        pattern:
          spec:
            containers:
              - image: "registry.tendtech.example/*"
            =(initContainers):
              - image: "registry.tendtech.example/*"
            =(ephemeralContainers):
              - image: "registry.tendtech.example/*"
            =(volumes):
              - =(image):
                  reference: "registry.tendtech.example/*"
---
# Source: attestgate-policies/templates/registry-only-images.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: registry-only-apps
  annotations:
    policies.kyverno.io/category: Runtime contract
    policies.kyverno.io/severity: high
spec:
  background: true
  rules:
    - name: app-image
      match:
        any:
          - resources:
              operations: ["CREATE","UPDATE"]
              kinds: [tendtech.io/v1alpha1/App]
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: An App's image must come from registry.tendtech.example.
        pattern:
          spec:
            =(image): "registry.tendtech.example/*"

