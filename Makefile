PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint test-deploy test-image test-cluster test-agents test-live bench soak memory fuzz

# The demo, or with UPSTREAM=URL a real server. ARGS holds any other flags.
run: $(VENV)/.run
	@$(BIN)/thinkgate serve $(if $(UPSTREAM),--upstream '$(UPSTREAM)',--demo) $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# .ci/run installs the programs that this needs, most of them into build/.
test-deploy: $(VENV)/.dev
	$(INSTALL) kubernetes-validate
	PATH="$(CURDIR)/build/tools/bin:$(CURDIR)/build/prometheus/usr/bin:$$PATH:/usr/sbin" \
		$(BIN)/python -m pytest --timeout 3600 -m deploy $(ARGS)

# Needs root, buildah, debootstrap and micromamba.
test-image: $(VENV)/.dev
	PATH="$$PATH:/usr/sbin" $(BIN)/python -m pytest --timeout 3600 -m image $(ARGS)

# Runs pods on the cluster that KUBECONFIG names. docs/deployment.md says what it needs.
test-cluster: $(VENV)/.dev
	$(BIN)/python -m pytest --timeout 3600 -m cluster $(ARGS)

test-agents: $(VENV)/.dev
	$(INSTALL) openai-agents
	$(BIN)/python -m pytest --timeout 3600 -m agents $(ARGS)

test-live: $(VENV)/.dev
	$(BIN)/python -m pytest --timeout 3600 -m live $(ARGS)

fuzz: $(VENV)/.dev
	$(INSTALL) atheris==3.0.0
	$(BIN)/python -m tools.fuzz $(ARGS)

bench soak memory: $(VENV)/.dev
	$(BIN)/python -m tools.$@ $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	@touch $@
