# Each target does its own set-up. Downloads are pinned in scripts/setup, and cached outside the checkout.
CACHE := $(or $(SIGNALBOX_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/signalbox)
VENV := $(CACHE)/venv/bin
SIGNALBOX := $(abspath $(or $(CARGO_TARGET_DIR),target))/release/signalbox
SECONDS ?= 600
PORT ?= 8080
SIDECAR_PORT ?= 8081
export SIGNALBOX

.PHONY: run build test lint bench fuzz

run: build ## Serve examples/helpdesk
	exec $(SIGNALBOX) up -c examples/helpdesk/signalbox.yaml --port $(PORT) --sidecar-port $(SIDECAR_PORT)

build: ## Leave target/release/signalbox, which embeds the filter
	scripts/setup build runtime
	cargo build --release --locked

# Tests use the release profile too, so that FAISS and tract are compiled once.
test: build ## Run every test
	scripts/setup test
	cargo test --release --locked
	PATH="$$PATH:$(CACHE)/bin" $(VENV)/pytest

lint: ## Check formatting and lints
	scripts/setup build test
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings
	cargo clippy --locked --package signalbox-filter --profile filter --target wasm32-wasip1 -- -D warnings
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy

bench: build ## Measure the data path beside bare Envoy
	scripts/setup test bench
	$(VENV)/pip install --quiet --requirement benches/requirements-data-path.txt
	PATH="$$PATH:$(CACHE)/bin" $(VENV)/python benches/data_path.py $(ARGS)

# The code under test has no `unsafe`, so no sanitizer is needed, and stable Rust will do.
fuzz: build ## Run each fuzz target for SECONDS
	cargo fuzz --version || cargo install --locked cargo-fuzz
	python3 fuzz/seed.py
	for target in body events bundle; do cargo fuzz run --sanitizer none $$target -- -max_total_time=$(SECONDS) || exit; done
