#!/bin/sh
# Runs "go install ...@v0.0.1-test" into $1, as a user would, with git sent to a tagged clone of HEAD.
set -eu
module=$(go list -m)
mkdir -p "$1"
target=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
git clone -q --bare . "$work/origin"
git -C "$work/origin" tag v0.0.1-test HEAD
cd "$work"

# A module cache of its own keeps the made-up version out of the user's, which serves the dependencies.
GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)" GOMODCACHE="$work/modules" GOPRIVATE="$module" \
	GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/origin.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
	GIT_ALLOW_PROTOCOL=file CGO_ENABLED=0 GOBIN="$target" go install -trimpath "$module/cmd/attestgate@v0.0.1-test"
