# Needs Go and make. Each target installs whatever else it uses, saying so first.

.DEFAULT_GOAL := help
.PHONY: help demo dev test test-all test-valkey test-redis6 test-redis8 test-outside test-bench \
	crash-test bench lint build dist build-CronFunction build-HttpFunction

LAMBDA_ARCH ?= arm64
PACKAGES ?= ./...
# The packages with a file that only test-all builds.
ALL_ONLY = $(shell grep -rl --include='*.go' --exclude-dir=.tools --exclude-dir=.aws-sam --exclude-dir=bench \
	'^//go:build all' . | sed 's|/[^/]*$$||' | sort -u)

GOLANGCI_VERSION := v2.15.0
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)

BUILD := CGO_ENABLED=0 go build -trimpath -tags lambda.norpc
BUILD_FOR_LAMBDA := GOOS=linux GOARCH=$(LAMBDA_ARCH) $(BUILD) -ldflags='-s -w'
TEST := go run ./internal/cmd/withservers go test -race

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

demo: build ## Mail reminders through short Lambda invocations, kill one, and count what arrived
	go run ./internal/cmd/demo $(ARGS)

dev: build ## Run the app and its dashboard on private servers
	go run ./internal/cmd/dev $(ARGS)

test: ## Test on real Redis and Postgres (PACKAGES=./runner ARGS='-run Name')
	$(TEST) $(PACKAGES) $(ARGS)

test-all: ## Also test on Cluster, Sentinel, PgBouncer, Chromium and the Lambda emulator
	$(TEST) -tags all $(PACKAGES) $(ARGS)

test-valkey: ## Test on Valkey (needs micromamba)
	scripts/conda-tool valkey 'valkey-server=9'
	STINT_TEST_REDIS_URL= STINT_TEST_REDIS_SERVER="$(CURDIR)/.tools/valkey/bin/valkey-server" $(TEST) $(PACKAGES) $(ARGS)

test-redis6: ## Test on Redis 6.2 (needs micromamba)
	scripts/conda-tool redis6 'redis-server=6.2'
	STINT_TEST_REDIS_URL= STINT_TEST_REDIS_SERVER="$(CURDIR)/.tools/redis6/bin/redis-server" $(TEST) $(PACKAGES) $(ARGS)

test-redis8: ## Test on Redis 8 (needs micromamba)
	scripts/conda-tool redis8 'redis-server=8'
	STINT_TEST_REDIS_URL= STINT_TEST_REDIS_SERVER="$(CURDIR)/.tools/redis8/bin/redis-server" $(TEST) $(PACKAGES) $(ARGS)

test-outside: ## Follow the README in an empty folder, on a clone of the last commit (needs git)
	scripts/from-outside

test-bench: ## Test the benchmark's own code, which is a module apart
	go -C bench test ./... $(ARGS)

crash-test: ## Kill invocations at random and check every effect (ARGS=-short)
	go run ./internal/cmd/crashtest $(ARGS)

bench: ## Measure stint beside its peers
	go -C bench run . $(ARGS)

lint: $(GOLANGCI) ## Run golangci-lint, go vet and cfn-lint
	$(GOLANGCI) run ./...
	go vet -tags all ./...
ifneq ($(wildcard bench/go.mod),)
	cd bench && ../$(GOLANGCI) run ./...
	go -C bench vet -tags all ./...
endif
	scripts/cfn-lint template.yaml

build: ## Build the CLI and both functions for this machine, into bin/
	$(BUILD) -o bin/stint ./cmd/stint
	$(BUILD) -o bin/cron/bootstrap ./functions/cron
	$(BUILD) -o bin/http/bootstrap ./functions/http

dist: ## Build the CLI and both Lambda zips (LAMBDA_ARCH=arm64), into dist/
	rm -rf dist
	$(BUILD) -o dist/stint ./cmd/stint
	$(MAKE) build-CronFunction ARTIFACTS_DIR=dist/cron
	$(MAKE) build-HttpFunction ARTIFACTS_DIR=dist/http
	go run ./scripts/lambdazip dist/cron dist/cron.zip
	go run ./scripts/lambdazip dist/http dist/http.zip
	rm -r dist/cron dist/http

# sam build calls these two, by the functions' names in template.yaml.
build-CronFunction:
	$(BUILD_FOR_LAMBDA) -o "$(or $(ARTIFACTS_DIR),$(error set ARTIFACTS_DIR))/bootstrap" ./functions/cron

build-HttpFunction:
	$(BUILD_FOR_LAMBDA) -o "$(or $(ARTIFACTS_DIR),$(error set ARTIFACTS_DIR))/bootstrap" ./functions/http

$(GOLANGCI):
	GOBIN="$(CURDIR)/.tools" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv .tools/golangci-lint $@
