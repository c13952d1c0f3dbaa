# `make demo` and `make test` work on a fresh machine: each installs into .venv first.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/openicl-ced demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	sh packaging/install-cpu-torch.sh $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]' ./packaging/faiss-gpu-placeholder
	touch $@
