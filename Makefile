PYTHON ?= python3
BIN := .venv/bin
# Pair files for `make bench`, as in: make bench PAIRS="densenet.toml resnet20.toml"
PAIRS ?= fashion

.PHONY: run test lint bench

run: .venv/.with-timm
	$(BIN)/malcom

test: .venv/.with-dev
	$(BIN)/python -m pytest

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.with-bench
	$(BIN)/python -m benchmarks $(PAIRS)

.venv/.with-%: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@
