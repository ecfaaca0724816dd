# policies/ is the chart attestgate-policies as "make generate" renders it. In a copy, edit it freely.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policies/app-expiry.yaml
  - policies/app-field-defaults.yaml
  - policies/app-required-fields.yaml
  - policies/attestation-gate.yaml
  - policies/no-embedded-credentials.yaml
  - policies/protect-app-label.yaml
  - policies/rbac.yaml
  - policies/registry-only-images.yaml
  - policies/requests-and-limits.yaml
