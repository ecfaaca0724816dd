# The policies for a staging cluster. The gate reads the public key from a Secret:
#   kubectl -n attestgate create secret generic release-key --from-file=cosign.pub
#   kubectl apply -k examples/kustomize/staging
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  # Report missing requests and limits, but admit the Pod.
  - target: {kind: ClusterPolicy, name: requests-and-limits}
    patch: |
      - {op: replace, path: /spec/rules/0/validate/failureAction, value: Audit}
  # One namespace may still run images from elsewhere.
  - target: {kind: ClusterPolicy, name: registry-only-images}
    patch: |
      - op: add
        path: /spec/rules/0/exclude
        value: {any: [{resources: {namespaces: [legacy]}}]}
