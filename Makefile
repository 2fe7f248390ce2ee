PYTHON ?= python3
BIN := .venv/bin
# Pair files for `make bench`, as in: make bench PAIRS="densenet.toml resnet20.toml"
PAIRS ?= fashion
# For `make test-versions`: two Pythons, each a version or a path, and a folder for their environments.
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15
VENVS ?= .venv-versions
WORKERS ?= auto

# A worker has one thread and takes whole files, whose tests share fixtures.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PARALLEL_PYTEST := -m pytest --ignore tests/browser --numprocesses $(WORKERS) --maxprocesses 4 --dist loadfile

.PHONY: run quick test test-core test-browser lint bench test-versions test-lowest test-newest

run: .venv/.with-all
	$(BIN)/malcom

quick: lint
	$(ONE_THREAD) $(BIN)/python $(PARALLEL_PYTEST) -m "not slow"

# The browser tests share one server, and often wait for it. The others fill those gaps, at a lower priority.
test: .venv/.with-dev
	$(MAKE) --jobs 2 --keep-going test-core test-browser

test-core: .venv/.with-dev
	$(ONE_THREAD) nice $(BIN)/python $(PARALLEL_PYTEST) --quiet

test-browser: .venv/.with-dev
	$(BIN)/python -m pytest tests/browser --quiet

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: .venv/.with-bench
	$(BIN)/python -m benchmarks $(PAIRS)

test-versions: test-lowest test-newest

test-lowest: INTERPRETER = $(OLDEST_PYTHON)
test-lowest: RESOLUTION = lowest-direct
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-lowest test-newest: test-%: .venv/.with-dev
	$(BIN)/uv venv --clear --python "$(INTERPRETER)" "$(VENVS)/$*"
	$(BIN)/uv pip install --python "$(VENVS)/$*" --resolution $(RESOLUTION) --editable ".[test]"
	$(ONE_THREAD) "$(VENVS)/$*/bin/python" $(PARALLEL_PYTEST)

.venv/.with-%: requirements.txt pyproject.toml
	$(PYTHON) tools/install.py $*
	touch $@
