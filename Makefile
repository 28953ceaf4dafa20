BIN := .venv/bin
# Some tests of every layer. They need no browser, database server or real model.
QUICK_TESTS := audit chains evidence policy privacy session tools \
	agent/test_questions.py agent/test_resume.py cli/test_tools.py conformance/test_commands.py export/test_reports.py \
	mcp/test_tools.py models/test_calls.py models/test_providers.py release/test_references.py release/test_surface.py \
	sandbox/guest/tables sandbox/runtime server/test_sandboxes.py toolkits/sql/test_guard.py toolkits/web
# Set-up writes only to stderr, so that a target's stdout is its own.
.SILENT:
.NOTPARALLEL:
# The tests start hundreds of Python processes, which must not each compile their imports again.
unexport PYTHONDONTWRITEBYTECODE
.DEFAULT_GOAL := help
.PHONY: help install setup sandbox demo lint check test test-cluster test-model bench bench-accuracy bench-checking bench-load soak pins references

help: ## List these targets
	awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

install: ## Install fumehood alone into .venv
	PYTHON="$(PYTHON)" sh scripts/setup.sh

setup: ## Install fumehood and the development tools into .venv
	PYTHON="$(PYTHON)" sh scripts/setup.sh dev

sandbox: install ## Build the sandbox's image, or without Docker the libraries for bubblewrap
	$(BIN)/fumehood image build

demo: install ## Answer a question about a sample file, with a chart
	$(BIN)/python scripts/prepare.py backend
	$(BIN)/python examples/demo.py

lint: setup ## Check style, formatting and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy agent sandbox images scripts deploy

check: lint ## Lint, and run the quick tests; ARGS goes to pytest
	$(BIN)/python scripts/prepare.py backend
	$(BIN)/fumehood image build >/dev/null
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "not podman" $(addprefix tests/,$(QUICK_TESTS)) $(ARGS)

test: setup ## Run the tests on every backend that works here; ARGS goes to pytest
	$(BIN)/python scripts/prepare.py tests
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

test-cluster: setup ## Start a Kubernetes cluster, test the backend and the manifests on it, and remove it
	$(BIN)/python tests/cluster/run.py $(ARGS)

test-model: setup ## Run only the tests that talk to a tiny real model
	$(BIN)/python scripts/prepare.py backend
	$(BIN)/pytest tests/models/local $(ARGS)

bench: setup ## Measure speed against other sandboxes; ARGS=--write renews docs/reference/figures.md
	$(BIN)/python scripts/prepare.py tests
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-accuracy: setup ## Compare answers with a bare loop's and smolagents', in the background; needs ARGS="--data DABENCH"
	$(BIN)/python scripts/prepare.py backend
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r benchmarks/accuracy.txt >&2
	$(BIN)/python benchmarks/accuracy.py $(ARGS)

bench-checking: setup ## Measure how often a check's disagreement marks a wrong answer; needs ARGS="--data DABENCH"
	$(BIN)/python scripts/prepare.py backend
	$(BIN)/python benchmarks/checking.py $(ARGS)

bench-load: setup ## Hold 50 clients on a server for 5 minutes, with faults mixed in
	$(BIN)/python benchmarks/load.py $(ARGS)

soak: setup ## Check the variables and files after each of 10,000 faults; ARGS=--help lists the options
	$(BIN)/python scripts/prepare.py backend
	$(BIN)/python benchmarks/soak.py $(ARGS)

references: setup ## Renew the references of commands, policy keys and tools, and the JSON Schema
	$(BIN)/python scripts/references.py

pins: setup ## Pin images/requirements.in; ARGS=--upgrade moves to the newest versions
	$(BIN)/python scripts/pins.py $(ARGS)
