---
# Source: attestgate-policies/templates/attestation-gate.yaml
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: attestation-gate
  annotations:
    policies.kyverno.io/category: Supply chain
    policies.kyverno.io/severity: critical
spec:
  background: false
  webhookConfiguration:
    timeoutSeconds: 20
  rules:
    - name: signed-with-provenance
      match:
        any:
          - resources:
              operations: ["CREATE","UPDATE"]
              kinds: [Pod]
              namespaceSelector:
                matchExpressions:
                  - {key: "tendtech.io/app", operator: Exists}
      verifyImages:
        - imageReferences: ["*"]
          failureAction: Enforce
          attestors:
            - count: 1
              entries:
                - keys:
                    ctlog:
                      ignoreSCT: true
                    rekor:
                      ignoreTlog: true
                    secret:
                      name: release-key
                      namespace: attestgate
          attestations:
            - type: https://slsa.dev/provenance/v1
              attestors:
                - count: 1
                  entries:
                    - keys:
                        ctlog:
                          ignoreSCT: true
                        rekor:
                          ignoreTlog: true
                        secret:
                          name: release-key
                          namespace: attestgate
              conditions:
                - all:
                    - key: "{{ contains(`[\"https://ci.tendtech.example/release\"]`, runDetails.builder.id) }}"
                      operator: Equals
                      value: true
                      message: "The image must be built by https://ci.tendtech.example/release."

