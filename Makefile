# Each target sets up .venv first if it has to. Choose the Python with `make PYTHON=python3.12`.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
# For commands that start stages, which call `python`.
ACTIVE := PATH="$$PWD/$(BIN):$$PATH"
READY := .venv/ready
PIP := -m pip --disable-pip-version-check --quiet

.PHONY: repro test test-slow show verify studies record bench lock

repro: $(READY)
	$(ACTIVE) dvc repro

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(ACTIVE) pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-slow: $(READY)
	$(ACTIVE) pytest -m slow

# The experiments' scores and the params that differ, a narrow table for each model.
show: $(READY)
	$(BIN)/digitlab compare

verify: $(READY)
	$(BIN)/digitlab verify

studies: $(READY)
	$(BIN)/digitlab study studies/study-a.yaml studies/study-b.yaml

record: $(READY)
	$(BIN)/digitlab study studies/record.yaml

bench: $(READY) .venv-peers/ready
	$(ACTIVE) python -m benchmarks.run --peers .venv-peers/$(SCRIPTS)/python $(ROWS)

# Pin the newest versions that pyproject.toml allows.
lock: $(READY)
	$(BIN)/python $(PIP) install uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --upgrade --quiet --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		"digitlab needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) install --no-deps --requirement requirements.lock
	$(BIN)/python $(PIP) install --no-deps --editable .
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/$(SCRIPTS)/python $(PIP) install --requirement $<
	touch $@
