name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
concurrency: {group: "${{ github.workflow }}-${{ github.ref }}", cancel-in-progress: true}
env:
  # Pinned, so that a new release's lints do not fail an unrelated change.
  RUSTUP_TOOLCHAIN: 1.100.1
  CARGO_BUILD_WARNINGS: deny
  # The tag v1.30.3 of istio/api.
  ISTIO_API_COMMIT: 2e43f07b30b6744bc8252fce39fb58b03f85ff8b
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
      # Each target installs the rest itself: system packages with sudo, and servers with micromamba.
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - uses: actions/setup-node@v7
        with: {node-version-file: sidecar/server/console/package.json}
      - uses: Swatinem/rust-cache@v2
        with: {cache-on-failure: true}
      - name: Fetch Istio's CRDs
        run: >-
          curl --fail --silent --show-error --retry 3 --create-dirs --output "$RUNNER_TEMP/crds/istio.yaml"
          "https://raw.githubusercontent.com/istio/api/$ISTIO_API_COMMIT/kubernetes/customresourcedefinitions.gen.yaml"
      - run: make lint
      - run: make test
      - run: make test-conda
      - run: make test-mesh CRDS="$RUNNER_TEMP/crds"
      - run: make dist
