PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DBT_VENV ?= .venv-dbt
export TOOLS_VENV ?= .venv-tools
# Without cached bytecode, every process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui test test-proofs test-services test-ui test-install test-spark test-trino test-dbt test-snowflake test-great-expectations fuzz bench lint format sample constraints

demo: $(VENV)/.installed
	$(BIN)/gate demo

ui: $(VENV)/.installed
	$(BIN)/gate ui

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not ui and not install and not proof and not services and not spark and not trino and not dbt and not snowflake and not great_expectations"

test-proofs: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "proof and not services"

# Starts and stops the servers that .ci/run installs. They must be on PATH, in .services/bin or in SERVICES_BIN.
test-services: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m services

# Needs Chromium on PATH, or named by CHROMIUM.
test-ui: $(VENV)/.installed-dev
	$(BIN)/pytest -q -m ui

# Builds a wheel, and installs it and the last commit into clean environments.
test-install: $(VENV)/.installed-dev
	$(BIN)/pytest -q -m install

# Needs Java 17 or newer, and the servers of test-services.
test-spark: $(VENV)/.installed-engines
	$(BIN)/pytest -q -m spark

# Needs conda-forge's trino-server: its environment in TRINO_HOME.
test-trino: $(VENV)/.installed-engines $(TOOLS_VENV)/.installed
	$(BIN)/pytest -q -m trino

# Runs dbt, and the project in examples/, from an environment of their own.
test-dbt: $(VENV)/.installed-dev $(DBT_VENV)/.installed
	DBT=$(abspath $(DBT_VENV))/bin/dbt $(BIN)/pytest -q -n 2 --dist worksteal -m dbt

# Starts fakesnow from an environment of its own. With a URL in TEST_SNOWFLAKE, it uses that account instead.
test-snowflake: $(VENV)/.installed-engines $(TOOLS_VENV)/.installed
	$(BIN)/pytest -q -m "snowflake and not trino"

# Runs exported suites in Great Expectations, from the same environment.
test-great-expectations: $(VENV)/.installed-dev $(TOOLS_VENV)/.installed
	$(BIN)/pytest -q -m great_expectations

FUZZ ?= csv json xlsx avro control contract
FUZZ_SECONDS ?= 60
fuzz: $(VENV)/.installed-fuzz
	for target in $(FUZZ); do $(BIN)/python -m tests.fuzz $$target --seconds $(FUZZ_SECONDS) || exit; done

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

sample: $(VENV)/.installed
	rm -rf contracts/*.yaml data/incoming data/redelivered
	$(BIN)/python -m gate_pipeline.sample

constraints: $(VENV)/.installed-engines
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-fuzz: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet -c constraints.txt -e '.[fuzz]'
	@touch $@

$(VENV)/.installed-engines: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet -c constraints.txt -e '.[snowflake,spark,trino]'
	@touch $@

# Two pins are left out: dbt-core 1.11 needs an older pathspec than mypy, and dagster-dbt needs a sqlglot with a compiled build.
# dbt-core 1.12 downloads its parser from outside the package index.
$(DBT_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DBT_VENV)
	grep -v -E '^(pathspec|sqlglot)==' constraints.txt > $(DBT_VENV)/constraints.txt
	$(DBT_VENV)/bin/pip install --quiet -c $(DBT_VENV)/constraints.txt -e '.[dbt]' 'dbt-core==1.11.*' 'dbt-duckdb>=1.10,<2' dagster-dg-cli polars
	@touch $@

# fakesnow needs an older sqlglot than the pinned one, and Great Expectations is too large for every developer's .venv.
$(TOOLS_VENV)/.installed: constraints.txt
	$(PYTHON) -m venv $(TOOLS_VENV)
	grep -v -E '^sqlglot==' constraints.txt > $(TOOLS_VENV)/constraints.txt
	$(TOOLS_VENV)/bin/pip install --quiet -c $(TOOLS_VENV)/constraints.txt 'fakesnow[server]==0.12.*' 'snowflake-connector-python<5' 'great-expectations==1.25.*'
	@touch $@
