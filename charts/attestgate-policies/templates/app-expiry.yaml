{{- $policy := index .Values.policies "app-expiry" }}
{{- if $policy.enabled }}
{{ include "policy" (list "app-expiry" "Governance" "medium") }}
spec:
  # An App that later expires must stay editable, and is no violation to report.
  background: false
  rules:
    - name: in-the-future
      {{- include "scope" (list . $policy "App" "CREATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: The expiry {{ "{{ request.object.spec.expiry }}" }} has already passed.
        deny:
          conditions:
            all:
              - key: {{ include "variable" "request.object.spec.expiry || ''" }}
                operator: NotEquals
                value: ""
              - key: {{ include "variable" "time_after(request.object.spec.expiry, time_now_utc())" }}
                operator: Equals
                value: false
{{- end }}
