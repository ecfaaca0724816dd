{{- $policy := index .Values.policies "protect-app-label" }}
{{- if $policy.enabled }}
{{- $label := .Values.appLabel }}
{{ include "policy" (list "protect-app-label" "Supply chain" "critical") }}
spec:
  background: false
  webhookConfiguration:
    # Other changes to namespaces do not depend on the gate. A namespaceSelector
    # would not do, since it sees a namespace's labels as they are after the change.
    matchConditions:
      - name: label-removed
        expression: >-
          oldObject != null && has(oldObject.metadata.labels) && '{{ $label }}' in oldObject.metadata.labels &&
          !(has(object.metadata.labels) && '{{ $label }}' in object.metadata.labels)
  rules:
    - name: listed-subjects-only
      match:
        any:
          - resources:
              # Both subresources can change labels too.
              kinds: [Namespace, Namespace/status, Namespace/finalize]
              operations: [UPDATE]
      {{- $filters := list }}
      {{- with .Values.labelRemovers }}
        {{- $filters = append $filters (dict "subjects" .) }}
      {{- end }}
      {{- range $policy.exclude }}
        {{- $filters = append $filters (dict "resources" (dict "names" .namespaces)) }}
      {{- end }}
      {{- with $filters }}
      exclude:
        any: {{- toYaml . | nindent 10 }}
      {{- end }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: Taking the label {{ $label }} off a namespace turns the gate off there, which only listed subjects may do.
        deny: {}
{{- end }}
