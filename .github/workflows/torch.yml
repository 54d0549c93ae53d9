# Tries the newest torch and its nightly build, so that a release that breaks us is no surprise.
name: New torch

on:
  schedule:
    - cron: "43 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  try:
    strategy:
      fail-fast: false
      matrix:
        torch: [newest, nightly]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: .ci/on-torch "$TORCH"
        env:
          TORCH: ${{ matrix.torch }}
          NIGHTLY_INDEX: https://download.pytorch.org/whl/nightly/cpu
