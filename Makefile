PYTHON ?= python3
BIN := .venv/bin
BENCH ?= overhead execute batch

.PHONY: demo test bench lint schemas pins

demo: .venv/ready
	$(BIN)/runner demo

test: .venv/ready
	$(BIN)/python -m evals.deterministic

# One benchmark alone: make bench BENCH=proxy
bench: .venv/ready
	for name in $(BENCH); do $(BIN)/python -m evals.bench.$$name || exit; done

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/ready
	$(BIN)/python schemas/generate.py schemas
	$(BIN)/python -m evals.decisions schema > schemas/plan.schema.json

# After a change to the dependencies in pyproject.toml, record the versions that are installed.
pins: .venv/ready
	$(BIN)/pip freeze --exclude-editable --exclude uv | grep '==' > constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@
