# Each target does its own set-up. All that it needs is Python 3.11 or later.
# Each is tried, since pyenv and asdf put names on the PATH that don't run.
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p $(NEW_ENOUGH) && echo $$p && exit; done; echo python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint format generate kafka chaos bench

demo: .venv/.base ## Watch made-up traffic go through a real worker
	@$(BIN)/evalstream demo $(ARGS)

test: .venv/.dev ## Run the tests, and say what had to be skipped
	$(BIN)/pytest $(or $(ARGS),--numprocesses 4 --dist loadfile)

lint: .venv/.dev ## Check style, types and imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

generate: .venv/.dev ## Rewrite the schemas, reference pages, alert rules and dashboards
	$(BIN)/python -m tools.generate
	$(BIN)/python -m deploy.monitoring

kafka: .venv/.dev ## Run Apache Kafka on 127.0.0.1:9092, until Ctrl-C
	$(BIN)/python -m tests.support.kafka $(ARGS)

chaos: .venv/.dev ## Run a long, seeded mix of faults
	$(BIN)/python -m tests.faults.chaos $(ARGS)

bench: .venv/.dev ## Measure speed and memory beside other stream processors
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/pip:
	@$(PYTHON) $(NEW_ENOUGH) || { echo "Needs Python 3.11 or later: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing evalstream in .venv, this once." >&2
	@$(PIP) -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) -e '.[dev]'
	@touch $@ .venv/.base
