PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check validate check-install

demo: .venv/runtime
	$(BIN)/singe-ptx demo

test: .venv/development
	$(BIN)/python -m pytest -n auto

check: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

validate: .venv/development
	$(BIN)/python -m tools.validate

check-install:
	PYTHON=$(PYTHON) tools/check_install.sh

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/development: .venv/runtime
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
