---
# Source: attestgate-policies/templates/no-embedded-credentials.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: no-embedded-credentials
  annotations:
    policies.kyverno.io/category: Runtime contract
    policies.kyverno.io/severity: high
spec:
  background: true
  rules:
    - name: pod-env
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
        message: A variable holds a credential in plain text; use valueFrom.secretKeyRef.
        foreach:
          - list: request.object.spec.[containers, initContainers, ephemeralContainers][].env[] | [?value]
            deny:
              conditions:
                any:
                  - key: "{{ regex_match('(?i)(password|secret|token|api_?key)$', element.name) }}"
                    operator: Equals
                    value: true
                    message: See {{ element.name }}.
                  - key: "{{ regex_match('://[^/:@]*:[^/@]+@', element.value) }}"
                    operator: Equals
                    value: true
                    message: See {{ element.name }}.
---
# Source: attestgate-policies/templates/no-embedded-credentials.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: no-embedded-credentials-apps
  annotations:
    policies.kyverno.io/category: Runtime contract
    policies.kyverno.io/severity: high
spec:
  background: true
  rules:
    - name: app-env
      match:
        any:
          - resources:
              operations: ["CREATE","UPDATE"]
              kinds: [tendtech.io/v1alpha1/App]
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: A variable holds a credential in plain text; use secretRef.
        foreach:
          - list: request.object.spec.env[?value] || `[]`
            deny:
              conditions:
                any:
                  - key: "{{ regex_match('(?i)(password|secret|token|api_?key)$', element.name) }}"
                    operator: Equals
                    value: true
                    message: See {{ element.name }}.
                  - key: "{{ regex_match('://[^/:@]*:[^/@]+@', element.value) }}"
                    operator: Equals
                    value: true
                    message: See {{ element.name }}.

