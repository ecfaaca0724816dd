{{/* A cluster has one gate, so no name depends on the release's. */}}
{{- define "selector" -}}
app.kubernetes.io/name: attestgate
{{- end }}

{{- define "labels" -}}
{{ include "selector" . }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
{{- end }}

{{/* The metadata of an object in the release's namespace, from (list $ NAME). */}}
{{- define "metadata" -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ quote (index . 0).Release.Namespace }}
  labels: {{- include "labels" (index . 0) | nindent 4 }}
{{- end }}

{{- define "image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The trust files that are set, each under the name of its flag. */}}
{{- define "trust" -}}
{{- range $flag, $text := dict "registry-cacert" .Values.registry.caBundle "trusted-root" .Values.trust.root "tuf-root" .Values.trust.tufRoot "client-ca" .Values.clientCA }}
{{- if $text }}
{{ $flag }}: {{ toJson $text }}
{{- end }}
{{- end }}
{{- end }}
