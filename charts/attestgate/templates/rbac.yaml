apiVersion: v1
kind: ServiceAccount
{{ include "metadata" (list . "attestgate") }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
# It owns the webhook configurations, which therefore go when it does, even with no replica running.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: attestgate
  labels: {{- include "labels" . | nindent 4 }}
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies, policyexceptions, globalcontextentries]
    verbs: [get, list, watch]
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies/status, policies/status, globalcontextentries/status]
    verbs: [patch]
  # Kubernetes cannot limit create by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [attestgate]
    verbs: [get, list, watch, update]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports, clusterpolicyreports]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To check that a policy's author could make its writes.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # What rules look up and scans read: the built-in kinds that hold no secret.
  {{- range $group, $resources := dict
    "" "namespaces, nodes, pods, replicationcontrollers, services, serviceaccounts, configmaps, persistentvolumes, persistentvolumeclaims, limitranges, resourcequotas"
    "apiextensions.k8s.io" "customresourcedefinitions"
    "apiregistration.k8s.io" "apiservices"
    "apps" "daemonsets, deployments, replicasets, statefulsets"
    "autoscaling" "horizontalpodautoscalers"
    "batch" "cronjobs, jobs"
    "networking.k8s.io" "ingresses, ingressclasses, networkpolicies"
    "policy" "poddisruptionbudgets"
    "rbac.authorization.k8s.io" "clusterrolebindings, clusterroles, rolebindings, roles"
    "storage.k8s.io" "storageclasses" }}
  - apiGroups: [{{ quote $group }}]
    resources: [{{ $resources }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- with concat .Values.rbac.writeRules .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: attestgate:extended
  labels: {{- include "labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {attestgate.io/aggregate-to-gate: "true"}
    {{- range .Values.rbac.extraSelectors }}
    - matchLabels: {{ toJson . }}
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: attestgate:secrets
  labels: {{- include "labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "metadata" (list . "attestgate") }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [attestgate]
    verbs: [get, update]
  # Its certificates, and its records of what it generated.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
{{ include "binding" (list . "Role" "attestgate" .Release.Namespace) }}
{{ include "binding" (list . "ClusterRole" "attestgate" "*") }}
{{ include "binding" (list . "ClusterRole" "attestgate:extended" "*") }}
{{- range uniq .Values.rbac.secretNamespaces }}
{{ include "binding" (list $ "ClusterRole" "attestgate:secrets" .) }}
{{- end }}

{{- /* Gives the gate a role in a namespace, or with "*" in all, from (list $ KIND NAME NAMESPACE). */}}
{{- define "binding" -}}
{{- $namespace := index . 3 -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" (eq $namespace "*") }}
metadata:
  name: {{ index . 2 }}
  {{- if ne $namespace "*" }}
  namespace: {{ quote $namespace }}
  {{- end }}
  labels: {{- include "labels" (index . 0) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 | quote }}}
subjects:
  - {kind: ServiceAccount, name: attestgate, namespace: {{ quote (index . 0).Release.Namespace }}}
{{- end }}
