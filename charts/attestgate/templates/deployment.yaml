{{- $trust := include "trust" . | fromYaml }}
{{- if ne (empty .Values.clientCA) (empty .Values.clientNames) }}
{{- fail "clientCA and clientNames need each other" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "metadata" (list . "attestgate") }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      {{- /* On the host's network, a node has no room for a second replica's ports. */}}
      maxSurge: {{ ternary 0 1 .Values.hostNetwork }}
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/trust" (toJson $trust | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: attestgate
      priorityClassName: {{ quote .Values.priorityClassName }}
      enableServiceLinks: false
      # The gate keeps taking requests for 5 s, and gives the last of them 20 s.
      terminationGracePeriodSeconds: 35
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "selector" $ | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: attestgate
          image: {{ include "image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            - --service=attestgate
            - --owner-cluster-role=attestgate
            - --listen=:{{ .Values.ports.webhook }}
            - --metrics-listen=:{{ .Values.ports.metrics }}
            - --log-level={{ .Values.logLevel }}
            - --exclude-namespace={{ join "," .Values.excludedNamespaces }}
            - --tag-ttl={{ .Values.registry.tagTTL }}
            - --verify-ttl={{ .Values.registry.verifyTTL }}
            {{- $optional := dict
              "namespace-selector" .Values.namespaceSelector
              "exception-namespace" (join "," .Values.exceptionNamespaces)
              "admission-only" .Values.admissionOnly
              "pin-pods-only" .Values.pinPodsOnly
              "image-pull-secrets" (join "," .Values.registry.pullSecrets)
              "allow-http-registry" .Values.registry.allowHTTP
              "allow-network" (join "," .Values.registry.allowNetworks)
              "tuf-mirror" .Values.trust.tufMirror
              "certificate-dir" (ternary "/etc/attestgate/tls" "" .Values.certManager.enabled)
              "client-name" (join "," .Values.clientNames)
              "otlp-endpoint" .Values.otlpEndpoint
              "pprof-listen" (ternary "127.0.0.1:6060" "" .Values.pprof) }}
            {{- range $flag, $value := $optional }}
            {{- if $value }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range $from, $to := .Values.registry.mirrors }}
            - {{ printf "--registry-mirror=%s=%s" $from $to | quote }}
            {{- end }}
            {{- range $flag, $_ := $trust }}
            - --{{ $flag }}=/etc/attestgate/trust/{{ $flag }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- if dig "limits" "memory" "" .Values.resources }}
            # Near the limit, the gate collects garbage instead of being killed. It lowers this by a fifth.
            - name: GOMEMLIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.ports.webhook }}}
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
          startupProbe:
            httpGet: {port: metrics, path: /healthz}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if $trust }}
            - {name: trust, mountPath: /etc/attestgate/trust, readOnly: true}
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/attestgate/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $trust }}
        - {name: trust, configMap: {name: attestgate-trust}}
        {{- end }}
        {{- if .Values.certManager.enabled }}
        - {name: tls, secret: {secretName: attestgate-serving}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- with $trust }}
---
apiVersion: v1
kind: ConfigMap
{{ include "metadata" (list $ "attestgate-trust") }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "metadata" (list . "attestgate") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
{{- end }}
{{- if hasPrefix "system-" .Values.priorityClassName }}
---
# GKE admits a Pod of a system priority class only where a quota covers it.
apiVersion: v1
kind: ResourceQuota
{{ include "metadata" (list . "attestgate") }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
