#!/bin/sh
# Puts etcd, kube-apiserver, kubectl and kube-controller-manager in PREFIX/bin
# without conda-forge. PREFIX/bin must hold setup-envtest.
set -eu
version=$1 prefix=$2

assets=$("$prefix/bin/setup-envtest" use "${version%.*}.x" --bin-dir "$prefix/envtest" -p path)
ln -sf "$assets"/* "$prefix/bin"

# envtest has no controller manager, and go install refuses k8s.io/kubernetes for
# its replace directives: build it in a module that names the published versions.
mkdir -p "$prefix/module" && cd "$prefix/module"
upstream=$(cd / && go list -m -f '{{.GoMod}}' "k8s.io/kubernetes@v$version")
printf 'module tools\nrequire k8s.io/kubernetes v%s\n' "$version" >go.mod
awk -v v="v0.${version#1.}" '/=> \.\/staging/ { print "replace", $1, "=>", $1, v }' "$upstream" >>go.mod
go build -mod=mod -o "$prefix/bin" k8s.io/kubernetes/cmd/kube-controller-manager
