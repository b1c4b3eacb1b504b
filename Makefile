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
# What the pipeline needs; and that with the extras, the linters and the test tools.
READY := .venv/ready
DEV := .venv/dev-ready
PIP := -m pip --disable-pip-version-check --quiet
# pip would compile on one core, and the libraries' own tests too.
INSTALL := $(BIN)/python $(PIP) install --no-compile
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x '\btests\b' .venv || true
PYTEST := $(ACTIVE) pytest --numprocesses auto --maxprocesses 4 --dist worksteal
PIN := $(BIN)/uv pip compile pyproject.toml --universal --python-version 3.11 \
	--no-header --no-annotate --upgrade --quiet

.PHONY: repro lint test test-fast test-slow show verify studies record reader bench extras lock

repro: $(READY)
	$(ACTIVE) dvc repro

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(PYTEST)

# Without the tests that need a DVC project, or that compile everything from nothing.
test-fast: lint
	$(PYTEST) -m 'not slow and not project and not cold'

test-slow: $(DEV)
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

# Train the packaged number reader anew. It is a DVC project of its own: see docs/reading.md.
reader: $(DEV)
	$(ACTIVE) dvc --cd reader repro --force

bench: $(DEV) .venv-peers/ready
	$(ACTIVE) python -m benchmarks.run --peers .venv-peers/$(SCRIPTS)/python $(ROWS)

# Dask, ONNX and the readers of Parquet, HDF5 and HEIC.
extras: $(READY)
	$(INSTALL) --constraint requirements-dev.lock --editable '.[cluster,formats,onnx]'
	$(COMPILE)

# Pin the newest versions that pyproject.toml allows: all of them, and then the pipeline's share.
lock: $(READY)
	$(BIN)/python $(PIP) install uv
	$(PIN) --extra dev --output-file requirements-dev.lock
	$(PIN) --constraints requirements-dev.lock --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		"digitlab needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	test -d .venv || $(PYTHON) -m venv .venv
	$(INSTALL) --no-deps --requirement requirements.lock --editable .
	$(COMPILE)
	touch $@

$(DEV): $(READY) requirements-dev.lock
	$(INSTALL) --no-deps --requirement requirements-dev.lock
	$(COMPILE)
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/$(SCRIPTS)/python $(PIP) install --requirement $<
	touch $@
