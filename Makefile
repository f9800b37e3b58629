PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all lint wheel-test bench gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/headwise train examples/tickets.csv --out build/demo --overwrite
	$(BIN)/headwise predict build/demo --input "My parcel is a week late" --input "I can't log in"

test: CHOSEN = -m "not slow"
test test-all: install
	$(BIN)/python -m compileall -q src  # for the many commands that the tests start
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(CHOSEN)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-test: install
	bash .ci/wheel-test

.venv/peers: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	touch $@

bench: .venv/peers
	$(BIN)/python benchmarks/run.py $(ARGS)

gpu: .venv/peers
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no GPU.')"
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/gpu.py $(ARGS)
