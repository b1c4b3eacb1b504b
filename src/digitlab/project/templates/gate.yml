# Fails a pull request if a model is really worse than on its base, or if that cannot be told.
# It compares the committed results, so it needs neither the data nor a DVC remote.
name: Gate
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - run: python -m pip install --no-deps --requirement requirements.lock
      # HEAD is the merge that GitHub has made of the pull request. Its first parent is the base.
      - name: Compare with the base
        shell: bash
        env:
          PYTHONPATH: src
        run: |
          python -m digitlab compare HEAD^ HEAD --fail-if-worse --format markdown |
            tee -a "$GITHUB_STEP_SUMMARY"
