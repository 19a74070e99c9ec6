PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo setup test

demo: .venv/.installed
	$(BIN)/ensue demo

setup: .venv/.installed-dev

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadscope

# Installing builds the kernels, so a change to their sources installs again.
.venv/.installed: pyproject.toml constraints.txt setup.py $(wildcard src/ensue/nn/kernels/*.[ch]) src/ensue/nn/kernels/levels.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch $@
