{{- $policy := index .Values.policies "registry-only-images" }}
{{- if $policy.enabled }}
{{- $allowed := printf "%s/*" (join "/* | " .Values.registries) | quote }}
{{- $listed := join " or " .Values.registries }}
{{ include "policy" (list "registry-only-images" "Runtime contract" "high") }}
spec:
  background: true
  rules:
    - name: pod-images
      {{- include "scope" (list . $policy "Pod" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: Images must come from {{ $listed }}.
        pattern:
          spec:
            containers:
              - image: {{ $allowed }}
            =(initContainers):
              - image: {{ $allowed }}
            =(ephemeralContainers):
              - image: {{ $allowed }}
            =(volumes):
              - =(image):
                  reference: {{ $allowed }}
---
{{ include "policy" (list "registry-only-apps" "Runtime contract" "high") }}
spec:
  background: true
  rules:
    - name: app-image
      {{- include "scope" (list . $policy "App" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: An App's image must come from {{ $listed }}.
        pattern:
          spec:
            =(image): {{ $allowed }}
{{- end }}
