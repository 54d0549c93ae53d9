# Opt-in: set the repository variable EMBEDLAB_GPU_RUNNER to `true` and label a self-hosted runner `gpu`.
# It compares a branch with its merge base on the default branch. Only someone with write access can push
# here or dispatch a run; there is no pull_request trigger, so a fork has no event to raise.
name: Compare on a GPU

on:
  push:
    branches-ignore: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: compare-gpu-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gpu:
    if: vars.EMBEDLAB_GPU_RUNNER == 'true'
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    env:
      DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: scripts/setup
      - name: Compare with the merge base
        run: |
          base=$(git merge-base "refs/remotes/origin/$DEFAULT_BRANCH" HEAD)
          .venv/bin/python -m suites.compare "$base" HEAD --device cuda --preset default --budget 1200 \
            --out comparison --markdown comparison/summary.md --benchmark-json comparison/benchmark.json
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: comparison-gpu
          path: comparison
