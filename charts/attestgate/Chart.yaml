apiVersion: v2
name: attestgate
description: An admission gate for signed images and Kyverno policies
version: 0.1.0-dev
appVersion: v0.1.0-dev
kubeVersion: ">=1.30.0-0"
keywords: [admission, cosign, kyverno, policy, sigstore]
