PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo sandbox sandbox-down test lint docs bench

demo: $(INSTALLED)
	@$(BIN)/python -m sandbox.demo

sandbox: $(INSTALLED)
	@$(BIN)/python -m sandbox up

sandbox-down: $(INSTALLED)
	@$(BIN)/python -m sandbox down

# Tests on real nodes mostly wait, so more of them run at once than there are cores.
test: lint
	$(BIN)/pytest --numprocesses=4 --dist=loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED)
	$(foreach each,validate agent endurance fleet audit,$(BIN)/python -m benchmarks.$(each) &&) true

docs: $(INSTALLED)
	$(BIN)/python -m tools.docs

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing kubedial and its tools into .venv"
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kubedial needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q src sandbox
	@touch $@
