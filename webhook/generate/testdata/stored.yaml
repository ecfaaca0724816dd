# The records of the first release, and the objects that they are about. Never regenerate this file.
apiVersion: v1
items:
- apiVersion: v1
  data:
    record.json: eyJUcmlnZ2VyIjp7ImtpbmQiOiJTZXJ2aWNlQWNjb3VudCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwibmFtZSI6ImEiLCJ1aWQiOiJiYWIxYjExMy1kNjNiLTQyNjctOGM4NC0wZDkzZjZhM2QzNTkiLCJhcGlWZXJzaW9uIjoidjEifSwiT3BlcmF0aW9uIjoiQ1JFQVRFIiwiUmVzb3VyY2UiOnsiR3JvdXAiOiIiLCJWZXJzaW9uIjoidjEiLCJSZXNvdXJjZSI6InNlcnZpY2VhY2NvdW50cyJ9LCJVc2VyIjp7InVzZXJuYW1lIjoiYWRtaW4iLCJncm91cHMiOlsic3lzdGVtOm1hc3RlcnMiLCJzeXN0ZW06YXV0aGVudGljYXRlZCJdLCJleHRyYSI6eyJhdXRoZW50aWNhdGlvbi5rdWJlcm5ldGVzLmlvL2NyZWRlbnRpYWwtaWQiOlsiWDUwOVNIQTI1Nj0zOWRiYTFjMjhmYjYzYmY3NTA3N2ZkMmJkNzg5N2RjMzE5MjM4NDI4YjdkMGQ1NmU1ZGM0MjE3OTRjZDllYzJmIl19fSwiUm9sZXMiOltudWxsLFsiY2x1c3Rlci1hZG1pbiIsInN5c3RlbTpiYXNpYy11c2VyIiwic3lzdGVtOmRpc2NvdmVyeSIsInN5c3RlbTpwdWJsaWMtaW5mby12aWV3ZXIiXV0sIk9wdGlvbnMiOnsia2luZCI6IkNyZWF0ZU9wdGlvbnMiLCJhcGlWZXJzaW9uIjoibWV0YS5rOHMuaW8vdjEiLCJmaWVsZE1hbmFnZXIiOiJlMmUifSwiUG9saWN5Ijoid2hvIiwiUnVsZSI6ImNsb25lIiwiT2JqZWN0cyI6W3sia2luZCI6IkNvbmZpZ01hcCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwibmFtZSI6ImNsb25lIiwidWlkIjoiNGE2NDE5NDItYTNlYS00ODk1LWIwMjgtYmU5ODk4N2E4MTZiIiwiYXBpVmVyc2lvbiI6InYxIiwiU291cmNlIjp7ImtpbmQiOiJDb25maWdNYXAiLCJuYW1lc3BhY2UiOiJucy05NTY1YyIsIm5hbWUiOiJzb3VyY2UiLCJ1aWQiOiJkYTBhOWE1Ni1hNWZlLTQ1ZGMtOTRjNS05ZTg0YWM4ZmI3ZGIiLCJhcGlWZXJzaW9uIjoidjEifSwiV2FudCI6ImJlN2EwMTAyMDEwMjgzYjljNWMyNWFkZWU4NWUyNDE4IiwiSGF2ZSI6IjdmZTJmMTc0ODc2NDUzZGNhMzM2NDJmMGQxNGM1NzMyIiwiQW5ub3RhdGlvbnMiOlsiYXR0ZXN0Z2F0ZS5pby9zZWFsIl19XSwiSW5wdXRzIjoiMDU3YWVjOGQ4MmVmNmI2MTZlNjhjY2ZhNmQ0OTAwNDcifQ==
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-02T14:41:42Z"
    labels:
      attestgate.io/record: "true"
    name: attestgate-generated-60e89c5cdf27c2fd119d0389a597d905
    namespace: attestgate
    resourceVersion: "251"
    uid: 23145eeb-3a99-4129-99a3-d12a1ea69966
  type: attestgate.io/record
- apiVersion: v1
  data:
    record.json: eyJUcmlnZ2VyIjp7ImtpbmQiOiJTZXJ2aWNlQWNjb3VudCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwibmFtZSI6ImEiLCJ1aWQiOiJiYWIxYjExMy1kNjNiLTQyNjctOGM4NC0wZDkzZjZhM2QzNTkiLCJhcGlWZXJzaW9uIjoidjEifSwiT3BlcmF0aW9uIjoiQ1JFQVRFIiwiUmVzb3VyY2UiOnsiR3JvdXAiOiIiLCJWZXJzaW9uIjoidjEiLCJSZXNvdXJjZSI6InNlcnZpY2VhY2NvdW50cyJ9LCJVc2VyIjp7InVzZXJuYW1lIjoiYWRtaW4iLCJncm91cHMiOlsic3lzdGVtOm1hc3RlcnMiLCJzeXN0ZW06YXV0aGVudGljYXRlZCJdLCJleHRyYSI6eyJhdXRoZW50aWNhdGlvbi5rdWJlcm5ldGVzLmlvL2NyZWRlbnRpYWwtaWQiOlsiWDUwOVNIQTI1Nj0zOWRiYTFjMjhmYjYzYmY3NTA3N2ZkMmJkNzg5N2RjMzE5MjM4NDI4YjdkMGQ1NmU1ZGM0MjE3OTRjZDllYzJmIl19fSwiUm9sZXMiOltudWxsLFsiY2x1c3Rlci1hZG1pbiIsInN5c3RlbTpiYXNpYy11c2VyIiwic3lzdGVtOmRpc2NvdmVyeSIsInN5c3RlbTpwdWJsaWMtaW5mby12aWV3ZXIiXV0sIk9wdGlvbnMiOnsia2luZCI6IkNyZWF0ZU9wdGlvbnMiLCJhcGlWZXJzaW9uIjoibWV0YS5rOHMuaW8vdjEiLCJmaWVsZE1hbmFnZXIiOiJlMmUifSwiUG9saWN5Ijoid2hvIiwiUnVsZSI6InBhc3N3b3JkIiwiT2JqZWN0cyI6W3sia2luZCI6IkNvbmZpZ01hcCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwibmFtZSI6InBhc3N3b3JkIiwidWlkIjoiNGFmZWUyN2ItZDIyMS00MjhkLTk5YjktZmZkNzEzN2UzNDg2IiwiYXBpVmVyc2lvbiI6InYxIiwiV2FudCI6IjRiZDk3YzMzZDgzOTcyOTA3MGJiNWVlNWQ5MTdhN2I1IiwiSGF2ZSI6IjIxNWYwMjViNjNlMTc3MDg5MTg5NWJkZGM0MGE0OGYyIiwiQW5ub3RhdGlvbnMiOlsiYXR0ZXN0Z2F0ZS5pby9zZWFsIiwibm90ZSJdfV0sIk9ycGhhbiI6dHJ1ZSwiSW5wdXRzIjoiYjAwMzA0ZTdiNzI0ZGY2OTdjMWFmNzNmNzQwZjBhMGMifQ==
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-02T14:41:42Z"
    labels:
      attestgate.io/record: "true"
    name: attestgate-generated-6fb357d352eb5521400a3e2dc08c740b
    namespace: attestgate
    resourceVersion: "249"
    uid: ea2ff408-0c6b-4d2a-83c4-1ab41ab3f3f4
  type: attestgate.io/record
- apiVersion: v1
  data:
    record.json: eyJLZXkiOiI0WFRXRjNVSFJaWVNNTFhVSFQyTlhDM0NFUiIsIlN3ZXB0Ijp7IndobyI6IjQyZDM1ZTNkLWQzNGYtNDIxOS05NDdiLWUyYjUzMTgwMDNkZS8xIn0sIkFkb3B0aW5nIjp7fSwiVW50aWwiOiIyMDI3LTAxLTAyVDE0OjQxOjM4LjAwMTY2NjU4MloiLCJTZWVuIjp7ImJhYjFiMTEzLWQ2M2ItNDI2Ny04Yzg0LTBkOTNmNmEzZDM1OSI6MTc5ODkwMDkwMn19
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-02T14:41:42Z"
    name: attestgate-ledger
    namespace: attestgate
    resourceVersion: "260"
    uid: 864b7bad-7e80-463f-b0a8-7e8a4a08c897
  type: attestgate.io/record
- apiVersion: v1
  data:
    record.json: eyJUcmlnZ2VyIjp7ImtpbmQiOiJTZXJ2aWNlQWNjb3VudCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwibmFtZSI6Im9sZCIsInVpZCI6IjU4YjRlNDk0LWNmNjQtNDJmZi1iZTAwLTdiNWFiNDU2OGEzMyIsImFwaVZlcnNpb24iOiJ2MSJ9LCJPcGVyYXRpb24iOiJERUxFVEUiLCJSZXNvdXJjZSI6eyJHcm91cCI6IiIsIlZlcnNpb24iOiJ2MSIsIlJlc291cmNlIjoic2VydmljZWFjY291bnRzIn0sIlVzZXIiOnsidXNlcm5hbWUiOiJhZG1pbiIsImdyb3VwcyI6WyJzeXN0ZW06bWFzdGVycyIsInN5c3RlbTphdXRoZW50aWNhdGVkIl0sImV4dHJhIjp7ImF1dGhlbnRpY2F0aW9uLmt1YmVybmV0ZXMuaW8vY3JlZGVudGlhbC1pZCI6WyJYNTA5U0hBMjU2PTM5ZGJhMWMyOGZiNjNiZjc1MDc3ZmQyYmQ3ODk3ZGMzMTkyMzg0MjhiN2QwZDU2ZTVkYzQyMTc5NGNkOWVjMmYiXX19LCJPcHRpb25zIjp7ImtpbmQiOiJEZWxldGVPcHRpb25zIiwiYXBpVmVyc2lvbiI6Im1ldGEuazhzLmlvL3YxIn0sIk9sZCI6eyJhcGlWZXJzaW9uIjoidjEiLCJraW5kIjoiU2VydmljZUFjY291bnQiLCJtZXRhZGF0YSI6eyJjcmVhdGlvblRpbWVzdGFtcCI6IjIwMjctMDEtMDJUMTQ6NDE6NDJaIiwibGFiZWxzIjp7InRlYW0iOiJyZWQifSwibmFtZSI6Im9sZCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwicmVzb3VyY2VWZXJzaW9uIjoiMjI0IiwidWlkIjoiNThiNGU0OTQtY2Y2NC00MmZmLWJlMDAtN2I1YWI0NTY4YTMzIn19LCJUYXNrcyI6W3siUG9saWN5Ijoid2hvIiwiUnVsZSI6ImRlbGV0ZWQifV0sIkF0IjoiMjAyNy0wMS0wMlQxNDo0MTo0NS4zMzYzMjVaIn0=
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-02T14:41:45Z"
    labels:
      attestgate.io/record: "true"
    name: attestgate-trigger-27dceb06e82326fe56884d00b90dea62
    namespace: attestgate
    resourceVersion: "287"
    uid: a049415b-13cb-4808-a6f3-9814d5b631ab
  type: attestgate.io/record
- apiVersion: v1
  data:
    record.json: eyJUcmlnZ2VyIjp7ImtpbmQiOiJTZXJ2aWNlQWNjb3VudCIsIm5hbWVzcGFjZSI6Im5zLTk1NjVjIiwibmFtZSI6ImEiLCJ1aWQiOiJiYWIxYjExMy1kNjNiLTQyNjctOGM4NC0wZDkzZjZhM2QzNTkiLCJhcGlWZXJzaW9uIjoidjEifSwiT3BlcmF0aW9uIjoiVVBEQVRFIiwiUmVzb3VyY2UiOnsiR3JvdXAiOiIiLCJWZXJzaW9uIjoidjEiLCJSZXNvdXJjZSI6InNlcnZpY2VhY2NvdW50cyJ9LCJVc2VyIjp7InVzZXJuYW1lIjoiYWRtaW4iLCJncm91cHMiOlsic3lzdGVtOm1hc3RlcnMiLCJzeXN0ZW06YXV0aGVudGljYXRlZCJdLCJleHRyYSI6eyJhdXRoZW50aWNhdGlvbi5rdWJlcm5ldGVzLmlvL2NyZWRlbnRpYWwtaWQiOlsiWDUwOVNIQTI1Nj0zOWRiYTFjMjhmYjYzYmY3NTA3N2ZkMmJkNzg5N2RjMzE5MjM4NDI4YjdkMGQ1NmU1ZGM0MjE3OTRjZDllYzJmIl19fSwiUm9sZXMiOltudWxsLFsiY2x1c3Rlci1hZG1pbiIsInN5c3RlbTpiYXNpYy11c2VyIiwic3lzdGVtOmRpc2NvdmVyeSIsInN5c3RlbTpwdWJsaWMtaW5mby12aWV3ZXIiXV0sIk9wdGlvbnMiOnsia2luZCI6IlVwZGF0ZU9wdGlvbnMiLCJhcGlWZXJzaW9uIjoibWV0YS5rOHMuaW8vdjEifSwiVGFza3MiOlt7IlBvbGljeSI6IndobyIsIlJ1bGUiOiJwYXNzd29yZCJ9LHsiUG9saWN5Ijoid2hvIiwiUnVsZSI6ImNsb25lIn0seyJQb2xpY3kiOiJ3aG8iLCJSdWxlIjoiY291bnQifV0sIkF0IjoiMjAyNy0wMS0wMlQxNDo0MTo0NS4zMTgzODEwOTNaIiwiQ2hhbmdlcyI6W3siUGF0aCI6WyJtZXRhZGF0YSIsImxhYmVscyJdLCJTdW0iOiI1YTQzYTgyNTVkNzA3NThlYjU3Yjk5N2JhODg2NjJiNiJ9XX0=
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-02T14:41:45Z"
    labels:
      attestgate.io/record: "true"
    name: attestgate-trigger-4f856ea3497430816f289913cd17fe67
    namespace: attestgate
    resourceVersion: "285"
    uid: 9f332d95-c225-4d41-ba12-95a3cb94e03f
  type: attestgate.io/record
kind: List
metadata:
  resourceVersion: ""
---
apiVersion: v1
items:
- apiVersion: v1
  kind: ServiceAccount
  metadata:
    creationTimestamp: "2027-01-02T14:41:42Z"
    name: a
    namespace: ns-9565c
    resourceVersion: "242"
    uid: bab1b113-d63b-4267-8c84-0d93f6a3d359
- apiVersion: v1
  data:
    value: tzfvtynzpkaxgmybcpfk
  kind: ConfigMap
  metadata:
    annotations:
      attestgate.io/seal: bf727dbb1eaa9c4b830c362415123dd2
      note: kept
    creationTimestamp: "2027-01-02T14:41:42Z"
    labels:
      app.kubernetes.io/managed-by: kyverno
      generate.kyverno.io/policy-name: who
      generate.kyverno.io/policy-namespace: ""
      generate.kyverno.io/rule-name: password
      generate.kyverno.io/trigger-group: ""
      generate.kyverno.io/trigger-kind: ServiceAccount
      generate.kyverno.io/trigger-namespace: ns-9565c
      generate.kyverno.io/trigger-uid: bab1b113-d63b-4267-8c84-0d93f6a3d359
      generate.kyverno.io/trigger-version: v1
    name: password
    namespace: ns-9565c
    resourceVersion: "248"
    uid: 4afee27b-d221-428d-99b9-ffd7137e3486
- apiVersion: v1
  data:
    a: b
  kind: ConfigMap
  metadata:
    annotations:
      attestgate.io/seal: 377332bd16295d20d1820f152aa71899
    creationTimestamp: "2027-01-02T14:41:42Z"
    labels:
      app.kubernetes.io/managed-by: kyverno
      generate.kyverno.io/clone-source: ""
      generate.kyverno.io/policy-name: who
      generate.kyverno.io/policy-namespace: ""
      generate.kyverno.io/rule-name: clone
      generate.kyverno.io/source-group: ""
      generate.kyverno.io/source-kind: ConfigMap
      generate.kyverno.io/source-namespace: ns-9565c
      generate.kyverno.io/source-uid: da0a9a56-a5fe-45dc-94c5-9e84ac8fb7db
      generate.kyverno.io/source-version: v1
      generate.kyverno.io/trigger-group: ""
      generate.kyverno.io/trigger-kind: ServiceAccount
      generate.kyverno.io/trigger-namespace: ns-9565c
      generate.kyverno.io/trigger-uid: bab1b113-d63b-4267-8c84-0d93f6a3d359
      generate.kyverno.io/trigger-version: v1
    name: clone
    namespace: ns-9565c
    resourceVersion: "250"
    uid: 4a641942-a3ea-4895-b028-be98987a816b
- apiVersion: v1
  data:
    a: b
  kind: ConfigMap
  metadata:
    creationTimestamp: "2027-01-02T14:41:42Z"
    name: source
    namespace: ns-9565c
    resourceVersion: "226"
    uid: da0a9a56-a5fe-45dc-94c5-9e84ac8fb7db
- apiVersion: kyverno.io/v1
  kind: ClusterPolicy
  metadata:
    creationTimestamp: "2027-01-02T14:41:42Z"
    generation: 1
    name: who
    resourceVersion: "240"
    uid: 42d35e3d-d34f-4219-947b-e2b5318003de
  spec:
    admission: true
    background: false
    emitWarning: false
    rules:
    - generate:
        apiVersion: v1
        data:
          data:
            team: '{{request.oldObject.metadata.labels.team}}'
        kind: ConfigMap
        name: lost-{{request.name}}
        namespace: ns-9565c
      match:
        any:
        - resources:
            kinds:
            - ServiceAccount
            namespaces:
            - ns-9565c
            operations:
            - DELETE
      name: deleted
      skipBackgroundRequests: true
    - match:
        any:
        - resources:
            kinds:
            - ServiceAccount
            namespaces:
            - ns-9565c
            operations:
            - UPDATE
      mutate:
        patchStrategicMerge:
          data:
            updates: '{{target.data.updates}}x'
        targets:
        - apiVersion: v1
          kind: ConfigMap
          name: log
          namespace: ns-9565c
      name: count
      skipBackgroundRequests: true
    - generate:
        apiVersion: v1
        data:
          data:
            value: '{{random(''[a-z]{20}'')}}'
          metadata:
            annotations:
              note: kept
        kind: ConfigMap
        name: password
        namespace: ns-9565c
        orphanDownstreamOnPolicyDelete: true
        synchronize: true
      match:
        any:
        - clusterRoles:
          - cluster-admin
          resources:
            kinds:
            - ServiceAccount
            names:
            - a
            namespaces:
            - ns-9565c
      name: password
      skipBackgroundRequests: true
    - generate:
        apiVersion: v1
        clone:
          name: source
          namespace: ns-9565c
        kind: ConfigMap
        name: clone
        namespace: ns-9565c
        synchronize: true
      match:
        any:
        - clusterRoles:
          - cluster-admin
          resources:
            kinds:
            - ServiceAccount
            names:
            - a
            namespaces:
            - ns-9565c
      name: clone
      skipBackgroundRequests: true
    validationFailureAction: Audit
  status:
    autogen: {}
    conditions:
    - lastTransitionTime: "2027-01-02T14:41:42Z"
      message: Ready
      observedGeneration: 1
      reason: Succeeded
      status: "True"
      type: Ready
    rulecount:
      generate: 3
      mutate: 1
      validate: 0
      verifyimages: 0
kind: List
metadata:
  resourceVersion: ""
