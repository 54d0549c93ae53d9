name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - name: Install, with nvcc for the CUDA build tests
        run: scripts/setup dev cuda
      - name: Test
        run: scripts/test --slow-builds
      - name: Lint
        run: |
          .venv/bin/ruff check
          .venv/bin/ruff format --check
          .venv/bin/mypy
          .venv/bin/lint-imports
      - name: Test against a one-node Slurm
        run: sudo EMBEDLAB_CACHE="$HOME/.cache/embedlab" .ci/with-slurm .venv/bin/python -m pytest tests/slurm
