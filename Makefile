# Pinned programs are installed under $(TOOLS) and linked into $(TOOLS)/bin: from
# conda-forge where micromamba is present, and otherwise through the Go toolchain.
TOOLS := $(abspath $(or $(ATTESTGATE_TOOLS),.tools))
export ATTESTGATE_TOOLS := $(TOOLS)
export PATH := $(TOOLS)/bin:$(PATH)

KUBERNETES     := 1.34.3
ETCD           := 3.4.16
HELM           := 4.2.0
COSIGN2        := 2.6.0
COSIGN3        := 3.0.4
GOLANGCI_LINT  := 2.12.2
CONTROLLER_GEN := 0.22.0
SETUP_ENVTEST  := 0.25.3

CRDS      := charts/attestgate/crds
GENERATED := $(CRDS) policy/api

.PHONY: build demo test test-unit test-e2e lint generate check-generated tools

build:
	go build -o bin/attestgate ./cmd/attestgate

demo:
	@go run ./e2e/demo

test: test-unit test-e2e

# CI passes UNIT_FLAGS=-race.
test-unit:
	go test $(UNIT_FLAGS) ./...

test-e2e: tools build
	ATTESTGATE_BINARY=$(CURDIR)/bin/attestgate go test -tags e2e -count=1 $(E2E_FLAGS) ./e2e/...

lint: $(TOOLS)/golangci-lint-$(GOLANGCI_LINT).done check-generated
	go vet -tags e2e ./...
	$(TOOLS)/bin/golangci-lint run ./...

generate: $(TOOLS)/controller-gen-$(CONTROLLER_GEN).done
	$(TOOLS)/bin/controller-gen object crd:maxDescLen=200 paths=./policy/api/... output:crd:dir=$(CRDS)
	go run ./policy/api/internal/crdversions $(CRDS)/*.yaml

check-generated:
	@sum() { find $(GENERATED) -type f | sort | xargs cksum; }; before=$$(sum) && $(MAKE) -s generate && \
	test "$$before" = "$$(sum)" || { echo "generated files were out of date: commit what make generate writes"; exit 1; }

tools: $(addprefix $(TOOLS)/,$(addsuffix .done,kubernetes-$(KUBERNETES) helm-$(HELM) cosign2-$(COSIGN2) cosign3-$(COSIGN3)))

# Each tool has the folder of its stamp file, less ".done".
prefix = $(basename $@)
link = mkdir -p $(TOOLS)/bin && ln -sf $(prefix)/bin/$(1) $(TOOLS)/bin/$(or $(2),$(1))
go-install = GOBIN=$(prefix)/bin go install $(1)

ifneq ($(shell command -v micromamba),)
install = micromamba create -q -y -p $(prefix) -c conda-forge $(1)
install-kubernetes = $(call install,kubernetes-server=$* kubernetes-client=$* etcd=$(ETCD))
else
install = $(call go-install,$(2))
install-kubernetes = $(call go-install,sigs.k8s.io/controller-runtime/tools/setup-envtest@v$(SETUP_ENVTEST)) && \
	sh e2e/install-kubernetes.sh $* $(prefix)
endif

$(TOOLS)/kubernetes-%.done:
	$(install-kubernetes)
	for program in etcd kube-apiserver kube-controller-manager kubectl; do $(call link,$$program); done && touch $@

$(TOOLS)/helm-%.done:
	$(call install,kubernetes-helm=$*,helm.sh/helm/v4/cmd/helm@v$*)
	$(call link,helm) && touch $@

$(TOOLS)/cosign2-%.done:
	$(call install,cosign=$*,github.com/sigstore/cosign/v2/cmd/cosign@v$*)
	$(call link,cosign,cosign2) && touch $@

$(TOOLS)/cosign3-%.done:
	$(call install,cosign=$*,github.com/sigstore/cosign/v3/cmd/cosign@v$*)
	$(call link,cosign,cosign3) && touch $@

$(TOOLS)/golangci-lint-%.done:
	$(call install,golangci-lint=$*,github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*)
	$(call link,golangci-lint) && touch $@

$(TOOLS)/controller-gen-%.done:
	$(call go-install,sigs.k8s.io/controller-tools/cmd/controller-gen@v$*)
	$(call link,controller-gen) && touch $@

.PHONY: conformance differential

# Without ../shared, this says what it left out.
conformance:
	go test $(UNIT_FLAGS) -count=1 -v -run TestConformance ./policy/suite

# make differential KYVERNO=PATH [SEED=N]. Inputs and Kyverno's answers are kept in bin/differential.
differential: build
	go test -tags e2e,differential -count=1 -timeout 30m -v ./e2e/differential -kyverno "$(abspath $(KYVERNO))" \
		-attestgate "$(CURDIR)/bin/attestgate" -work "$(CURDIR)/bin/differential" -seed $(or $(SEED),1)

# The tests against real Sigstore servers, which take about eight CPU minutes to build once.
# Without micromamba, vault and PostgreSQL's programs must be on the PATH.
SIGSTORE := $(TOOLS)/sigstore-$(firstword $(shell cksum e2e/sigstore/install.sh))
VAULT    := 1.21.4
POSTGRES := 17

.PHONY: test-sigstore sigstore-tools

test-sigstore: tools sigstore-tools build
	ATTESTGATE_BINARY=$(CURDIR)/bin/attestgate go test -tags e2e,sigstore -count=1 $(E2E_FLAGS) ./e2e/sigstore

sigstore-tools: $(SIGSTORE).done

$(SIGSTORE).done:
	$(if $(shell command -v micromamba),$(call install,vault=$(VAULT) postgresql=$(POSTGRES)))
	sh e2e/sigstore/install.sh $(prefix)
	ln -sfn $(prefix) $(TOOLS)/sigstore && touch $@

# Releases. VERSION is the commit's tag, or else the chart's appVersion.
VERSION         ?= $(or $(shell git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null),$(shell sed -n 's/^appVersion: //p' charts/attestgate/Chart.yaml))
PLATFORMS       ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
IMAGE_PLATFORMS ?= $(filter linux/%,$(PLATFORMS))
DIST            ?= dist
HELM_TOOL       := $(TOOLS)/helm-$(HELM).done
PROMETHEUS      := 0.313.5
# What ships is built by a Go with every security fix. The go command fetches it.
RELEASE_GO      ?= go1.27.3

release-binaries = $(1:%=bin/release/%/attestgate)

.PHONY: dist image test-release test-policies render-policies FORCE

bin/release/%/attestgate: FORCE
	GOTOOLCHAIN=$(RELEASE_GO) CGO_ENABLED=0 GOOS=$(*D) GOARCH=$(*F) go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o $@ ./cmd/attestgate

dist: $(call release-binaries,$(PLATFORMS)) $(HELM_TOOL)
	rm -f $(DIST)/attestgate_*.tar.gz $(DIST)/attestgate_*.zip $(DIST)/attestgate-*.tgz
	$(TOOLS)/bin/helm package charts/attestgate -d $(DIST) --version $(VERSION:v%=%) --app-version $(VERSION)
	$(TOOLS)/bin/helm package charts/attestgate-policies -d $(DIST)
	go run ./cmd/internal/release archives $(DIST) $(VERSION) $(call release-binaries,$(PLATFORMS))

# make image [IMAGE=REGISTRY/REPOSITORY] writes an OCI layout, and pushes it as $(IMAGE):$(VERSION).
image: $(call release-binaries,$(IMAGE_PLATFORMS))
	rm -rf $(DIST)/image
	go run ./cmd/internal/release image $(DIST)/image '$(if $(IMAGE),$(IMAGE):$(VERSION))' $^

# Not part of make test: it compiles every dependency again, and go install needs the module proxy.
test-release: tools build
	$(MAKE) dist image IMAGE= DIST=bin/dist PLATFORMS=$(shell go env GOOS)/$(shell go env GOARCH)
	sh e2e/ship/go-install.sh bin/installed
	ATTESTGATE_BINARY=$(CURDIR)/bin/attestgate go test -tags e2e,release -count=1 -run TestRelease $(E2E_FLAGS) ./e2e/ship

# The policy chart's tests, and the kustomize example, read the chart as rendered here.
RENDERED  := examples/kustomize/base/policies
GENERATED += $(RENDERED)
render-policies = rm -rf bin/rendered && $(TOOLS)/bin/helm template charts/attestgate-policies \
	-f charts/attestgate-policies/tests/values.yaml --output-dir bin/rendered > /dev/null

generate: render-policies
render-policies: $(HELM_TOOL)
	$(render-policies)
	rm -rf $(RENDERED) && mv bin/rendered/attestgate-policies/templates $(RENDERED)

test: test-policies
test-policies: build $(HELM_TOOL)
	$(render-policies)
	@diff -r bin/rendered/attestgate-policies/templates $(RENDERED) || { echo "the chart has changed: run make generate"; exit 1; }
	bin/attestgate test --strict --fail-only charts/attestgate-policies/tests

tools: $(TOOLS)/promtool.done
$(TOOLS)/promtool.done:
	sh e2e/ship/install-promtool.sh $(prefix) $(PROMETHEUS)
	$(call link,promtool) && touch $@

# make bench [CASES='pss|cold'] [SEED=N] [POD_SECURITY=DIR] [TESTS=DIR] [KYVERNO=PATH]
#            [KYVERNO_SERVER=PATH KYVERNO_CRDS=DIR] [COSIGN='PATH...'] [BENCH_FLAGS='-steady 1s -profile']
# make soak [SOAK=20m] [POD_SECURITY=DIR]
# Both need Linux, and write to bin/bench. docs/performance.md describes them.
MEASURED := $(call release-binaries,linux/$(shell go env GOARCH))
TESTS    ?= $(wildcard ../shared/corpus/classic/policies/pod-security)
measure   = mkdir -p bin/bench && ATTESTGATE_BINARY=$(abspath $(MEASURED)) go test -tags bench -count=1 -v -timeout 0 ./e2e/bench \
	-out "$(CURDIR)/bin/bench" -seed $(or $(SEED),1) -pod-security "$(abspath $(POD_SECURITY))" $(BENCH_FLAGS)

.PHONY: bench soak

bench: $(TOOLS)/kubernetes-$(KUBERNETES).done $(MEASURED)
	GOTOOLCHAIN=$(RELEASE_GO) CGO_ENABLED=0 go test -c -trimpath -ldflags '-s -w' -tags bench -o bin/floor ./e2e/bench/floor
	$(measure) -run 'TestBench/^($(or $(CASES),.*))$$' -floor "$(CURDIR)/bin/floor" -tests "$(abspath $(TESTS))" -cosign "$(abspath $(COSIGN))" \
		-kyverno "$(abspath $(KYVERNO))" -kyverno-server "$(abspath $(KYVERNO_SERVER))" -kyverno-crds "$(abspath $(KYVERNO_CRDS))"

soak: $(TOOLS)/kubernetes-$(KUBERNETES).done $(MEASURED)
	$(measure) -run TestSoak -soak $(or $(SOAK),20m)

# make bench-scan POD_SECURITY=DIR scans 1,000 and 10,000 Pods under the Pod Security policies. It needs Linux.
.PHONY: bench-scan
bench-scan: $(TOOLS)/kubernetes-$(KUBERNETES).done
	go test -tags e2e,bench -count=1 -v -timeout 0 -run TestScanBenchmark ./e2e/background \
		-pod-security "$(abspath $(POD_SECURITY))"

# make fuzz [FUZZTIME=10s] [FUZZ=Policy] runs each target in turn. A failing input is saved under its package's testdata/fuzz.
# make limits tries each measured row of docs/limits.md, and needs Linux. make vulncheck needs the
# network, or a copy of the database: VULNCHECK_FLAGS='-db file:///DIR'.
FUZZTIME    ?= 1m
GOVULNCHECK := 1.10.0

.PHONY: fuzz limits vulncheck

fuzz:
	@failed=; for found in $$(git grep --untracked -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | sed 's|/[^/]*:func |:|' | grep '$(FUZZ)'); do \
		echo "== $$found"; \
		go test ./$${found%:*} -run '^$$' -fuzz "^$${found#*:}\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x || failed="$$failed $$found"; \
	done; test -z "$$failed" || { echo "failed:$$failed"; exit 1; }

limits: build
	ATTESTGATE_BINARY=$(CURDIR)/bin/attestgate go test -tags limits -count=1 -v -timeout 30m -run 'TestLimits/$(CASES)' ./e2e/limits

vulncheck:
	GOTOOLCHAIN=$(RELEASE_GO) CGO_ENABLED=0 go run golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK) $(VULNCHECK_FLAGS) ./cmd/attestgate
