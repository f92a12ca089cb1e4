PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: bundle image demo sandbox sandbox-down test test-cgroup-v2 lint docs bench stress

demo: $(INSTALLED)
	@$(BIN)/python -m sandbox.demo

sandbox: $(INSTALLED)
	@$(BIN)/python -m sandbox up

sandbox-down: $(INSTALLED)
	@$(BIN)/python -m sandbox down

# Tests on real nodes mostly wait, so more of them run at once than there are cores. GOGC trades
# memory for the CPU time of their control planes.
test: lint
	GOGC=300 $(BIN)/pytest --numprocesses=5 --dist=loadfile --no-loadscope-reorder

# The tests that read a node's cgroups, on an emulated machine. Too slow for `test`.
test-cgroup-v2: $(INSTALLED)
	$(BIN)/python -m sandbox.vm $(BIN)/pytest --verbose --timeout=0 tests/real/test_agent_harm.py \
		-k 'reservations or threshold or overridden'

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED)
	$(foreach each,validate agent endurance fleet rbac audit,$(BIN)/python -m benchmarks.$(each) &&) true

bundle: $(INSTALLED)
	@$(BIN)/python -m bundling $(if $(ARCH),--arch '$(ARCH)') bundle

image: $(INSTALLED)
	@$(BIN)/python -m bundling $(if $(ARCH),--arch '$(ARCH)') image $(if $(IMAGE),'$(IMAGE)')

stress: $(INSTALLED)
	@$(BIN)/python -m stress $(SEED:%=--seed=%) $(MINUTES:%=--minutes=%)

docs: $(INSTALLED)
	$(BIN)/python -m tools.docs

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing kubedial and its tools into .venv"
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kubedial needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q src sandbox
	@touch $@
