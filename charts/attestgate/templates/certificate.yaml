{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "metadata" (list . "attestgate") }}
spec:
  secretName: attestgate-serving
  dnsNames: [attestgate.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" "attestgate-ca") | toJson }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "metadata" (list . "attestgate-ca") }}
spec:
  ca: {secretName: attestgate-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "metadata" (list . "attestgate-ca") }}
spec:
  isCA: true
  commonName: attestgate CA
  secretName: attestgate-ca
  duration: 87600h
  # With its key kept, a renewed CA and the old one vouch for the same certificates.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: attestgate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "metadata" (list . "attestgate-self-signed") }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
