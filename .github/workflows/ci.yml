name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # For a pull request, HEAD is the merge that GitHub has made. Its first parent is the base.
      BASE: ${{ github.event_name == 'push' && github.event.before || 'HEAD^' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.lock
      - name: Test, and rebuild the committed results
        run: .ci/run
      - name: Fail if a model is really worse than on the base
        if: ${{ !cancelled() }}
        shell: bash
        run: |
          git cat-file -e "$BASE" 2>/dev/null || BASE=HEAD^ # after a first or a forced push
          cat plots/summary.md >> "$GITHUB_STEP_SUMMARY"
          .venv/bin/digitlab compare "$BASE" HEAD --fail-if-worse --format markdown |
            tee -a "$GITHUB_STEP_SUMMARY"

  # The route without make: does the pipeline run there, and give the committed results?
  elsewhere:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.lock
      - run: python -m pip install --requirement requirements-dev.lock --editable .
      - run: pytest tests/core tests/readers tests/data/test_splits.py tests/models/test_estimators.py
      - run: digitlab verify
