# Every target installs into .venv first, if that is missing or older than pyproject.toml.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder
SPACE ?= search_spaces/placement.yaml

.PHONY: install sweep ui test test-slow test-engine lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

sweep: install
	$(BIN)/python -m orchestrator.sweep $(SPACE) $(ARGS)

ui: install
	$(BIN)/python -m orchestrator.ui $(ARGS)

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

test-engine: install
	$(PYTEST) -m engine

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
