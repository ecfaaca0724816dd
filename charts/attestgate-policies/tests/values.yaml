# What the tests beside this file, and examples/kustomize, render the chart with.
signers:
  secrets:
    - {namespace: attestgate, name: release-key}
  ignoreTlog: true
provenance:
  builders: [https://ci.tendtech.example/release]
