# Compares a pull request with its merge base. The verdict goes to the step summary, which needs no write
# token, so it works for forks too. Event data reaches the shell only through `env`.
name: Compare

on:
  pull_request:
    types: [opened, reopened, synchronize]

permissions:
  contents: read

concurrency:
  group: compare-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  BASE_SHA: ${{ github.event.pull_request.base.sha }}

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: scripts/setup
      - name: Compare with the merge base
        run: |
          base=$(git merge-base "$BASE_SHA" HEAD)
          .venv/bin/python -m suites.compare "$base" HEAD --device cpu --preset gate \
            --out comparison --markdown comparison/summary.md --benchmark-json comparison/benchmark.json
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: comparison-cpu
          path: comparison
