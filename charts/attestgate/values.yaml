image:
  # No image is published: build and push one with "make image IMAGE=REGISTRY/attestgate".
  # This default only works where the image was loaded onto the nodes.
  repository: attestgate
  # Defaults to the chart's appVersion.
  tag: ""
  # The digest that make image printed. The gate does not check its own image, so pin it.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

replicas: 2

# Judge only the namespaces that this label selector picks, such as "tendtech.io/app".
# Empty leaves the choice to each policy.
namespaceSelector: ""
# Never judged, like the release's own namespace.
excludedNamespaces: [kube-system]
# Where PolicyExceptions count; "*" means everywhere.
exceptionNamespaces: []
# Write no status, report or generated object, as while Kyverno still runs.
admissionOnly: false
# Verify controllers but pin digests only in Pods, so that GitOps tools see no drift.
pinPodsOnly: false

registry:
  # Read a registry or a repository prefix from another: {docker.io: mirror.example.com/hub}.
  mirrors: {}
  # PEM certificates to trust beside the public ones, for registries, Rekor and TUF.
  caBundle: ""
  # Pull secrets in the release's namespace that every ClusterPolicy may use, beside each Pod's own.
  pullSecrets: []
  allowHTTP: false
  # Loopback, link-local or metadata ranges that the gate may reach.
  allowNetworks: []
  # How long a tag's digest, and a digest's verification, are reused.
  tagTTL: 0s
  verifyTTL: 1h

# Sigstore's trust root, which is that of the public instance unless set here.
trust:
  # The text of a trusted_root.json. No TUF repository is then contacted.
  root: ""
  # Or the URL of your TUF repository, and the text of its first root.json.
  tufMirror: ""
  tufRoot: ""

rbac:
  # Where the gate may read a key or a pull secret by name; "*" means everywhere. Its own
  # namespace is always included, and is the only one where it can list Secrets.
  secretNamespaces: ["*"]
  # What generate and mutate-existing rules may write. Set it to [] if you have no such rule.
  writeRules:
    - apiGroups: [""]
      resources: [configmaps, limitranges, resourcequotas]
      verbs: [create, update, patch, delete]
    - apiGroups: [networking.k8s.io]
      resources: [networkpolicies]
      verbs: [create, update, patch, delete]
    - apiGroups: [""]
      resources: [namespaces]
      verbs: [patch]
  # More rules for the gate, such as for custom kinds to scan or look up.
  # A ClusterRole labelled attestgate.io/aggregate-to-gate=true does the same.
  extraRules: []
  # More sets of labels that mark such ClusterRoles.
  extraSelectors: []

serviceAccount:
  # For a cloud identity that reads registries and key services.
  annotations: {}

# Let cert-manager issue the serving certificate, instead of the gate itself.
certManager:
  enabled: false
  # An issuer that fills in ca.crt. Without one the chart makes a CA.
  issuerRef: {}

# Answer only the API server, which must be given a client certificate: see "Authenticating
# the API server" in docs/install.md. The PEM text of its CA, and the common names to accept.
clientCA: ""
clientNames: []

networkPolicy:
  enabled: false
  # Peers that may call the webhook (the API servers) and read the metrics. Empty allows anyone.
  webhookFrom: []
  metricsFrom: []
  # Egress rules, which must cover DNS, the API server and registries. Empty allows everything.
  egress: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels by which your Prometheus selects the first two.
  labels: {}

logLevel: info
# An OTLP/gRPC collector for traces, as http://HOST:PORT or https://HOST:PORT.
otlpEndpoint: ""
# Serve Go's profiler on 127.0.0.1:6060, for kubectl port-forward.
pprof: false

# There is no CPU limit, because throttling the gate would delay every admission.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

ports: {webhook: 9443, metrics: 8000}
# For clusters whose API server cannot reach the Pod network. The restricted profile forbids it.
hostNetwork: false
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
