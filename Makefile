VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: install demo test test-slow lint bench gpu-check docs constraints

install: .venv/installed

# An environment of another Python is made again.
.venv/installed: .python-version pyproject.toml constraints.txt
	@$(PYTHON) -c '' || { echo "boldcast needs $(PYTHON); install it, or name it with PYTHON=..."; exit 1; }
	test -x $(BIN)/uv -a -d .venv/lib/python$(VERSION) || { $(PYTHON) -m venv --clear .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q platform
	touch $@

demo: install
	$(BIN)/boldcast demo

test: install
	$(BIN)/pytest -m "not slow"

# Clusters, faults, servers and browsers. Some need the programs that .ci/run installs.
test-slow: install
	$(BIN)/pytest -m slow $(ARGS)

lint: install
	test ! -e platform/__init__.py  # it would hide the standard library's platform module
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All the benchmarks, which take hours, or one, as in `make bench NAME=ridge ARGS="--only tall"`.
NAME := commands interfaces costs extract_film extract_models model_rate ridge encoders decoders check search \
	statistics_speed report registry serving scale model_memory busy_extraction busy_fits
bench: install
	set -e; for name in $(NAME); do PYTHONPATH=tests/support $(BIN)/python benchmarks/$$name.py $(ARGS); done

# Compares this host's GPUs with its processor. It needs no network, so run `make install` beforehand.
gpu-check:
	PYTHONPATH=tests/support $(BIN)/python benchmarks/gpu_check.py $(ARGS)

docs: install
	$(BIN)/boldcast schema --page > docs/reference.md

# Records the versions that are installed, after an upgrade has passed the tests.
constraints:
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable --exclude pip --exclude uv > constraints.txt
