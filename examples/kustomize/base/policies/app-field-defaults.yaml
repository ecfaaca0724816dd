---
# Source: attestgate-policies/templates/app-field-defaults.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: app-field-defaults
  annotations:
    policies.kyverno.io/category: Governance
    policies.kyverno.io/severity: info
spec:
  background: false
  rules:
    - name: owner
      match:
        any:
          - resources:
              operations: ["CREATE"]
              kinds: [tendtech.io/v1alpha1/App]
      mutate:
        patchStrategicMerge:
          spec:
            +(owner): "{{ request.userInfo.username }}"
    - name: expiry
      match:
        any:
          - resources:
              operations: ["CREATE"]
              kinds: [tendtech.io/v1alpha1/App]
      mutate:
        patchStrategicMerge:
          spec:
            +(expiry): "{{ time_add(time_now_utc(), '720h') }}"
    - name: data-scopes
      match:
        any:
          - resources:
              operations: ["CREATE"]
              kinds: [tendtech.io/v1alpha1/App]
      mutate:
        patchStrategicMerge:
          spec:
            +(dataScopes): ["synthetic-only"]

