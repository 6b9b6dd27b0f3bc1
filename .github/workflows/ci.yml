name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot install from a shallow clone.
          fetch-depth: 0
      - run: rustup toolchain install 1.95.0 --component clippy,rustfmt && rustup override set 1.95.0
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
        env:
          # Pull the real base images.
          STAND_INS: "0"
          # Ubuntu does not package every plugin that the Java client pins.
          MAVEN_ONLINE: "1"
