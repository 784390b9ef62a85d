IMAGE ?= localhost/meshpath:0.1.0
KUBECTL ?= kubectl
TRIPLE = $(shell rustc --print host-tuple)
STATIC_CARGO = RUSTFLAGS="-C target-feature=+crt-static" cargo
# Naming the target keeps the static flag off build scripts and macros, which cannot take it.
RELEASE = --locked --release --target $(TRIPLE) --target-dir target
GENERATED = crds/*.yaml config/helm/templates/*.yaml docs/metrics.md docs/policy.md docs/reasons.md

.PHONY: help build image install uninstall clean-cluster generate lint test unit-test tools demo bench lab-up lab-down
.NOTPARALLEL:

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## /{printf "  %-14s %s\n", $$1, $$2}' Makefile

build: ## Build static binaries into target/bin
	$(STATIC_CARGO) build $(RELEASE)
	install -D -t target/bin $(addprefix target/$(TRIPLE)/release/,meshpath-agent meshpath-operator)

image: build ## Write target/meshpath-image.tar, with no Docker engine
	config/image/build.sh target/bin $(IMAGE) target/meshpath-image.tar

install: ## Install into the current cluster, whose nodes must have the image
	$(KUBECTL) apply -k config/default

# Policies go first, while the operator and the agents are still there to revert the nodes.
uninstall: ## Revert every node, then remove MeshPath from the current cluster
	crd=$$($(KUBECTL) get crd meshpathpolicies.meshpath.io --ignore-not-found -o name) && \
	  if [ -n "$$crd" ]; then $(KUBECTL) delete meshpathpolicies --all --timeout=10m; fi
	$(KUBECTL) delete -k config/default --ignore-not-found

# With no policy left, a new operator tells every agent to revert. A CRD that was held up by a finalizer goes once that
# operator has released it, so it takes a second install.
clean-cluster: ## Revert every node and CoreDNS after MeshPath was removed with live policies
	$(KUBECTL) apply -k config/default
	$(KUBECTL) delete meshpathpolicies --all --timeout=10m || ! $(KUBECTL) get crd meshpathpolicies.meshpath.io
	$(KUBECTL) apply -k config/default
	$(KUBECTL) -n meshpath-system rollout status daemonset/meshpath-agent --timeout 5m
	for node in $$($(KUBECTL) -n meshpath-system get pods -l app.kubernetes.io/component=agent -o jsonpath='{..nodeName}'); do \
	  $(KUBECTL) wait mpn/$$node --for create --for jsonpath='{.status.conditions[0].reason}=NothingAssigned' --timeout 5m || exit; \
	done
	$(MAKE) uninstall

generate: ## Write the CRDs, the chart's templates and the reference pages
	cargo run --locked --quiet --example generate

lint: ## Check formatting, lints and that generated files are current
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck -x -P SCRIPTDIR
	test -z "$$(gofmt -l e2e | tee /dev/stderr)"
	for module in e2e/lab/*/go.mod; do \
	  CGO_ENABLED=0 go -C "$${module%/*}" vet -tags "$$(cat e2e/lab/tailnet/tags)" ./... || exit; \
	done
	before=$$(cat $(GENERATED) | sha256sum) && $(MAKE) generate && [ "$$before" = "$$(cat $(GENERATED) | sha256sum)" ] \
	  || { echo "generated files were out of date: commit what 'make generate' wrote" >&2; exit 1; }

unit-test: ## Run the tests that need neither root nor a lab
	cargo test --locked

test: unit-test tools image ## Run every test, those on a real cluster included (as root)
	cargo test --locked -p meshpath-e2e -- --test-threads=4

tools: ## Fetch or build what the lab needs, once (as root)
	e2e/lab/tools.sh

demo: image ## Show the faults in a lab, and MeshPath fixing them (as root)
	e2e/lab/tools.sh --demo
	cargo run --locked --quiet -p meshpath-e2e --bin demo

bench: tools image ## Measure MeshPath beside its baselines; BENCH="repair tcp" picks some (as root)
	$(STATIC_CARGO) run $(RELEASE) -p meshpath-bench -- $(BENCH)

lab-up: image ## Start a lab with MeshPath installed, and keep it (as root)
	e2e/lab/tools.sh --demo
	e2e/lab/up.sh --install

lab-down: ## End that lab
	e2e/lab/down.sh
