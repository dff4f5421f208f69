PYTHON ?= python3
BIN := .venv/bin
LOCK := .ci/lock.txt
# The lock's versions were resolved for Python 3.11 on Linux.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK)
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := pytest --quiet --numprocesses auto --maxprocesses 4

.PHONY: demo test lint docs lock lowest

demo: .venv/core
	$(BIN)/ncet-dsl demo

# mypy and the manual take one core each. The tests start many processes, so compile first.
test: .venv/dev
	$(MAKE) --jobs=2 lint docs
	$(BIN)/python -m compileall -q ncet_dsl ncet_import
	$(ONE_THREAD) $(BIN)/$(PYTEST)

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

# The tests on the lowest versions that pyproject.toml declares.
lowest:
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[dev]'
	$(ONE_THREAD) .venv-lowest/bin/$(PYTEST)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml $(LOCK) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/core
	$(INSTALL) --editable '.[dev]'
	touch $@
