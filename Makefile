PYTHON ?= python3
BIN := .venv/bin
LOCK := .ci/lock.txt
# The lock's versions were resolved for Python 3.11 on Linux.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK)

.PHONY: demo test lint docs lock

demo: .venv/core
	$(BIN)/ncet-dsl demo

test: lint docs
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/dev
	$(BIN)/mkdocs build --strict --config-file .mkdocs.yml

# Record the versions in .venv, after upgrading there by hand.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > $(LOCK)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml $(LOCK) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/core
	$(INSTALL) --editable '.[dev]'
	touch $@
