#!/bin/sh
# Builds the Sigstore servers, a registry and the cosign that signs to Rekor v2 into $1/bin.
# They get a module of their own, since they need other versions than the product does.
set -eu
mkdir -p "$1/bin" "$1/src"
cd "$1/src"
export GOWORK=off CGO_ENABLED=0
[ -f go.mod ] || go mod init servers

sigstore=github.com/sigstore
programs="
fulcio=$sigstore/fulcio@v1.8.8
timestamp-server=$sigstore/timestamp-authority/v2/cmd/timestamp-server@v2.1.3
rekor2=$sigstore/rekor-tiles/v2/cmd/rekor-server/posix@v2.3.0
rekor1=$sigstore/rekor/cmd/rekor-server@v1.5.4
cosign31=$sigstore/cosign/v3/cmd/cosign@v3.1.1
trillian-server=github.com/google/trillian/cmd/trillian_log_server@v1.7.3
trillian-signer=github.com/google/trillian/cmd/trillian_log_signer@v1.7.3
tesseract=github.com/transparency-dev/tesseract/cmd/tesseract/posix@v0.1.1
olareg=github.com/olareg/olareg/cmd/olareg@v0.2.2
"
go get -tool $(for program in $programs; do echo "${program#*=}"; done)
go mod tidy

# Leaving out optimisation and debug data halves the build.
for program in $programs; do
	package=${program#*=}
	go build -tags postgresql -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o "../bin/${program%%=*}" "${package%@*}"
done
cat "$(go list -m -f '{{.Dir}}' github.com/google/trillian)/storage/postgresql/schema/storage.sql" > ../trillian.sql
