name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      seconds:
        description: How long each shard searches
        default: "14400"

permissions:
  contents: read

# Each night starts from the state of the one before.
concurrency: nightly

env:
  GRADSIFT_SECONDS: ${{ inputs.seconds || '14400' }}

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      targets: ${{ steps.targets.outputs.targets }}
    steps:
      - id: targets
        env:
          NIGHTLY_INDEX: ${{ vars.TORCH_NIGHTLY_INDEX }}
          GPU_RUNNER: ${{ vars.GPU_RUNNER }}
        run: echo "targets=[\"release\"${NIGHTLY_INDEX:+,\"nightly\"}${GPU_RUNNER:+,\"gpu\"}]" >> "$GITHUB_OUTPUT"

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: ci/fresh-install

  fuzz:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.plan.outputs.targets) }}
        shard: [1, 2]
    runs-on: ${{ matrix.target == 'gpu' && vars.GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 340
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m venv .venv
      - if: matrix.target == 'nightly'
        env:
          NIGHTLY_INDEX: ${{ vars.TORCH_NIGHTLY_INDEX }}
        run: .venv/bin/pip install --no-cache-dir --pre torch --index-url "$NIGHTLY_INDEX"
      - run: .venv/bin/pip install --no-cache-dir .
      - uses: actions/cache/restore@v4
        with:
          path: gradsift-nightly
          key: state-${{ matrix.target }}-${{ github.run_id }}
          restore-keys: state-${{ matrix.target }}-
      # Otherwise a shard that cannot start would upload last night's summary.
      - run: rm -f gradsift-nightly/summary.json
      # Exit code 1 is a new finding. The report job fails for that, once it has all shards.
      - run: ci/nightly || [ $? -eq 1 ]
        env:
          GRADSIFT_DEVICE: ${{ matrix.target == 'gpu' && 'cuda' || 'cpu' }}
          GRADSIFT_SHARD: ${{ matrix.shard }}/2
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.target }}-${{ matrix.shard }}
          path: gradsift-nightly
          overwrite: true
          retention-days: 7

  report:
    needs: [plan, fuzz]
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.plan.outputs.targets) }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --no-cache-dir .
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-${{ matrix.target }}-*
          path: shards
      - run: |
          find shards -name findings -prune -o -name runs -printf '%h\0' | xargs -0 gradsift merge --out gradsift-nightly
          cat gradsift-nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        with:
          path: gradsift-nightly
          key: state-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        with:
          name: report-${{ matrix.target }}
          path: gradsift-nightly
          overwrite: true
      - name: Every shard finished, and checked enough
        run: jq --exit-status '(.merged | length) == 2 and .finished and .checked > 0 and .shortfalls == []' gradsift-nightly/summary.json
      - name: Nothing is new
        if: ${{ !cancelled() }}
        run: jq --exit-status '.new == {}' gradsift-nightly/summary.json
