{{/* A quoted policy variable, whose braces Helm must leave alone. */}}
{{- define "variable" -}}
{{ printf "{{ %s }}" . | quote }}
{{- end }}

{{/* The head of a policy, from (list NAME CATEGORY SEVERITY). */}}
{{- define "policy" -}}
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: {{ index . 0 }}
  annotations:
    policies.kyverno.io/category: {{ index . 1 }}
    policies.kyverno.io/severity: {{ index . 2 }}
{{- end }}

{{/* A rule's match, exclude and preconditions, from (list $ SETTINGS "Pod"|"App" OPERATIONS...). */}}
{{- define "scope" -}}
{{- $values := (index . 0).Values -}}
match:
  any:
    - resources:
        operations: {{ slice . 3 | toJson }}
        {{- if eq (index . 2) "Pod" }}
        kinds: [Pod]
        namespaceSelector:
          matchExpressions:
            - {key: {{ quote $values.appLabel }}, operator: Exists}
        {{- else }}
        kinds: [{{ $values.apps.group }}/{{ $values.apps.version }}/App]
        {{- end }}
{{- include "exclusions" (index . 1) }}
{{- end }}

{{/*
An exclusion by an object's labels becomes a precondition. As a selector it would turn off
the rules derived for controllers; this way they read the labels of the Pod template.
*/}}
{{- define "exclusions" }}
{{- $filters := list }}
{{- $conditions := list }}
{{- range .exclude }}
  {{- if .selector }}
    {{- $tests := list (printf "contains(`%s`, request.namespace)" (toJson .namespaces)) }}
    {{- range $key, $value := .selector.matchLabels }}
      {{- $tests = append $tests (printf "request.object.metadata.labels.%q == '%s'" $key $value) }}
    {{- end }}
    {{- $conditions = append $conditions (dict "key" (printf "{{ %s }}" (join " && " $tests)) "operator" "Equals" "value" false) }}
  {{- else }}
    {{- $filters = append $filters (dict "resources" .) }}
  {{- end }}
{{- end }}
{{- with $filters }}
exclude:
  any: {{- toYaml . | nindent 4 }}
{{- end }}
{{- with $conditions }}
preconditions:
  all: {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{/* An older violator keeps running, but any edit of it must fix it. */}}
{{- define "action" -}}
failureAction: {{ .action }}
allowExistingViolations: false
{{- end }}

{{/* One entry for each trusted signer. */}}
{{- define "signers" }}
{{- $logs := dict }}
{{- if .ignoreTlog }}
  {{- $logs = dict "rekor" (dict "ignoreTlog" true) "ctlog" (dict "ignoreSCT" true) }}
{{- end }}
{{- $entries := list }}
{{- range .keys }}
  {{- $entries = append $entries (dict "keys" (merge (dict "publicKeys" .) $logs)) }}
{{- end }}
{{- range .secrets }}
  {{- $entries = append $entries (dict "keys" (merge (dict "secret" .) $logs)) }}
{{- end }}
{{- range .identities }}
  {{- $entries = append $entries (dict "keyless" .) }}
{{- end }}
{{- if not $entries }}
  {{- fail "no trusted signer is set: give signers.keys (--set-file 'signers.keys[0]=cosign.pub'), signers.secrets or signers.identities" }}
{{- end }}
{{- toYaml $entries }}
{{- end }}
