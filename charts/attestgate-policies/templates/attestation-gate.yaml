{{- $policy := index .Values.policies "attestation-gate" }}
{{- if $policy.enabled }}
{{ include "policy" (list "attestation-gate" "Supply chain" "critical") }}
spec:
  background: false
  webhookConfiguration:
    timeoutSeconds: 20
  rules:
    - name: signed-with-provenance
      {{- include "scope" (list . $policy "Pod" "CREATE" "UPDATE") | nindent 6 }}
      verifyImages:
        - imageReferences: ["*"]
          failureAction: {{ $policy.action }}
          attestors:
            - count: {{ .Values.signers.count }}
              entries: {{- include "signers" .Values.signers | nindent 16 }}
          {{- if .Values.provenance.required }}
          attestations:
            - type: https://slsa.dev/provenance/v1
              attestors:
                - count: 1
                  entries: {{- include "signers" .Values.signers | nindent 20 }}
              {{- with .Values.provenance.builders }}
              conditions:
                - all:
                    - key: {{ include "variable" (printf "contains(`%s`, runDetails.builder.id)" (toJson .)) }}
                      operator: Equals
                      value: true
                      message: {{ printf "The image must be built by %s." (join " or " .) | quote }}
              {{- end }}
          {{- end }}
{{- end }}
