PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: bundle image release deploy demo sandbox sandbox-down test test-extended test-quick lint docs bench stress sweep

demo: $(INSTALLED)
	@$(BIN)/python -m sandbox.demo

sandbox: $(INSTALLED)
	@$(BIN)/python -m sandbox up

sandbox-down: $(INSTALLED)
	@$(BIN)/python -m sandbox down

# Tests on real nodes mostly wait, so more of them run at once than there are cores. GOGC trades
# memory for the CPU time of their control planes.
test: lint
	GOGC=300 $(BIN)/pytest --numprocesses=6 --dist=loadfile --no-loadscope-reorder -m 'not extended'

test-extended: $(INSTALLED)
	GOGC=300 $(BIN)/pytest --numprocesses=3 --dist=loadfile -m extended

# This takes about a minute, needs no root, and downloads nothing.
test-quick: lint
	$(BIN)/pytest --numprocesses=auto --dist=loadfile -m 'not real and not slow'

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

release: $(INSTALLED)
	@$(BIN)/python -m bundling release $(if $(IMAGE),--image '$(IMAGE)') $(if $(REPOSITORY),--repository '$(REPOSITORY)')

deploy: $(INSTALLED)
	$(BIN)/python -m tools.deploy

stress: $(INSTALLED)
	@$(BIN)/python -m stress $(SEED:%=--seed=%) $(MINUTES:%=--minutes=%)

sweep: $(INSTALLED)
	@$(BIN)/python -m tools.sweep $(ONLY:%='%') $(if $(RESUME),--resume)

docs: $(INSTALLED)
	$(BIN)/python -m tools.docs

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing kubedial and its tools into .venv"
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kubedial needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q src dev
	@touch $@
