# Measures the default branch every night, keeps the run on a branch, and fails on a recent regression.
# The report is an artifact. With the repository variable EMBEDLAB_PAGES set to `true`, it is also the
# repository's GitHub Pages site. Only `measure` runs the project's code, and it cannot write.
name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

env:
  RUNS_BRANCH: benchmark-runs

jobs:
  measure:
    # Another branch's runs would read as steps.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 60
    outputs:
      run: ${{ steps.run.outputs.artifact-id }}
      report: ${{ steps.report.outputs.artifact_id }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: scripts/setup
      - name: Fetch the earlier runs
        run: |
          mkdir runs
          if git rev-parse --quiet --verify "origin/$RUNS_BRANCH"; then
            git archive "origin/$RUNS_BRANCH" | tar --extract --directory runs
          fi
      - name: Measure
        # Exit code 1 is a failed kernel, whose run must be kept too. It fails the job at the end.
        run: |
          .venv/bin/python -m suites.run --device cpu --out tonight || { [ $? -eq 1 ] && touch kernel-failed; }
          cp tonight/*.parquet runs
      - uses: actions/upload-artifact@v7
        id: run
        with:
          name: run
          path: tonight/*.parquet
      - run: .venv/bin/python -m dashboard.report runs --out site/index.html
      - uses: actions/upload-pages-artifact@v5
        id: report
        with:
          path: site
          retention-days: 30
      - name: Find the steps
        run: .venv/bin/python -m suites.history runs
      - name: Fail if a kernel did
        run: test ! -e kernel-failed

  keep:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.run }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v8
        with:
          name: run
          path: tonight
      - name: Add the run to its branch
        run: |
          measured=$(git rev-parse --short HEAD)
          if git rev-parse --quiet --verify "origin/$RUNS_BRANCH"; then
            git switch "$RUNS_BRANCH"
          else
            git switch --orphan "$RUNS_BRANCH"
          fi
          cp tonight/*.parquet .
          git add --force ./*.parquet
          git -c user.name=nightly -c user.email=nightly@localhost commit --message "Add a run of $measured"
          git push origin "$RUNS_BRANCH"

  publish:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.report && vars.EMBEDLAB_PAGES == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v5
