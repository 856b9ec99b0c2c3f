# Each target does its own set-up. Downloads are pinned in scripts/setup, and cached outside the checkout.
CACHE := $(or $(SIGNALBOX_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/signalbox)
VENV := $(CACHE)/venv/bin
SIGNALBOX := $(abspath $(or $(CARGO_TARGET_DIR),target))/release/signalbox
CONSOLE := sidecar/server/console
TEST_WORKERS ?= $(shell nproc)
PYTEST := $(VENV)/pytest --numprocesses $(TEST_WORKERS)
SECONDS ?= 600
PORT ?= 8080
SIDECAR_PORT ?= 8081
export SIGNALBOX
export PATH := $(PATH):$(CACHE)/bin

.PHONY: run build dist test test-rust test-e2e test-conda test-mesh lint bench drill fuzz

run: build ## Serve examples/helpdesk
	exec $(SIGNALBOX) up -c examples/helpdesk/signalbox.yaml --port $(PORT) --sidecar-port $(SIDECAR_PORT)

build: ## Leave target/release/signalbox, which embeds the filter
	scripts/setup build runtime
	cargo build --release --locked

dist: build ## Pack the binary, the examples and the docs
	scripts/dist $(SIGNALBOX) $(dir $(SIGNALBOX))../dist

test: test-rust test-e2e ## Run every test that needs no program from conda-forge

test-rust: ## Run the Rust tests
	scripts/setup build runtime test
	cargo test --locked

test-e2e: build ## Run the binary and a real Envoy under pytest
	scripts/setup test
	$(PYTEST) -m "not conda"
	@echo 'The tests that need programs from conda-forge were left to `make test-conda`.'

test-conda: build ## Run the tests that need Consul, Helm, Jaeger, oras or SeaweedFS
	scripts/setup test conda
	$(PYTEST) -m conda

# `-p istio` puts tests on an Envoy that is configured as Istio would configure it. A mesh has no default upstream, so
# the one case that expects a client's credential to follow a request there is left out.
ON_ISTIO := -p istio tests/test_data_path.py tests/test_policy.py -k "not (credential_stays and None)"
test-mesh: export PYTHONPATH := tests
test-mesh: build ## Check the manifests against Istio's CRDs in the folder CRDS, and run on the oldest Envoy too
	scripts/setup test mesh
	CRDS="$(CRDS)" $(VENV)/pytest tests/mesh/check_*.py
	$(PYTEST) $(ON_ISTIO)
	SIGNALBOX_ENVOY=$(CACHE)/bin/envoy-oldest $(PYTEST) $(ON_ISTIO) tests/test_failures.py

lint: export CARGO_BUILD_WARNINGS := deny
lint: ## Check formatting, lints and types
	scripts/setup build test lint
	cargo-deny --locked check licenses
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	SIGNALBOX_FILTER_WASM=/dev/null cargo clippy --locked --all-targets
	RUSTFLAGS=-Ctarget-feature=+simd128 cargo clippy --locked --package signalbox-filter --target wasm32-wasip1
	cargo clippy --locked --manifest-path fuzz/Cargo.toml
	npm --prefix $(CONSOLE) run lint
	npm --prefix $(CONSOLE) run typecheck
	shellcheck .ci/run scripts/* sidecar/knowledge/tests/fixtures/make-* examples/*/tools/*.sh
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy

bench: build ## Measure the data path beside bare Envoy
	scripts/setup test bench
	$(VENV)/pip install --quiet --requirement benches/requirements-data-path.txt
	$(VENV)/python benches/data_path.py $(ARGS)

drill: build ## Send a million mixed requests while everything around the filter is swapped and killed
	scripts/setup test bench
	$(VENV)/python benches/drill.py $(ARGS)

# Sanitizers need nightly Rust. Panics and failed assertions are found without them.
fuzz: build ## Run each fuzz target for SECONDS
	cargo fuzz --version || cargo install --locked cargo-fuzz
	python3 fuzz/seed.py
	for target in body events bundle; do cargo fuzz run --sanitizer none $$target -- -max_total_time=$(SECONDS) || exit; done
