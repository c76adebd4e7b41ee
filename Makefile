PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# Tests spend much of their time waiting, so more workers than cores still help.
WORKERS ?= 3
PYTEST := $(BIN)/python -m pytest --numprocesses=$(WORKERS) --dist=loadfile

.PHONY: help demo test e2e lint bench dashboards

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 12

demo: $(READY) ## Run the daemon on a simulated node, with no cluster
	$(BIN)/npu-observe demo $(ARGS)

test: $(READY) ## Run every test that needs no cluster
	$(PYTEST) --ignore=tests/e2e $(ARGS)

e2e: $(READY) ## Run the tests on a real Kubernetes node (root, x86_64, Debian)
	$(PYTEST) tests/e2e $(ARGS)

lint: $(READY) ## Check format, style, types and layers
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) ## Measure the daemon against its baselines
	$(BIN)/python -m tests.benchmarks $(ARGS)

dashboards: $(READY) ## Generate the dashboards and rules in helm/npu-observe/files
	$(BIN)/python -m dashboards

$(READY): pyproject.toml
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or later is needed; name one with: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
