{{- $policy := index .Values.policies "app-field-defaults" }}
{{- if $policy.enabled }}
{{ include "policy" (list "app-field-defaults" "Governance" "info") }}
spec:
  background: false
  rules:
    - name: owner
      {{- include "scope" (list . $policy "App" "CREATE") | nindent 6 }}
      mutate:
        patchStrategicMerge:
          spec:
            +(owner): {{ include "variable" "request.userInfo.username" }}
    - name: expiry
      {{- include "scope" (list . $policy "App" "CREATE") | nindent 6 }}
      mutate:
        patchStrategicMerge:
          spec:
            +(expiry): {{ include "variable" (printf "time_add(time_now_utc(), '%s')" .Values.apps.ttl) }}
    - name: data-scopes
      {{- include "scope" (list . $policy "App" "CREATE") | nindent 6 }}
      mutate:
        patchStrategicMerge:
          spec:
            +(dataScopes): {{ toJson .Values.apps.dataScopes }}
{{- end }}
