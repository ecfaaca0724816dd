# In namespaces labelled tendtech.io/app, admits only images that the release key
# signed and attested, and pins their digests. It needs the public key:
#   kubectl -n attestgate create secret generic release-key --from-file=cosign.pub
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: attestation-gate
spec:
  background: false
  rules:
    - name: signed-with-provenance
      match:
        any:
          - resources:
              kinds: [Pod]
              namespaceSelector:
                matchExpressions:
                  - {key: tendtech.io/app, operator: Exists}
      verifyImages:
        - imageReferences: ["*"]
          failureAction: Enforce
          attestors:
            - entries:
                - keys:
                    secret: {namespace: attestgate, name: release-key}
                    # Remove this line if you sign with a transparency log.
                    rekor: {ignoreTlog: true}
          attestations:
            - type: https://slsa.dev/provenance/v1
              conditions:
                - all:
                    - key: "{{ runDetails.builder.id }}"
                      operator: Equals
                      value: https://ci.tendtech.example/release
