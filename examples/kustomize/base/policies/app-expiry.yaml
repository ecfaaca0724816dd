---
# Source: attestgate-policies/templates/app-expiry.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: app-expiry
  annotations:
    policies.kyverno.io/category: Governance
    policies.kyverno.io/severity: medium
spec:
  # An App that later expires must stay editable, and is no violation to report.
  background: false
  rules:
    - name: in-the-future
      match:
        any:
          - resources:
              operations: ["CREATE"]
              kinds: [tendtech.io/v1alpha1/App]
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: The expiry {{ request.object.spec.expiry }} has already passed.
        deny:
          conditions:
            all:
              - key: "{{ request.object.spec.expiry || '' }}"
                operator: NotEquals
                value: ""
              - key: "{{ time_after(request.object.spec.expiry, time_now_utc()) }}"
                operator: Equals
                value: false

