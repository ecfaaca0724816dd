---
# Source: attestgate-policies/templates/rbac.yaml
# Lets the gate scan Apps.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: attestgate:apps
  labels:
    attestgate.io/aggregate-to-gate: "true"
rules:
  - apiGroups: [tendtech.io]
    resources: [apps]
    verbs: [get, list, watch]

