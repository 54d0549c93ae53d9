# docs/gate.md shows it in a workflow. Inputs and event data reach the shell only through `env`.
name: embedlab gate
description: Fail a pull request that makes a plug-in's kernels slower, larger, wrong or no longer repeatable.

inputs:
  plugin:
    description: The plug-in files, one a line.
    required: true
  base:
    description: HEAD is compared with its merge base with this ref.
    default: ${{ github.event.pull_request.base.sha }}
  arguments:
    description: More arguments of `embedlab compare`, one a line, such as --threshold=5%.
    default: ""
  out:
    description: The folder that gets the parquet file and summary.md.
    default: comparison

runs:
  using: composite
  steps:
    - name: Install embedlab, unless the job has
      shell: bash
      run: python -m pip show --quiet embedlab || python -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Compare with the merge base
      shell: bash
      env:
        GATE_PLUGIN: ${{ inputs.plugin }}
        GATE_BASE: ${{ inputs.base }}
        GATE_ARGUMENTS: ${{ inputs.arguments }}
        GATE_OUT: ${{ inputs.out }}
      run: |
        if ! base=$(git merge-base --end-of-options "$GATE_BASE" HEAD); then
          echo "::error::No merge base. Give actions/checkout 'fetch-depth: 0', and outside a pull request set 'base'."
          exit 2
        fi
        words=("--out=$GATE_OUT" "--markdown=$GATE_OUT/summary.md")
        while read -r line; do words+=(${line:+"--plugin=$line"}); done <<<"$GATE_PLUGIN"
        while read -r line; do words+=(${line:+"$line"}); done <<<"$GATE_ARGUMENTS"
        python -P -m suites.compare "$base" HEAD "${words[@]}"
