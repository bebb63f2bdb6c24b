# docs/development.md says what each target does and how long it takes.

export BULKHEAD_TOOLS ?= $(CURDIR)/.cache/tools
export PATH := $(BULKHEAD_TOOLS)/bin:$(PATH)
export CGO_ENABLED = 0

PREFIX ?= /usr/local
SETS ?= test
BENCH ?= .
FUZZTIME ?= 20s
TAGS = libseccomp,conformance,dist,guest,kubenode,peers,soak,toolchains,tools,wine
INSTALL = @scripts/install-tools

.PHONY: build install tools test test-quick vet lint race fuzz soak bench test-conformance test-peers test-agents test-toolchains test-vm test-kubernetes test-wine dist test-dist

build:
	go build -o bin/bulkhead ./cmd/bulkhead

install:
	install -D -m 755 bin/bulkhead $(DESTDIR)$(PREFIX)/bin/bulkhead

tools:
	$(INSTALL) $(SETS)

test: build
	$(INSTALL) test
	BULKHEAD_BIN=$(CURDIR)/bin/bulkhead go test -count=1 -tags tools ./...

# -short leaves out what needs another program or the built binary, and the few tests that take seconds.
test-quick:
	go test -short -vet=off $$(go list ./... | grep -v '^bulkhead/test/')

vet:
	go vet ./...
	GOARCH=arm64 go vet ./cmd/...
	GOOS=darwin GOARCH=arm64 go vet ./cmd/...
	GOOS=windows go vet ./cmd/...

lint: vet
	$(INSTALL) lint
	go mod tidy -diff
	CGO_ENABLED=1 golangci-lint run --build-tags $(TAGS) ./...
	go test -count=1 -run TypeChecks ./test/browser
	@filters=$$(mktemp -d) && trap 'rm -r $$filters' EXIT && CGO_ENABLED=1 go run -tags libseccomp ./internal/seccomp/generate $$filters && \
		diff -r $$filters internal/seccomp/bpf || { echo 'The filters are stale: run go generate ./internal/seccomp'; exit 1; }

race:
	$(INSTALL) test
	scripts/race

fuzz:
	@git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "./$$(dirname "$$file")" || exit; done

soak:
	$(INSTALL) test
	go test -count=1 -tags soak -timeout 30m -v ./test/soak

bench:
	$(INSTALL) test peers
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test/bench

test-conformance:
	$(INSTALL) test
	go test -count=1 -tags conformance -run TestTheWholeConformanceSuite -v ./test/remote

test-peers:
	$(INSTALL) test peers
	go test -count=1 -tags peers ./test/compat

test-agents: build
	$(INSTALL) test
	BULKHEAD_BIN=$(CURDIR)/bin/bulkhead BULKHEAD_TEST_AGENTS=claude,codex,gemini,opencode go test -count=1 -tags tools -timeout 30m ./test/agents

# These have a directory of their own, so that their node and python3 do not stand in front of the system's in other tests.
test-toolchains: export BULKHEAD_TOOLS := $(BULKHEAD_TOOLS)-real
test-toolchains: export PATH := $(BULKHEAD_TOOLS)/bin:$(BULKHEAD_TOOLS)/lib/dotnet:$(PATH)
test-toolchains:
	$(INSTALL) toolchains
	go test -count=1 -tags tools,toolchains -timeout 30m -run 'TestRealTools|TestOtherPeoplesSuites' ./test/tools

test-vm:
	$(INSTALL) vm
	go run ./test/vm $(ROWS)

test-kubernetes:
	$(INSTALL) test vm node
	BULKHEAD_TEST_TARGETS=kubernetes go run ./test/kubernetes/node \
		go test -tags kubenode -count=1 -p 1 -timeout 60m -v -run 'TestGuarantees|TestNode' ./test/integration ./test/kubernetes

test-wine:
	$(INSTALL) wine
	go test -count=1 -tags wine ./test/wine

dist:
	$(INSTALL) release
	scripts/dist

test-dist:
	$(INSTALL) test release dist
	go test -count=1 -tags dist -timeout 30m ./packaging
