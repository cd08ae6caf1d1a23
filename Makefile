# Needs Go and make. Each target installs whatever else it uses, saying so first.

.DEFAULT_GOAL := help
.PHONY: help demo dev test test-all test-valkey test-redis6 test-redis8 test-outside test-bench \
	crash-test bench lint build dist build-CronFunction build-HttpFunction

LAMBDA_ARCH ?= arm64
# Packages are named from this folder, whichever of the two modules they are in.
PACKAGES ?= ./... ./tools/...
LIBRARY_PACKAGES = $(filter-out ./tools/%,$(PACKAGES))
TOOLS_PACKAGES = $(patsubst ./tools/%,./%,$(filter ./tools/%,$(PACKAGES)))
# The packages with a file that only test-all builds.
ALL_ONLY = $(shell grep -rl --include='*.go' --exclude-dir=.tools --exclude-dir=.aws-sam --exclude-dir=node_modules \
	'^//go:build all' . | sed 's|/[^/]*$$||' | sort -u)

GOLANGCI_VERSION := v2.15.0
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)

BUILD := CGO_ENABLED=0 go build -trimpath -tags lambda.norpc
BUILD_FOR_LAMBDA := GOOS=linux GOARCH=$(LAMBDA_ARCH) $(BUILD) -ldflags='-s -w'

# TEST takes flags for go test. A failure in the library does not keep the tools' tests from running.
RACE ?= -race
TEST = status=0; \
	$(if $(LIBRARY_PACKAGES),.tools/withservers go test $(RACE) $(1) $(LIBRARY_PACKAGES) $(ARGS) || status=1;) \
	$(if $(TOOLS_PACKAGES),.tools/withservers go -C tools test $(RACE) $(1) $(TOOLS_PACKAGES) $(ARGS) || status=1;) \
	exit $$status

# These are built and then run, because go run would start them in tools/, and paths in ARGS are from this folder.
PROGRAMS := $(addprefix .tools/,crashtest demo dev lambdazip withservers)
.PHONY: $(PROGRAMS)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

demo: build .tools/demo ## Mail reminders through short Lambda invocations, kill one, and count what arrived
	.tools/demo $(ARGS)

dev: build .tools/dev ## Run the app and its dashboard on private servers
	.tools/dev $(ARGS)

test: .tools/withservers ## Test on real Redis and Postgres (PACKAGES=./runner ARGS='-run Name')
	$(TEST)

test-all: .tools/withservers ## Also test on Cluster, Sentinel, PgBouncer, Chromium and the Lambda emulator
	$(call TEST,-tags all)

test-valkey: .tools/withservers ## Test on Valkey (needs micromamba)
	scripts/conda-tool valkey 'valkey-server=9'
	export STINT_TEST_REDIS_URL= STINT_TEST_REDIS_SERVER="$(CURDIR)/.tools/valkey/bin/valkey-server"; $(TEST)

test-redis6: .tools/withservers ## Test on Redis 6.2 (needs micromamba)
	scripts/conda-tool redis6 'redis-server=6.2'
	export STINT_TEST_REDIS_URL= STINT_TEST_REDIS_SERVER="$(CURDIR)/.tools/redis6/bin/redis-server"; $(TEST)

test-redis8: .tools/withservers ## Test on Redis 8 (needs micromamba)
	scripts/conda-tool redis8 'redis-server=8'
	export STINT_TEST_REDIS_URL= STINT_TEST_REDIS_SERVER="$(CURDIR)/.tools/redis8/bin/redis-server"; $(TEST)

test-outside: ## Follow the README in an empty folder, on a clone of the last commit (needs git)
	scripts/from-outside

test-bench: ## Test the benchmark's own code, which make test also does
	go -C tools test ./bench/... $(ARGS)

crash-test: .tools/crashtest ## Kill invocations at random and check every effect (ARGS=-short)
	.tools/crashtest $(ARGS)

bench: ## Measure stint beside its peers
	go -C tools/bench run . $(ARGS)

lint: $(GOLANGCI) ## Run golangci-lint, go vet and cfn-lint
	$(GOLANGCI) run ./...
	go vet -tags all ./...
	cd tools && ../$(GOLANGCI) run ./...
	go -C tools vet -tags all ./...
	scripts/cfn-lint template.yaml

build: ## Build the CLI and both functions for this machine, into bin/
	$(BUILD) -o bin/stint ./cmd/stint
	$(BUILD) -o bin/cron/bootstrap ./functions/cron
	$(BUILD) -o bin/http/bootstrap ./functions/http

dist: .tools/lambdazip ## Build the CLI and both Lambda zips (LAMBDA_ARCH=arm64), into dist/
	rm -rf dist
	$(BUILD) -o dist/stint ./cmd/stint
	$(MAKE) build-CronFunction ARTIFACTS_DIR=dist/cron
	$(MAKE) build-HttpFunction ARTIFACTS_DIR=dist/http
	.tools/lambdazip dist/cron dist/cron.zip
	.tools/lambdazip dist/http dist/http.zip
	rm -r dist/cron dist/http

# sam build calls these two, by the functions' names in template.yaml.
build-CronFunction:
	$(BUILD_FOR_LAMBDA) -o "$(or $(ARTIFACTS_DIR),$(error set ARTIFACTS_DIR))/bootstrap" ./functions/cron

build-HttpFunction:
	$(BUILD_FOR_LAMBDA) -o "$(or $(ARTIFACTS_DIR),$(error set ARTIFACTS_DIR))/bootstrap" ./functions/http

$(PROGRAMS): .tools/%:
	go -C tools build -o ../$@ ./$*

$(GOLANGCI):
	GOBIN="$(CURDIR)/.tools" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv .tools/golangci-lint $@
