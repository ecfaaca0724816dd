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
# Pod rules apply by namespace label, so the manifests must include their Namespace.
kubectl kustomize "$overlay" > "$rendered"
for manifests in "$@"; do
	attestgate apply "$rendered" --resource "$manifests" --userinfo "$(dirname "$0")/deployer.yaml" --audit-warn
done
