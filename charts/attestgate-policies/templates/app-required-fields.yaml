{{- $policy := index .Values.policies "app-required-fields" }}
{{- if $policy.enabled }}
{{ include "policy" (list "app-required-fields" "Runtime contract" "medium") }}
spec:
  background: true
  rules:
    - name: governance-fields
      {{- include "scope" (list . $policy "App" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: An App needs an image, a purpose, a tier ({{ join " or " .Values.apps.tiers }}), an owner, an expiry and data scopes.
        pattern:
          spec:
            image: "?*"
            purpose: "?*"
            tier: {{ join " | " .Values.apps.tiers | quote }}
            owner: "?*"
            expiry: "?*"
            dataScopes: ["?*"]
    # A list pattern is satisfied by an empty list.
    - name: at-least-one-scope
      {{- include "scope" (list . $policy "App" "CREATE" "UPDATE") | nindent 6 }}
      validate:
        {{- include "action" $policy | nindent 8 }}
        message: An App needs at least one data scope.
        deny:
          conditions:
            all:
              - key: {{ include "variable" "length(request.object.spec.dataScopes || `[]`)" }}
                operator: Equals
                value: 0
{{- end }}
