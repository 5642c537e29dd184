# docs/development.md describes these targets.

PKG      ?= ./...
FUZZTIME ?= 10s
VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

GOLANGCI_VERSION := 2.16.0
RUFF_VERSION     := 0.17.8
MYPY_VERSION     := 2.5.0

TOOLS    := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/freshet/tools
GOLANGCI := $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint
VENV     := $(TOOLS)/ruff-$(RUFF_VERSION)-mypy-$(MYPY_VERSION)

# Cached lint results contain absolute paths, so each checkout needs its own cache.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache$(CURDIR)

# The benchmark module and the Python files are linted only when PKG is the whole tree.
ifeq ($(PKG),./...)
BENCH_MODULE := $(wildcard tools/bench/go.mod)
PYTHON_FILES := $(shell git ls-files '*.py' 2>/dev/null)
endif

.PHONY: build test test-all test-system test-cold lint fuzz demo bench

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$(VERSION)" -o bin/freshet ./cmd/freshet

test:
	go test $(PKG)

# Each package starts several servers, so -p 2 is enough to saturate a small machine.
test-all:
	go test -race -tags all -p 2 -timeout 25m $(PKG)

test-system:
	go test -tags all,root -timeout 25m -run ^TestOnDebian ./deployments

test-cold:
	go test -tags all,root -timeout 60m -run ^TestColdStart -v ./deployments

lint: $(GOLANGCI) $(if $(PYTHON_FILES),$(VENV)/bin/mypy)
	go vet $(PKG)
	"$(GOLANGCI)" run $(PKG)
ifneq ($(BENCH_MODULE),)
	cd tools/bench && "$(GOLANGCI)" run ./...
endif
ifneq ($(PYTHON_FILES),)
	"$(VENV)/bin/ruff" check --no-cache $(PYTHON_FILES)
	"$(VENV)/bin/ruff" format --no-cache --diff $(PYTHON_FILES)
	"$(VENV)/bin/mypy" --cache-dir "$(VENV)/cache" --disallow-untyped-defs --ignore-missing-imports $(PYTHON_FILES)
endif

# go test fuzzes one target at a time.
fuzz:
	@set -e; dirs=$$(go list -f '{{.Dir}}' $(PKG)); for dir in $$dirs; do \
		for target in $$(grep -Ehos '^func Fuzz[A-Za-z0-9_]*' $$dir/*_test.go | cut -c6-); do \
			echo "$$target"; \
			go test -tags all -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$dir; \
		done; \
	done

# This avoids `go run`, which exits with an error after Ctrl-C even if the program exits cleanly.
demo:
	go build -o bin/demo ./tools/demo
	bin/demo $(if $(filter 1,$(KEEP)),--keep) $(ARGS)

bench:
	cd tools/bench && go run . $(ARGS)

$(GOLANGCI):
	GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

$(VENV)/bin/mypy:
	python3 -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --quiet --disable-pip-version-check ruff==$(RUFF_VERSION) mypy==$(MYPY_VERSION)

-include deployments/dist.mk
