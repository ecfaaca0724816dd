apiVersion: v1
kind: Service
{{ include "metadata" (list . "attestgate") }}
spec:
  selector: {{- include "selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, appProtocol: https}
    - {name: metrics, port: 8000, targetPort: metrics}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "metadata" (list . "attestgate") }}
spec:
  podSelector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  ingress:
    {{- range $port, $from := dict "webhook" .Values.networkPolicy.webhookFrom "metrics" .Values.networkPolicy.metricsFrom }}
    - ports: [{port: {{ index $.Values.ports $port }}}]
      {{- with $from }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress: {{ toJson . }}
  {{- end }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
{{- end }}
