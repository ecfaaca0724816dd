apiVersion: v2
name: attestgate-policies
description: The attestation gate and the rules for app namespaces and App resources
version: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [admission, cosign, kyverno, policy]
