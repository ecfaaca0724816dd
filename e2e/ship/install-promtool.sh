#!/bin/sh
# Puts promtool into $1/bin: the machine's own, that of its apt archive (unpacked,
# which needs no root), or else one built from version $2 of Prometheus's Go module.
# conda-forge's prometheus has none.
set -eu
mkdir -p "$1/bin" "$1/work/lists/partial"
cd "$1/work"
trap 'rm -rf "$1/work"' EXIT

apt() { apt-get -qq -o Dir::State::lists="$PWD/lists" -o Dir::Cache="$PWD" "$@"; }
from_apt() {
	command -v apt-get > /dev/null && apt update &&
		{ apt download promtool 2> /dev/null || apt download prometheus; } &&
		dpkg-deb -x ./*.deb . && mv usr/bin/promtool ../bin/
}

if present=$(command -v promtool); then
	cp "$present" ../bin/promtool
elif ! from_apt; then
	export GOWORK=off
	go mod init promtool
	go get "github.com/prometheus/prometheus/cmd/promtool@v$2"
	go build -o ../bin/promtool github.com/prometheus/prometheus/cmd/promtool
fi
../bin/promtool --version > /dev/null 2>&1
