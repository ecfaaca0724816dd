---
# Source: attestgate-policies/templates/protect-app-label.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: protect-app-label
  annotations:
    policies.kyverno.io/category: Supply chain
    policies.kyverno.io/severity: critical
spec:
  background: false
  webhookConfiguration:
    # Other changes to namespaces do not depend on the gate. A namespaceSelector
    # would not do, since it sees a namespace's labels as they are after the change.
    matchConditions:
      - name: label-removed
        expression: >-
          oldObject != null && has(oldObject.metadata.labels) && 'tendtech.io/app' in oldObject.metadata.labels &&
          !(has(object.metadata.labels) && 'tendtech.io/app' in object.metadata.labels)
  rules:
    - name: listed-subjects-only
      match:
        any:
          - resources:
              # Both subresources can change labels too.
              kinds: [Namespace, Namespace/status, Namespace/finalize]
              operations: [UPDATE]
      exclude:
        any:
          - subjects:
            - kind: Group
              name: system:masters
      validate:
        failureAction: Enforce
        allowExistingViolations: false
        message: Taking the label tendtech.io/app off a namespace turns the gate off there, which only listed subjects may do.
        deny: {}

