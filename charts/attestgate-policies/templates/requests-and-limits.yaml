{{- $policy := index .Values.policies "requests-and-limits" }}
{{- if $policy.enabled }}
{{ include "policy" (list "requests-and-limits" "Runtime contract" "medium") }}
spec:
  background: true
  rules:
    - name: declared
      {{- include "scope" (list . $policy "Pod" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: Every container must declare CPU and memory requests and limits.
        pattern:
          spec:
            containers:
              - resources:
                  requests: {cpu: "?*", memory: "?*"}
                  limits: {cpu: "?*", memory: "?*"}
            =(initContainers):
              - resources:
                  requests: {cpu: "?*", memory: "?*"}
                  limits: {cpu: "?*", memory: "?*"}
{{- end }}
