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
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - name: Test, and rebuild the committed results
        run: .ci/run
      - name: Show how the metrics changed
        if: ${{ !cancelled() }}
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: |
          git cat-file -e "$BASE" 2>/dev/null || BASE=HEAD
          {
            echo "# Metrics against $BASE"
            .venv/bin/dvc metrics diff "$BASE" --md
            cat plots/summary.md
          } >> "$GITHUB_STEP_SUMMARY"
