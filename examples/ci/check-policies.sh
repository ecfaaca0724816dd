#!/bin/sh
# A CI job for a repository of policies. It needs attestgate and kubectl, but no cluster.
#   check-policies.sh TESTS OVERLAY [MANIFESTS...]
set -eu
tests=$1 overlay=$2
shift 2
rendered=$(mktemp)
trap 'rm "$rendered"' EXIT

# Each rule must refuse something, and give the results that the tests expect.
attestgate test --strict --fail-only "$tests"

# The policies as this cluster gets them must admit what is about to be deployed.
kubectl kustomize "$overlay" > "$rendered"
for manifests in "$@"; do
	attestgate apply "$rendered" --resource "$manifests" --audit-warn
done
