# Pod rules apply in the namespaces that have this label, whatever its value.
appLabel: tendtech.io/app

# Who may sign images. Rendering fails until there is at least one signer.
signers:
  # PEM public keys, or URIs of keys in a key service such as awskms://.
  keys: []
  # Secrets that hold a cosign.pub: {namespace, name}.
  secrets: []
  # Keyless signers: {issuer, subject} or {issuer, subjectRegExp}.
  identities: []
  # How many distinct signers must have signed.
  count: 1
  # Accept signatures by keys that are in no transparency log. Identities always need the log.
  ignoreTlog: false

# Every image also needs SLSA v1 provenance from one of the signers.
provenance:
  required: true
  # The accepted values of runDetails.builder.id. Empty accepts any.
  builders: []

# Where images may come from: a host, or a host and the start of a path.
registries:
  - registry.tendtech.example

apps:
  group: tendtech.io
  version: v1alpha1
  tiers: [sandbox, production]
  # What a new App is given if it names no expiry or no data scopes.
  ttl: 720h
  dataScopes: [synthetic-only]

# Who may take appLabel off a namespace, which turns the gate off there. Written as in a RoleBinding.
labelRemovers:
  - {kind: Group, name: "system:masters"}

# action is Enforce (refuse) or Audit (admit and report). Each item of exclude is one of:
#   {namespaces: [legacy]}
#   {namespaceSelector: {matchLabels: {stage: migration}}}
#   {namespaces: [shop], selector: {matchLabels: {app: importer}}}
policies:
  attestation-gate: {enabled: true, action: Enforce, exclude: []}
  protect-app-label: {enabled: true, action: Enforce, exclude: []}
  registry-only-images: {enabled: true, action: Enforce, exclude: []}
  no-embedded-credentials: {enabled: true, action: Enforce, exclude: []}
  requests-and-limits: {enabled: true, action: Enforce, exclude: []}
  app-required-fields: {enabled: true, action: Enforce, exclude: []}
  app-expiry: {enabled: true, action: Enforce, exclude: []}
  # It only fills in fields, so it has no action.
  app-field-defaults: {enabled: true, exclude: []}
