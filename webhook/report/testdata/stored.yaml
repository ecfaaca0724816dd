# A report of the first release. Never regenerate this file.
apiVersion: wgpolicyk8s.io/v1alpha2
kind: PolicyReport
metadata:
  creationTimestamp: "2027-01-02T14:41:43Z"
  generation: 2
  labels:
    app.kubernetes.io/managed-by: kyverno
  name: aa23e32c-981e-4d50-8b88-281258cd1185
  namespace: ns-9565c
  ownerReferences:
  - apiVersion: v1
    kind: ConfigMap
    name: judged
    uid: aa23e32c-981e-4d50-8b88-281258cd1185
  resourceVersion: "271"
  uid: 5559d9f9-32b6-4983-9786-2d4d6155e60e
results:
- message: 'validation error: needs a team. rule team failed at path /metadata/labels/'
  policy: admitted
  properties:
    process: admission review
  result: fail
  rule: team
  scored: true
  source: kyverno
  timestamp:
    nanos: 0
    seconds: 1798900903
- message: 'validation error: needs a team. rule team failed at path /metadata/labels/'
  policy: scanned
  properties:
    process: background scan
  result: fail
  rule: team
  scored: true
  source: kyverno
  timestamp:
    nanos: 0
    seconds: 1798900903
scope:
  apiVersion: v1
  kind: ConfigMap
  name: judged
  namespace: ns-9565c
  uid: aa23e32c-981e-4d50-8b88-281258cd1185
summary:
  error: 0
  fail: 2
  pass: 0
  skip: 0
  warn: 0
