{{- $policy := index .Values.policies "no-embedded-credentials" }}
{{- if $policy.enabled }}
{{ include "policy" (list "no-embedded-credentials" "Runtime contract" "high") }}
spec:
  background: true
  rules:
    - name: pod-env
      {{- include "scope" (list . $policy "Pod" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: A variable holds a credential in plain text; use valueFrom.secretKeyRef.
        foreach:
          - list: request.object.spec.[containers, initContainers, ephemeralContainers][].env[] | [?value]
            {{- include "credential" . | nindent 12 }}
---
{{ include "policy" (list "no-embedded-credentials-apps" "Runtime contract" "high") }}
spec:
  background: true
  rules:
    - name: app-env
      {{- include "scope" (list . $policy "App" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: A variable holds a credential in plain text; use secretRef.
        foreach:
          - list: request.object.spec.env[?value] || `[]`
            {{- include "credential" . | nindent 12 }}
{{- end }}

{{- define "credential" -}}
deny:
  conditions:
    any:
      - key: {{ include "variable" "regex_match('(?i)(password|secret|token|api_?key)$', element.name)" }}
        operator: Equals
        value: true
        message: See {{ "{{ element.name }}" }}.
      - key: {{ include "variable" "regex_match('://[^/:@]*:[^/@]+@', element.value)" }}
        operator: Equals
        value: true
        message: See {{ "{{ element.name }}" }}.
{{- end }}
